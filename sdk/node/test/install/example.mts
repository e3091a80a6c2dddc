// Compiled against the installed package, both as ESM and as CommonJS.

import { type Result, Sandbox, SandboxError } from "bvisor";

async function main(): Promise<void> {
  let disposed: Sandbox;
  {
    await using sb = new Sandbox({ timeoutMs: 60_000, limits: { memory: "256M" } });
    await sb.writeFile("/tmp/word", "hi");
    const word: string = await sb.readFile("/tmp/word", "utf8");
    const result: Result = await sb.run(["echo", word]);
    console.log(result.stdout);
    disposed = sb;
  }
  await disposed.runCmd("true").catch((error: unknown) => {
    if (error instanceof SandboxError) console.log(error.code);
  });
}

export function misuse(sb: Sandbox): void {
  // @ts-expect-error A command line is an array.
  sb.run("ls -l");
  // @ts-expect-error The option is timeoutMs.
  sb.runCmd("ls", { timeout: 1 });
}

void main();

// Mounts a git repository at /workspace, sets it up once, tries each patch in a fork, and applies the first that passes.
// sample.sh makes one to try it on: episode.mts repo 'sh setup.sh' 'sh test.sh' 1.patch 2.patch 3.patch

import { readFile } from "node:fs/promises";
import { basename } from "node:path";
import { Sandbox } from "bvisor";

async function attempt(sb: Sandbox, patch: string, test: string): Promise<boolean> {
  await sb.writeFile("/tmp/attempt.patch", await readFile(patch));
  return (await sb.runCmd(`git apply /tmp/attempt.patch || exit\n${test}`)).exitCode === 0;
}

const [repository, setUp, test, ...patches] = process.argv.slice(2);
if (!repository || !setUp || !test || patches.length === 0) throw new Error("usage: episode.mts REPOSITORY SETUP TEST PATCH...");

await using base = new Sandbox({ mounts: [{ source: repository, target: "/workspace" }], dir: "/workspace", timeoutMs: 600_000 });
await base.runCmd(setUp, { check: true });

const attempts = await Promise.all(patches.map(async (patch) => ({ patch, fork: await base.fork() })));
try {
  const passed = await Promise.all(attempts.map(({ patch, fork }) => attempt(fork, patch, test)));
  for (const [i, { patch }] of attempts.entries()) console.log(basename(patch), passed[i] ? "passes" : "fails");
  const winner = attempts[passed.indexOf(true)];
  if (!winner) throw new Error("no patch passes");

  // What the setup and the tests have built stays in the sandbox.
  const { applied } = await winner.fork.apply({ gitignore: true });
  for (const { kind, path } of applied) console.log(kind, JSON.stringify(path));
} finally {
  await Promise.all(attempts.map(({ fork }) => fork.close()));
}

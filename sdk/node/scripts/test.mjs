// Runs the tests in each setting that this account can make, or in those of BVISOR_TEST_SETTINGS.

import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import ts from "typescript";

const sdk = fileURLToPath(new URL("..", import.meta.url));
const wanted = process.env.BVISOR_TEST_SETTINGS?.split(/[, ]+/).filter(Boolean) ?? [];

// The user setting may be unable to read the checkout, so the tests run from a copy.
const stage = fs.mkdtempSync(join(process.env.BVISOR_TEST_DIR || "/var/tmp", "bvisor-test-"));
try {
  for (const name of ["package.json", "bin", "lib", "test"]) fs.cpSync(join(sdk, name), join(stage, name), { recursive: true });
  fs.cpSync(join(sdk, "../../examples/episode"), join(stage, "episode"), { recursive: true });
  const example = fs.readFileSync(join(stage, "episode/episode.mts"), "utf8");
  fs.writeFileSync(join(stage, "episode/episode.mjs"), ts.transpile(example, { target: "es2022", module: "es2022" }));
  // The same goes for a Node in a home directory. One that needs libraries beside it cannot be moved.
  const copy = join(stage, "node");
  fs.cpSync(process.execPath, copy, { dereference: true });
  const node = spawnSync(copy, ["--version"]).status === 0 ? copy : process.execPath;
  const as = join(stage, "as");
  execFileSync(process.env.GO || "go", ["build", "-o", as, "./e2e/harness/cmd/as"], { cwd: join(sdk, "../..") });
  execFileSync("chmod", ["-R", "a+rX", stage]);

  const tests = fs.readdirSync(join(stage, "test")).filter((name) => name.endsWith(".test.mjs"));
  const settings = [...execFileSync(as, { encoding: "utf8" }).matchAll(/^setting (\w+): (.*)$/gm)]
    .filter(([, name]) => wanted.length === 0 || wanted.includes(name));
  if (settings.length === 0) console.log(`sdk/node: skipped, since it has no setting "${wanted}"`);
  for (const [line, name, state] of settings) {
    console.log(`sdk/node: ${line}`);
    if (state !== "available") continue;
    const args = [name, node, "--test", "--test-reporter=dot", ...tests.map((file) => join("test", file))];
    if (spawnSync(as, args, { cwd: stage, stdio: "inherit" }).status !== 0) process.exitCode = 1;
  }
} finally {
  fs.rmSync(stage, { recursive: true });
}

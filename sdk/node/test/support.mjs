import { execFile } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { test as baseTest } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { Sandbox } from "bvisor";

/** It only turns a hang into a failure. */
const timeout = 120_000;

export const MiB = 1 << 20;

export function test(name, body) {
  return baseTest(name, { timeout }, body);
}

/** Makes a directory of the host that lasts for one test. */
export function scratch(t) {
  const dir = fs.realpathSync(fs.mkdtempSync(join(process.env.BVISOR_TEST_DIR || "/var/tmp", "bvisor-test-")));
  t.after(() => fs.rmSync(dir, { recursive: true }));
  return dir;
}

/** Starts a sandbox that lasts for one test, in a directory of its own. */
export function open(t, options) {
  const sb = new Sandbox({ dir: options?.dir ?? scratch(t), ...options });
  t.after(() => sb.close());
  return sb;
}

/** Runs a module in a new Node, which must exit by itself with 0, and gives what it printed. */
export async function inNode(source, env) {
  const args = ["--input-type=module", "-e", `import { Sandbox } from "bvisor";\n${source}`];
  const cwd = fileURLToPath(new URL("..", import.meta.url));
  const options = { cwd, timeout, env: { ...process.env, NODE_TEST_CONTEXT: undefined, ...env } };
  const { stdout, stderr } = await promisify(execFile)(process.execPath, args, options);
  return stdout + stderr;
}

export async function until(holds) {
  const deadline = Date.now() + timeout;
  while (!(await holds())) {
    if (Date.now() > deadline) throw new Error(`still false: ${holds}`);
    await sleep(5);
  }
}

function status(pid) {
  try {
    return fs.readFileSync(`/proc/${pid}/status`, "utf8");
  } catch {
    return "";
  }
}

export function alive(pid) {
  return /^State:\s+[^ZX\s]/m.test(status(pid));
}

/** Lists this process's own `bvisor serve` children. */
export function servers() {
  const mine = new RegExp(`^Name:\\s+bvisor$.*^PPid:\\s+${process.pid}$`, "ms");
  return fs.readdirSync("/proc").map(Number).filter((pid) => pid > 0 && mine.test(status(pid)) && alive(pid));
}

export function flatten(actor) {
  return [actor, ...actor.children.flatMap(flatten)];
}

export async function guests(sb) {
  return flatten(await sb.tree()).filter((actor) => actor.kind === "process");
}

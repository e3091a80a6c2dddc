import assert from "node:assert/strict";
import { metrics, Sandbox } from "bvisor";
import { MiB, open, scratch, test, until } from "./support.mjs";

test("a sandbox has an id, and knows when it has ended", async (t) => {
  const [named, brief] = [open(t, { id: "job-7" }), open(t, { lifetimeMs: 200 })];
  const early = brief.id;
  const fork = await named.fork();
  assert.deepEqual([named.id, fork.closed], ["job-7", false]);
  assert.match(fork.id, /^[0-9a-f]{32}$/);
  await fork.close();
  await until(() => brief.closed);
  assert.deepEqual([brief.id, fork.closed, named.closed], [early, true, false]);
});

test("files are written with their parents, and read up to a size", async (t) => {
  const sb = open(t);
  await assert.rejects(sb.writeFile("a/b/c", "12345"), { code: "ENOENT" });
  await sb.writeFile("a/b/c", "12345", { parents: true });
  assert.equal(await sb.readFile("a/b/c", { maxSize: 5, encoding: "utf8" }), "12345");
  await assert.rejects(sb.readFile("a/b/c", { maxSize: "4b" }), { code: "EFBIG" });
  await assert.rejects(sb.readFile("a/b/c", { maxSize: 0 }), TypeError);
});

test("the end of output can be kept", async (t) => {
  const result = await open(t, { maxOutput: 2 * MiB, keepOutput: "end" }).runCmd("head -c 3M /dev/zero; echo last; echo short >&2");
  assert.deepEqual([result.stdout.length, result.stdout.slice(-5), result.stderr], [2 * MiB, "last\n", "short\n"]);
  assert.deepEqual([result.stdoutTruncated, result.stderrTruncated], [true, false]);
});

test("a missing directory differs from a missing program, and can be made", async (t) => {
  const dir = `${scratch(t)}/new`;
  const sb = open(t, { dir, makeDir: true });
  assert.equal(await sb.runCmd("pwd").stdout(), `${dir}\n`);
  await assert.rejects(sb.run(["true"], { dir: "missing" }), { code: "ENOENT", syscall: "chdir" });
  await assert.rejects(sb.run(["missing"]), { code: "ENOENT", syscall: "exec" });
});

test("faults are injected, logged and counted", async (t) => {
  const faults = [{ effect: "fail", calls: ["mkdir"], errno: "ENOSPC", program: "mkdir" }];
  const sb = new Sandbox({ dir: scratch(t), metrics: true, chaos: { seed: 7, faults } });
  assert.match(await sb.runCmd("LC_ALL=C mkdir new").stderr(), /No space left/);
  const live = async () => (await metrics()).find(({ name }) => name === "bvisor.sandboxes.live").value;
  assert.equal(await live(), 1);
  await sb.panicActor("vfs").catch(() => {});
  assert.match(await sb.wait(), /vfs/);
  assert.equal(await live(), 0);
  const { actions, missed } = await sb.chaosLog();
  assert.deepEqual([actions.map(({ effect }) => effect), missed], [["fail"], 0]);
  await assert.rejects(sb.close(), /vfs/);
  assert.throws(() => new Sandbox({ chaos: { faults: [{ effect: "fail", errno: "EWHAT" }] } }), /faults\[0\]\.errno/);
});

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { getEventListeners, once } from "node:events";
import { createReadStream } from "node:fs";
import { PassThrough, Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { AbortError, CommandError } from "bvisor";
import { guests, MiB, open, test, until } from "./support.mjs";

test("a command gives its output and status, in parts or whole", async (t) => {
  const command = open(t).runCmd("echo out; echo err >&2; exit 3");
  assert.deepEqual(await Promise.all([command.stdout(), command.stderr(), command.exitCode()]), ["out\n", "err\n", 3]);
  const { stdout, reason, signal, limit, timedOut, durationMs } = await command;
  assert.deepEqual([stdout, reason, signal, limit, timedOut], ["out\n", "exit", null, null, false]);
  assert.ok(durationMs > 0);
});

test("run passes arguments, environment and directory untouched", async (t) => {
  const sb = open(t, { env: { A: "1" } });
  const argv = ["sh", "-c", 'printf "%s|" "$A" "$B" "$PWD" "$@"', "sh", "$x; é😀", ""];
  assert.equal(await sb.run(argv, { env: { B: "a=b", C: undefined }, dir: "/usr" }).stdout(), "1|a=b|/usr|$x; é😀||");
});

test("streams can be merged or ignored", async (t) => {
  const sb = open(t);
  const script = "echo 1; echo 2 >&2; echo 3";
  assert.equal(await sb.runCmd(script, { stderr: "stdout" }).stdout(), "1\n2\n3\n");
  const { stdout, stderr } = await sb.runCmd(script, { stdout: "ignore" });
  assert.deepEqual([stdout, stderr], ["", "2\n"]);
  const child = sb.spawn(`cat; ${script}`, { stdin: "ignore", stderr: "ignore" });
  assert.deepEqual([await text(child.stdout), await text(child.stderr)], ["1\n3\n", ""]);
});

test("input may be bytes, text or a stream, and need not be read", async (t) => {
  const sb = open(t);
  const bytes = randomBytes(3 * MiB);
  assert.ok((await sb.run(["cat"], { stdin: bytes })).stdoutBytes.equals(bytes));
  for (const stdin of ["ab", ["a", Buffer.from("b")], Readable.from(["a", "b"]), new Blob(["ab"]).stream()]) {
    assert.equal(await sb.run(["cat"], { stdin }).stdout(), "ab");
  }
  assert.equal(await sb.run(["true"], { stdin: bytes }).exitCode(), 0);
  assert.equal(await sb.run(["true"], { stdin: new PassThrough() }).exitCode(), 0);
});

test("an input that fails is not taken for a whole one", async (t) => {
  await assert.rejects(open(t).run(["cat"], { stdin: createReadStream("/no/such/file") }), { code: "ENOENT" });
});

test("captured output is cut at maxOutput", async (t) => {
  const result = await open(t, { maxOutput: "1K" }).runCmd("head -c 3000000 /dev/zero; echo e >&2");
  assert.deepEqual([result.stdout.length, result.stdoutTruncated, result.stderrTruncated, result.exitCode], [1024, true, false, 0]);
});

test("check turns a failure into an error that holds the result", async (t) => {
  const sb = open(t);
  await sb.run(["true"], { check: true });
  const error = await sb.runCmd("printf 'bad\\033[2J' >&2; exit 7", { check: true }).catch((thrown) => thrown);
  assert.ok(error instanceof CommandError);
  assert.equal(error.message, 'command failed with exit code 7: "bad\\u001b[2J"');
  assert.equal(error.result.exitCode, 7);
});

test("a program that cannot start fails as in Node", async (t) => {
  const sb = open(t);
  await assert.rejects(sb.run(["no-such-program"]), { code: "ENOENT", errno: -2, path: "no-such-program" });
  const child = sb.spawn(["/etc/passwd"]);
  for (const outcome of [child.started(), child.wait(), text(child.stdout)]) await assert.rejects(outcome, { code: "EACCES" });
});

test("a timeout is a result, and a command's own replaces the sandbox's", async (t) => {
  const sb = open(t, { timeoutMs: 20 });
  const { timedOut, signal } = await sb.run(["sleep", "600"]);
  assert.deepEqual([timedOut, signal], [true, "SIGKILL"]);
  assert.equal(await sb.run(["sleep", "0.1"], { timeoutMs: Infinity }).exitCode(), 0);
});

test("an abort kills the command, and keeps its output", async (t) => {
  const sb = open(t);
  const controller = new AbortController();
  const command = sb.runCmd("echo so far; : > ready; sleep 600", { signal: controller.signal });
  await until(() => sb.stat("ready").catch(() => false));
  controller.abort("enough");
  const error = await command.catch((thrown) => thrown);
  assert.ok(error instanceof AbortError);
  assert.deepEqual([error.code, error.cause, error.result.stdout], ["ABORT_ERR", "enough", "so far\n"]);
  await until(async () => (await guests(sb)).length === 0);

  await assert.rejects(sb.runCmd(": > late", { signal: controller.signal }), { name: "AbortError" });
  await assert.rejects(sb.stat("late"), { code: "ENOENT" });
});

test("many calls share one listener on a signal", async (t) => {
  const sb = open(t);
  const controller = new AbortController();
  const waits = Array.from({ length: 20 }, () => sb.wait({ signal: controller.signal }));
  assert.equal(getEventListeners(controller.signal, "abort").length, 1);
  controller.abort();
  for (const wait of waits) await assert.rejects(wait, { name: "AbortError" });
});

test("a spawned command converses, and takes signals", async (t) => {
  const child = open(t).spawn(["cat"]);
  for (const line of ["one\n", "two\n"]) {
    child.stdin.write(line);
    assert.equal(String((await once(child.stdout, "data"))[0]), line);
  }
  await child.kill("SIGTERM");
  const { exitCode, reason, signal } = await child.wait();
  assert.deepEqual([exitCode, reason, signal], [143, "signal", "SIGTERM"]);
  await child.kill("SIGTERM");
  await child.kill();
});

test("a spawned command fits in a pipeline", async (t) => {
  const child = open(t).spawn(["cat"]);
  const bytes = randomBytes(5 * MiB);
  const [, echoed, status] = await Promise.all([pipeline([bytes], child.stdin), buffer(child.stdout), child.exitCode()]);
  assert.ok(echoed.equals(bytes));
  assert.equal(status, 0);
});

test("kill and disposal end daemons, even after the command", async (t) => {
  const sb = open(t);
  const finished = sb.runCmd("setsid sleep 600 &");
  await finished;
  assert.notEqual((await guests(sb)).length, 0);
  await finished.kill();
  assert.deepEqual(await guests(sb), []);

  const child = sb.spawn("sleep 600");
  await child[Symbol.asyncDispose]();
  assert.equal((await child.wait()).reason, "killed");
});

test("a slow reader holds up its own command, and no other", async (t) => {
  const sb = open(t, { maxOutput: "1K" });
  const child = sb.spawn(`head -c ${8 * MiB} /dev/zero; : > finished`);
  await once(child.stdout, "readable");
  const exit = child.wait();
  await sb.runCmd(`head -c ${32 * MiB} /dev/zero`);
  await assert.rejects(sb.stat("finished"), { code: "ENOENT" });
  assert.equal((await buffer(child.stdout)).length, 8 * MiB);
  assert.equal((await exit).stdoutTruncated, false);
});

test("a command whose reader has stalled can still be ended", async (t) => {
  const endings = {
    killed: (sb, child) => child.kill(),
    closed: (sb) => sb.close(),
    aborted: (sb, child, controller) => controller.abort(),
    timeout: () => {},
  };
  await Promise.all(Object.entries(endings).map(async ([name, end]) => {
    const sb = open(t, { maxOutput: 1 });
    const controller = new AbortController();
    const child = sb.spawn(["yes"], { signal: controller.signal, timeoutMs: name === "timeout" ? 500 : 0 });
    await once(child.stdout, "readable");
    await sb.runCmd(`head -c ${8 * MiB} /dev/zero`);
    await end(sb, child, controller);
    const outcome = await child.wait().then((exit) => exit.reason, (error) => error.name);
    assert.equal(outcome, { closed: "killed", aborted: "AbortError" }[name] ?? name);
  }));
});

test("a command that does not read holds up its writer", async (t) => {
  const sb = open(t);
  const child = sb.spawn(["sleep", "600"]);
  let outcome = "pending";
  child.stdin.write(Buffer.alloc(4 * MiB), (error) => (outcome = error?.code));
  await sb.run(["cat"], { stdin: Buffer.alloc(8 * MiB) });
  assert.equal(outcome, "pending");
  await child.kill();
  await until(() => outcome !== "pending");
  assert.equal(outcome, "EPIPE");
});

test("unread output is kept for later, up to maxOutput, and a gap is an error", async (t) => {
  const sb = open(t, { maxOutput: "3M" });
  const child = sb.spawn(`head -c ${2 * MiB} /dev/zero >&2; head -c ${20 * MiB} /dev/zero`);
  const exit = await child.wait();
  assert.deepEqual([exit.exitCode, exit.stdoutTruncated, exit.stderrTruncated], [0, true, false]);
  assert.equal((await buffer(child.stderr)).length, 2 * MiB);
  let kept = 0;
  await assert.rejects(async () => {
    for await (const chunk of child.stdout) kept += chunk.length;
  }, { code: "ERR_SANDBOX_TRUNCATED" });
  assert.ok(kept >= 3 * MiB && kept <= 4 * MiB, `kept ${kept}`);
});

test("destroying the output breaks the command's pipe", async (t) => {
  const child = open(t).spawn(["yes"]);
  await once(child.stdout, "data");
  child.stdout.destroy();
  assert.equal((await child.wait()).signal, "SIGPIPE");
});

test("a terminal has a size, which can change", async (t) => {
  const child = open(t).spawn("stty size; read -r; stty size", { terminal: { rows: 24, cols: 80 } });
  let shown = "";
  child.stdout.on("data", (chunk) => (shown += chunk));
  await until(() => shown.includes("24 80\r\n"));
  await child.resize({ rows: 30, cols: 100 });
  child.stdin.write("\n");
  await once(child.stdout, "end");
  assert.match(shown, /30 100\r\n$/);
});

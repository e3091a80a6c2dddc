import assert from "node:assert/strict";
import { guests, open, test, until } from "./support.mjs";

test("a session keeps its state, and runs scripts in the order of the calls", async (t) => {
  const sb = open(t);
  const sh = sb.session({ env: { A: "a" } });
  const results = await Promise.all(Array.from({ length: 20 }, () => sh.run("echo $A$((n += 1))")));
  assert.deepEqual(
    results.map((result) => result.stdout),
    results.map((_, index) => `a${index + 1}\n`),
  );
  assert.equal((await sh.run("sleep 100", { timeoutMs: 20 })).timedOut, true);

  const abort = new AbortController();
  const aborted = sh.run("echo so far; sleep 100; n=0", { signal: abort.signal });
  await until(async () => JSON.stringify(await guests(sb)).includes("sleep"));
  abort.abort();
  await assert.rejects(aborted, (error) => error.name === "AbortError" && error.result.stdout === "so far\n");
  assert.equal((await sh.run("echo $n >&2", { stderr: "stdout" })).stdout, "20\n");

  await assert.rejects(sh.run("exit 3", { check: true }), { code: "ERR_SANDBOX_COMMAND" });
  await assert.rejects(sh.run("true"), { code: "ERR_SANDBOX_SESSION_ENDED" });
  const old = await sh.started();
  await sh.restart();
  assert.notEqual(await sh.started(), old);
  assert.equal((await sh.run("echo $n$A")).stdout, "a\n");
  await sh.close();
  assert.deepEqual(await guests(sb), []);
  await assert.rejects(sh.run("true"), { code: "ERR_SANDBOX_SESSION_ENDED" });
  await assert.rejects(sb.session({ dir: "missing" }).run("true"), { code: "ENOENT" });
  assert.throws(() => sb.session({ python: "python3" }), TypeError);
});

test("runCode keeps its state, and gives values, errors and images", async (t) => {
  const sb = open(t);
  sb.runCode("class P:\n _repr_png_ = lambda _: b'\\x89PNG\\r\\n\\x1a\\n'\n __repr__ = lambda _: 'p'");
  const { text, stdout, images, error } = await sb.runCode("print('é'); P()");
  assert.deepEqual([text, stdout, images, error], ["p", "é\n", [Buffer.from("\x89PNG\r\n\x1a\n", "latin1")], null]);
  const other = await sb.interpreter().runCode("P");
  assert.deepEqual([other.text, other.error.name, other.exitCode], [null, "NameError", 1]);
  await sb.restartInterpreter();
  assert.match((await sb.runCode("P")).error.traceback, /^Traceback/);
});

test("a command's recent output can be read at any time", async (t) => {
  const sb = open(t, { timeoutMs: 1 });
  const p = sb.spawn("echo one >&2; read x; head -c 3000000 /dev/zero; echo end", { keepRecent: 4, timeoutMs: Infinity });
  assert.deepEqual(await p.recentOutput({ timeoutMs: Infinity }), { text: "one\n", dropped: 0, next: 4, ended: false });
  assert.equal((await p.recentOutput({ since: 4, timeoutMs: 20 })).data.length, 0);
  p.stdin.end();
  assert.equal(await p.exitCode(), 0);
  assert.deepEqual(await p.recentOutput({ since: 4 }), { text: "end\n", dropped: 3000000, next: 3000008, ended: true });
  await assert.rejects(sb.spawn("true", { keepRecent: "1G" }).recentOutput(), /the most is 64 MiB/);
  await assert.rejects(sb.spawn("true").recentOutput(), TypeError);
});

test("a command and a session can each have a user", async (t) => {
  const sb = open(t);
  assert.equal((await sb.runCmd("id -u", { user: "root" })).stdout, "0\n");
  assert.equal((await sb.session({ user: 4321, dir: "/" }).run("id -u")).stdout, "4321\n");
  await assert.rejects(sb.runCmd("true", { user: "no-such-user" }), /no such user/);
});

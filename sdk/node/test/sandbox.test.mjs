import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import net from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { doctor, Sandbox } from "bvisor";
import { guests, MiB, open, scratch, test } from "./support.mjs";

test("a sandbox takes the environment and directory of the moment", async (t) => {
  await open(t).run(["true"]);
  const [before, dir] = [process.cwd(), scratch(t)];
  t.after(() => process.chdir(before));
  process.chdir(dir);
  Object.assign(process.env, { LANG: "C.later", SECRET: "s" });
  const script = 'echo "$PWD $LANG $SECRET"';
  assert.equal(await open(t, { dir: undefined }).runCmd(script).stdout(), `${dir} C.later \n`);
  assert.equal(await open(t, { dir: ".", inheritEnv: true }).runCmd(script).stdout(), `${dir} C.later s\n`);
});

test("patterns hide, and a rule that hides nothing is a warning", async (t) => {
  const dir = scratch(t);
  fs.writeFileSync(join(dir, "key.pem"), "s");
  const warned = once(process, "warning");
  const sb = open(t, { dir, hide: ["**/*.pem", "a,b"] });
  assert.equal(await sb.runCmd("ls").stdout(), "");
  const [{ name, message }] = await warned;
  assert.match(message, /a comma does not separate/);
  assert.deepEqual([name, await sb.warnings()], ["SandboxWarning", [message]]);
});

test("a path to hide that is merely absent is listed, but not emitted", async (t) => {
  const emitted = t.mock.method(process, "emitWarning");
  const sb = open(t, { hide: ["/absent/path"] });
  assert.deepEqual([(await sb.warnings()).length, emitted.mock.callCount()], [1, 0]);
});

test("~ is the home directory", async (t) => {
  const [before, home] = [process.env.HOME, scratch(t)];
  t.after(() => (process.env.HOME = before));
  process.env.HOME = home;
  const sb = open(t, { dir: "~", storeDir: "~/" });
  await sb.writeFile("file", "text");
  assert.equal(await sb.runCmd("cat file; pwd").stdout(), `text${home}\n`);
  assert.match(fs.readdirSync(home).join(), /^\.bvisor-store-/);
  assert.ok((await doctor({ storeDir: "~" })).find(({ name }) => name === "store").present);
  await sb.close();
});

test("paths can be hidden or shared", async (t) => {
  const dir = scratch(t);
  fs.writeFileSync(join(dir, "secret"), "s");
  fs.mkdirSync(join(dir, "out"));
  const result = await open(t, { dir, hide: ["secret"], share: ["out"] }).runCmd("echo real > out/file; cat secret");
  assert.deepEqual([result.exitCode, result.stdout], [1, ""]);
  assert.equal(fs.readFileSync(join(dir, "out/file"), "utf8"), "real\n");
});

test("limits take sizes as people write them", async (t) => {
  const sb = open(t, { limits: { memory: "32 MiB", disk: Infinity, pids: Infinity, cpus: Infinity } });
  const hog = sb.spawn(["tail", "-c", "100M"], { timeoutMs: 60_000 });
  hog.stdin.write(Buffer.alloc(100 * MiB));
  assert.equal((await hog.wait()).limit, "memory");
});

test("bad arguments are named", async (t) => {
  for (const [options, message] of [
    [{ timeout: 5 }, /^options has no "timeout"; it takes .*timeoutMs/],
    [{ timeoutMs: "5" }, /^options.timeoutMs must be .*; got '5'/],
    [{ timeoutMs: NaN }, /^options.timeoutMs must be/],
    [{ limits: { memory: "512" } }, /^options.limits.memory must be .* with a unit/],
    [{ limits: { disk: -1 } }, /^options.limits.disk must be/],
    [{ hide: "/etc" }, /^options.hide must be an array/],
    [{ env: ["A=1"] }, /^options.env must be an object/],
    [{ env: { "A=": "1" } }, /^each name in options.env/],
    [{ network: false }, /^options.network must be an object/],
    [{ network: { ports: [{ port: 80 }] } }, /^options.network.ports\[0\].guest must be/],
    [{ hooks: { exec: true } }, /^options.hooks.exec must be a function/],
  ]) {
    assert.throws(() => new Sandbox(options), { name: "TypeError", code: "ERR_INVALID_ARG_VALUE", message });
  }
  const sb = open(t);
  assert.throws(() => sb.run("ls -l"), /argv must be an array/);
  assert.throws(() => sb.run(["echo", 1]), /argv\[1\] must be a string/);
  assert.throws(() => sb.runCmd("a\0b"), /script must be a string without null bytes/);
  assert.throws(() => sb.spawn("sh", { terminal: { rows: 1 } }), /options.terminal.cols must be/);
  await assert.rejects(sb.readFile(), /path must be/);
  await assert.rejects(sb.writeFile("file", 5), /data must be/);
  await assert.rejects(sb.setNetwork(), /rules must be an object/);
  await assert.rejects(sb.run(["true"]).kill("TERM"), /signal must be/);
  await assert.rejects(sb.runCmd("#".repeat(17 * MiB)), { code: "E2BIG" });
  assert.equal(await sb.run(["true"]).exitCode(), 0);
});

test("a sandbox that cannot start tells every call why", async () => {
  const expected = { code: "ERR_SANDBOX_INVALID", message: /no\/such\/dir/ };
  await assert.rejects(Sandbox.create({ dir: "/no/such/dir" }), expected);
  const sb = new Sandbox({ dir: "/no/such/dir" });
  await assert.rejects(sb.runCmd("true"), expected);
  await assert.rejects(sb.readFile("file"), expected);
  await sb.close();
  await assert.rejects(new Sandbox({ signal: AbortSignal.abort() }).runCmd("true"), { name: "AbortError" });
});

test("closing ends commands, and refuses later calls", async (t) => {
  const sb = open(t);
  const [command, ended] = [sb.runCmd("sleep 600"), sb.wait()];
  await command.started();
  await sb[Symbol.asyncDispose]();
  assert.equal((await command).reason, "killed");
  assert.match(await ended, /closed/);
  assert.match(await sb.wait(), /closed/);
  await assert.rejects(sb.runCmd("true"), { code: "ERR_SANDBOX_CLOSED" });
  await assert.rejects(sb.fork(), { code: "ERR_SANDBOX_CLOSED" });
});

test("a sandbox ends with its lifetime", async (t) => {
  const sb = open(t, { lifetimeMs: 300 });
  assert.match(await sb.wait(), /lifetime/);
  await assert.rejects(sb.runCmd("true"), { code: "ERR_SANDBOX_CLOSED" });
});

test("the changes are exported when the lifetime ends, and can be imported elsewhere", async (t) => {
  const exportOnExpiry = join(scratch(t), "work.tar");
  const sb = open(t, { lifetimeMs: 2000, exportOnExpiry });
  await sb.writeFile("f", "kept");
  assert.match(await sb.wait(), /saved in .*work.tar/);
  const second = open(t, { import: fs.readFileSync(exportOnExpiry), importDir: "sub" });
  assert.equal(String(await second.readFile("sub/f")), "kept");
});

test("a guest's server is reached by a mapped port, or with none", async (t) => {
  const sb = open(t, { network: { mode: "none", ports: [{ guest: 8080 }] }, expose: [process.execPath] });
  const source = `
    require("http").createServer((q, r) => r.end("hello " + q.url)).listen(8080, () =>
      require("net").createServer((c) => c.pipe(c)).listen(7007, () => console.log("up")))`;
  await once(sb.spawn([process.execPath, "-e", source]).stdout, "data");
  const get = async (options) => text((await once(http.get({ path: "/x", ...options }), "response"))[0]);

  const [{ host, port, guest }] = await sb.ports();
  assert.deepEqual([host, guest], ["127.0.0.1", 8080]);
  assert.equal(await get({ host, port, agent: false }), "hello /x");
  const socket = await sb.connect(8080);
  assert.equal(await get({ createConnection: () => socket }), "hello /x");

  const echo = await sb.connect(7007);
  echo.end("x".repeat(3 * MiB));
  assert.equal((await text(echo)).length, 3 * MiB);
  await assert.rejects(sb.connect(9), { code: "ECONNREFUSED" });
});

test("a mapping that stays on a file's old content is reported", async (t) => {
  const dir = scratch(t);
  fs.writeFileSync(`${dir}/file`, "old");
  // With no descriptor to spare, a process cannot be made to map the copy.
  const program = `import mmap, os, resource
memory = mmap.mmap(os.open("${dir}/file", os.O_RDONLY), 0, prot=mmap.PROT_READ)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
os.truncate("${dir}/file", 1)`;
  assert.deepEqual((await open(t).runCmd(`python3 -c '${program}'`)).staleFiles, [`${dir}/file`]);
});

test("network rules can change, a hook is asked, and refusals are listed", async (t) => {
  const server = net.createServer((socket) => socket.end("host")).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  const address = `127.0.0.1:${server.address().port}`;
  const script = `cat < /dev/tcp/${address.replace(":", "/")}`;
  let verdict = true;
  const sb = open(t, { hooks: { connect: (request) => request.address !== address || verdict } });

  assert.ok((await sb.runCmd(script)).denials.some(({ kind, target }) => kind === "network" && target.includes(address)));
  await sb.setNetwork({ allow: [address] });
  assert.equal(await sb.runCmd(script).stdout(), "host");
  verdict = false;
  assert.equal(await sb.runCmd(script).exitCode(), 1);
});

test("only true from a hook allows a program, in forks too", async (t) => {
  const verdicts = { yes: () => true, no: () => false, why: async () => "my reason", forgot() {}, threw: () => assert.fail("my bug") };
  const parent = open(t, { hooks: { exec: ({ args }) => args[0] !== "/bin/echo" || verdicts[args[1]]() } });
  const sb = await parent.fork();
  t.after(() => sb.close());
  await parent.close();
  assert.equal(await sb.runCmd("/bin/echo yes").stdout(), "yes\n");
  for (const [word, rule] of Object.entries({ no: /refused/, why: /my reason/, forgot: /undefined/, threw: /my bug/ })) {
    const { stdout, denials } = await sb.runCmd(`/bin/echo ${word}`);
    assert.equal(stdout, "");
    assert.match(denials.find(({ kind }) => kind === "exec").rule, rule);
  }
});

test("calls can be traced", async (t) => {
  let trace;
  const seen = new Promise((resolve) => (trace = (call) => call.syscall === "openat" && call.text.includes("/no/such/file") && resolve(call)));
  await open(t, { hooks: { trace } }).run(["cat", "/no/such/file"]);
  const { errno, time, durationMs } = await seen;
  assert.ok(time instanceof Date && durationMs >= 0);
  assert.equal(errno, "ENOENT");
});

test("the tree can be watched and pruned", async (t) => {
  const sb = open(t);
  const events = await sb.events();
  const [first, second] = [sb.run(["sleep", "601"]), sb.run(["sleep", "602"])];
  const [id] = await Promise.all([first.started(), second.started()]);
  assert.equal((await guests(sb)).filter(({ hostPid }) => hostPid > 0).length, 2);
  await sb.killActor(id);
  assert.equal((await first).reason, "killed");
  await sb.killAll();
  assert.equal((await second).reason, "killed");
  await sb.close();

  const changes = [];
  for await (const { actor, change } of events) if (actor.id === id) changes.push(change);
  assert.deepEqual(changes, ["started", "stopped"]);
});

test("doctor finds what sandboxes need", async () => {
  assert.equal((await doctor()).find(({ name }) => name === "seccomp").present, true);
});

test("200 sandboxes run at once, each with its own files", async (t) => {
  const dir = scratch(t);
  const all = Array.from({ length: 200 }, () => open(t, { dir }));
  const children = all.map((sb, i) => sb.spawn(["sh", "-c", `echo ${i} > mine; read -r _; read -r n < mine; echo $n`]));
  await Promise.all(children.map((child) => child.started()));
  for (const child of children) child.stdin.end("\n");
  assert.deepEqual(await Promise.all(children.map((child) => text(child.stdout))), all.map((_, i) => `${i}\n`));
  await Promise.all(all.map((sb) => sb.close()));
});

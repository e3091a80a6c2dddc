import assert from "node:assert/strict";
import fs from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { Sandbox } from "bvisor";
import { Decoder, encode } from "../lib/frames.js";
import { alive, guests, inNode, open, scratch, servers, test, until } from "./support.mjs";

test("import and require share one server", async (t) => {
  const required = createRequire(import.meta.url)("bvisor");
  assert.deepEqual({ ...(await import("bvisor")) }, { ...required });
  const sandboxes = [await Sandbox.create(), await required.Sandbox.create()];
  t.after(() => Promise.all(sandboxes.map((sb) => sb.close())));
  assert.equal(servers().length, 1);
});

test("when the server dies, pending calls fail and the next sandbox starts another", async (t) => {
  const sb = open(t, { storeDir: scratch(t) });
  const [command, child] = [sb.run(["sleep", "600"]), sb.spawn(["sleep", "600"])];
  const pending = [command, child.wait(), text(child.stdout), new Promise((_, reject) => child.stdin.write(Buffer.alloc(4 << 20), reject))];
  await Promise.all([command.started(), child.started()]);
  const pids = (await guests(sb)).map(({ hostPid }) => hostPid);
  process.kill(servers()[0], "SIGKILL");

  const expected = { code: "ERR_SANDBOX_SERVER", message: /killed by SIGKILL/ };
  await Promise.all(pending.map((call) => assert.rejects(call, expected)));
  await assert.rejects(sb.readFile("file"), expected);
  assert.equal(await open(t).runCmd("echo again").stdout(), "again\n");
  await until(() => !pids.some(alive));
});

test("pending calls keep Node alive, and nothing idle does", async () => {
  const printed = await inNode(`
    const sb = new Sandbox({ maxOutput: 100 });
    await sb.runCmd("sleep 600 & head -c 3000000 /dev/zero > /tmp/big");
    sb.createReadStream("/tmp/big");
    sb.createWriteStream("/tmp/never-ended");
    await sb.events();
    await sb.spawn(["yes"]).unref().started();
    console.log(await sb.spawn("sleep 0.1").unref().exitCode());
    sb.spawn("sleep 0.1; echo read").unref().stdout.pipe(process.stdout).on("unpipe", () => {
      sb.runCmd("sleep 0.1; echo last").stdout().then(console.log);
    });`);
  assert.equal(printed, "0\nread\nlast\n\n");
});

test("failures that nobody awaits pass quietly", async () => {
  const printed = await inNode(`
    new Sandbox({ dir: "/no/such/dir" }).runCmd("true").stdout();
    const sb = new Sandbox();
    sb.run(["no-such-program"]);
    sb.runCmd("false", { check: true }).exitCode();
    sb.spawn(["no-such-program"]).stdout.resume();
    sb.spawn(["true"]).stdin.write(Buffer.alloc(4e6));
    sb.readFile("/no/such/file");
    sb.createReadStream("/no/such/file");
    sb.connect(9);
    sb.fork({ signal: AbortSignal.abort() });`);
  assert.equal(printed, "");
});

test("guests die with Node", async () => {
  const error = await inNode(`
    const sb = new Sandbox();
    await sb.run(["sleep", "600"]).started();
    const pids = (actor) => [actor.hostPid ?? [], actor.children.flatMap(pids)].flat();
    console.log(JSON.stringify(pids(await sb.tree())));
    process.kill(process.pid, "SIGKILL");`).catch((thrown) => thrown);
  const pids = JSON.parse(error.stdout);
  assert.notEqual(pids.length, 0);
  await until(() => !pids.some(alive));
});

test("a server that is missing, broken or of another version is explained", async (t) => {
  const dir = scratch(t);
  fs.writeFileSync(join(dir, "hello"), encode({ protocol: 2 }));
  const scripts = { broken: "echo why >&2; exit 9", newer: `cat ${dir}/hello -`, chatty: "echo not a frame; cat" };
  for (const [name, script] of Object.entries(scripts)) fs.writeFileSync(join(dir, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  const printed = await inNode(`
    for (const name of ["missing", "broken", "newer", "chatty"]) {
      process.env.BVISOR_BINARY = ${JSON.stringify(dir)} + "/" + name;
      await new Sandbox().runCmd("true").catch((error) => console.log(error.message));
    }`);
  assert.match(printed, /^.*missing ENOENT.*\n.*status 9: "why"\n.*speaks protocol 2.*\n.*too large\n$/);
});

test("frames are found however the stream is cut", () => {
  const frames = [[{ id: 1 }, Buffer.alloc(0)], [{ text: "é\udcff" }, Buffer.from("payload")], [{}, Buffer.alloc(40, 7)]];
  const stream = Buffer.concat(frames.map((frame) => encode(...frame)));
  for (let size = 1; size <= stream.length; size++) {
    const [decoder, found] = [new Decoder(), []];
    for (let at = 0; at < stream.length; at += size) found.push(...decoder.push(stream.subarray(at, at + size)));
    assert.deepEqual(found, frames);
  }
});

import assert from "node:assert/strict";
import net from "node:net";
import { text } from "node:stream/consumers";
import { Pool } from "bvisor";
import { open, scratch, test, until } from "./support.mjs";

test("a pool hands out sandboxes that outlast it, with its hooks", async (t) => {
  const pool = await Pool.create({ dir: scratch(t), hooks: { exec: ({ path }) => !path.endsWith("/id") } }, { size: 2 });
  assert.equal(await pool.ready(), 2);
  const taken = await Promise.all([pool.get(), pool.get(), pool.get()]);
  await until(async () => (await pool.ready()) === 2);
  await pool.close();
  await assert.rejects(pool.get(), { code: "ERR_SANDBOX_CLOSED" });
  for (const sb of taken) {
    assert.equal(await sb.runCmd("echo *; : >used; id").stdout(), "*\n");
    await sb.close();
  }
  await assert.rejects(Pool.create({ network: { ports: ["8080:80"] } }, { size: 1 }), /host port/);
  await assert.rejects(Pool.create({}, {}), TypeError);
});

test("a pool's sandboxes can be forks, or come from an archive", async (t) => {
  const dir = scratch(t);
  const parent = open(t, { dir });
  await parent.writeFile("prepared", "yes");
  const pools = [await parent.pool({ size: 1 }), await Pool.create({ dir, import: parent.export() }, { size: 1 })];
  await parent.close();
  for (const pool of pools) {
    for (const sb of [await pool.get(), await pool.get()]) {
      assert.equal(await sb.readFile("prepared", "utf8"), "yes");
      await sb.close();
    }
    await pool.close();
  }
});

test("a fork takes overrides", async (t) => {
  const parent = open(t, { env: { A: "1" }, network: { ports: [{ guest: 80 }] } });
  const child = await parent.fork({ id: "child", env: { B: "2" }, limits: { disk: "1M", cpus: Infinity }, network: { ports: [] } });
  assert.deepEqual([child.id, await child.ports(), await child.runCmd("echo $A$B; ulimit -f").stdout()], ["child", [], "12\n1024\n"]);
  await child.close();
  await assert.rejects(parent.fork({ strict: true }), TypeError);
});

test("a port is waited for, and published", async (t) => {
  const sb = open(t);
  await assert.rejects(sb.waitForPort(8080, { timeoutMs: 10 }), { code: "ETIMEDOUT" });
  const server = sb.run(["python3", "-ISc", "import socket; socket.create_server(('', 8080)).accept()[0].send(b'hi')"]);
  await sb.waitForPort(8080);
  const published = await sb.publish({ guest: 8080 });
  assert.deepEqual(await sb.ports(), [published]);
  assert.equal(await text(net.connect(published.port, published.host)), "hi");
  await server;
});

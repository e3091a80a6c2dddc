import assert from "node:assert/strict";
import { doctor, Sandbox } from "bvisor";
import { open, test } from "./support.mjs";

test("the engine is chosen and reported", async (t) => {
  assert.deepEqual(await open(t).engine(), { engine: "portable", why: "it is the default" });
  const sb = open(t, { engine: "kernel" });
  if ((await doctor()).find(({ name }) => name === "kernel-engine").present) {
    assert.deepEqual(await sb.engine(), { engine: "kernel", why: "it was asked for" });
    assert.equal(await sb.runCmd("stat -f -c %T /usr").stdout(), "overlayfs\n");
  } else {
    await assert.rejects(sb.engine(), { code: "ERR_SANDBOX_ENGINE" });
  }
});

test("a refused engine has its own error, and auto has none", async (t) => {
  const without = ["namespaces"];
  await assert.rejects(open(t, { engine: "kernel", without }).runCmd("true"), { code: "ERR_SANDBOX_ENGINE", message: /namespaces/ });
  assert.match((await open(t, { engine: "auto", without }).engine()).why, /namespaces/);
  assert.throws(() => new Sandbox({ engine: "fast" }), TypeError);
});

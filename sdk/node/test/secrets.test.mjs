import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { Sandbox } from "bvisor";
import { open, test } from "./support.mjs";

test("secrets, HTTP rules and their hooks", async (t) => {
  const server = createServer((request, response) => {
    response.writeHead(request.headers["x-key"] === "the real value" ? 200 : 401).end();
  }).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  const { port } = server.address();
  const host = `127.0.0.1:${port}`;
  const statuses = async (sb, paths) => {
    await sb.runCmd(`curl -s -w '%{stderr}%{http_code} ' -H "X-Key: $KEY" ${host}/{${paths}} 2>statuses`);
    return String(await sb.readFile("statuses")).trim();
  };

  const seen = [];
  const secrets = [{ name: "KEY", value: "the real value", hosts: [`http://${host}`], headers: ["X-Key"] }];
  const sb = open(t, {
    secrets,
    network: { allow: [host], denyHttp: [`${host}/rule`] },
    hooks: { request: ({ path }) => path !== "/hook", response: (response) => seen.push(response) },
  });
  assert.equal(await statuses(sb, "a,rule,hook"), "200 403 403");
  assert.deepEqual(seen[0], { method: "GET", scheme: "http", host: "127.0.0.1", port, path: "/a", status: 200 });
  const fork = await sb.fork({ network: { denyHttp: [`${host}/a`] } });
  t.after(() => fork.close());
  assert.equal(await statuses(fork, "a,b,rule"), "403 200 403");
  await sb.setSecrets([]);
  await sb.setNetwork({ allow: [host], allowHttp: [`${host}/rule`] });
  assert.equal(await statuses(sb, "a,rule"), "403 401");
  await open(t, { network: { installCa: true } }).setSecrets(secrets);

  await assert.rejects(open(t, { network: { proxy: "nonsense" } }).setSecrets([]), /the proxy/);
  assert.throws(() => new Sandbox({ secrets: { KEY: "the real value" } }), { message: "options.secrets must be an array" });
});

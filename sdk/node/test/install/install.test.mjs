// Installs the package into empty projects outside the checkout, with no registry and no scripts.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { scratch, test } from "../support.mjs";

const sdk = fileURLToPath(new URL("../..", import.meta.url));
const version = fs.readFileSync(join(sdk, "../../VERSION"), "utf8").trim();
const tarball = (cpu) => join(sdk, `../../dist/bvisor-${version}-linux-${cpu}.tgz`);

const esm = `import { Sandbox } from "bvisor";
const sb = new Sandbox();
console.log(await sb.runCmd("echo hi").stdout());
`;
const commonJS = `const { Sandbox } = require("bvisor");
new Sandbox().runCmd("echo hi").stdout().then(console.log);
`;

function project(t, source, type, files) {
  const cwd = scratch(t);
  const env = { ...process.env, BVISOR_BINARY: undefined, npm_config_cache: join(cwd, ".cache") };
  const run = (program, ...args) => execFileSync(program, args, { cwd, env, encoding: "utf8" });
  for (const [name, content] of Object.entries({ "package.json": JSON.stringify({ type }), ...files })) {
    fs.writeFileSync(join(cwd, name), content);
  }
  run("npm", "install", "--offline", "--ignore-scripts", "--no-audit", "--no-fund", source);
  return run;
}

test("the tarball works in an ESM project, and brings the command", (t) => {
  const run = project(t, tarball(process.arch), "module", { "main.js": esm });
  assert.equal(run("node", "main.js"), "hi\n\n");
  assert.ok(run("node_modules/.bin/bvisor", "--version").includes(version));
});

test("the tarball works in a CommonJS project", (t) => {
  assert.equal(project(t, tarball(process.arch), "commonjs", { "main.js": commonJS })("node", "main.js"), "hi\n\n");
});

test("the tarball works in a strict TypeScript project, of either kind", (t) => {
  const example = fs.readFileSync(new URL("example.mts", import.meta.url));
  const run = project(t, tarball(process.arch), "module", { "esm.mts": example, "cjs.cts": example });
  const flags = ["--strict", "--module", "node16", "--target", "es2022", "--typeRoots", join(sdk, "node_modules/@types")];
  run(join(sdk, "node_modules/.bin/tsc"), ...flags, "esm.mts", "cjs.cts");
  for (const file of ["esm.mjs", "cjs.cjs"]) assert.equal(run("node", file), "hi\n\nERR_SANDBOX_CLOSED\n");
});

test("the checkout installs", (t) => {
  assert.equal(project(t, sdk, "module", { "main.js": esm })("node", "main.js"), "hi\n\n");
});

test("each tarball holds its own architecture's binary, and needs nothing else", () => {
  for (const [cpu, elfMachine] of Object.entries({ x64: 62, arm64: 183 })) {
    const read = (name) => execFileSync("tar", ["-xzOf", tarball(cpu), `package/${name}`], { maxBuffer: Infinity });
    const manifest = JSON.parse(read("package.json"));
    assert.deepEqual([manifest.version, manifest.cpu], [version, [cpu]]);
    assert.deepEqual(Object.keys(manifest).filter((key) => /dependencies|scripts/i.test(key)), []);
    assert.equal(read("bin/bvisor").readUInt16LE(18), elfMachine);
  }
});

// Writes one npm tarball for each architecture. Each holds its own binary and depends on
// nothing, so installing it looks up no name on any registry.
//
//   node pack.mjs BINARY_DIR OUT_DIR

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const sdk = fileURLToPath(new URL("..", import.meta.url));
const root = resolve(sdk, "../..");
const goArchitectures = { x64: "amd64", arm64: "arm64" };

function pack(binary, cpu, outDir) {
  const version = fs.readFileSync(join(root, "VERSION"), "utf8").trim();
  const manifest = JSON.parse(fs.readFileSync(join(sdk, "package.json"), "utf8"));
  delete manifest.devDependencies;
  Object.assign(manifest, { version, os: ["linux"], cpu: [cpu], bin: { bvisor: "bin/bvisor" } });

  const stage = fs.mkdtempSync(join(tmpdir(), "bvisor-pack-"));
  try {
    fs.writeFileSync(join(stage, "package.json"), JSON.stringify(manifest, null, 2) + "\n");
    fs.cpSync(join(sdk, "lib"), join(stage, "lib"), { recursive: true });
    fs.cpSync(join(root, "LICENSE"), join(stage, "LICENSE"));
    fs.cpSync(join(root, "docs/typescript.md"), join(stage, "README.md"));
    fs.cpSync(binary, join(stage, "bin/bvisor"), { dereference: true });
    fs.chmodSync(join(stage, "bin/bvisor"), 0o755);
    execFileSync("npm", ["pack", "--offline", "--loglevel=error"], { cwd: stage });
    const tarball = join(outDir, `bvisor-${version}-linux-${cpu}.tgz`);
    fs.cpSync(join(stage, `bvisor-${version}.tgz`), tarball);
    return tarball;
  } finally {
    fs.rmSync(stage, { recursive: true });
  }
}

function fail(message) {
  console.error(message);
  process.exit(2);
}

if (process.argv.length !== 4) fail("usage: pack.mjs BINARY_DIR OUT_DIR");
const [binaryDir, outDir] = process.argv.slice(2);
const binaries = Object.entries(goArchitectures).map(([cpu, name]) => [join(binaryDir, `bvisor-linux-${name}`), cpu]);
for (const [binary] of binaries) {
  if (!fs.existsSync(binary)) fail(`${binary} is missing; "make dist" builds it`);
}
if (!fs.existsSync(join(sdk, "lib/index.js"))) {
  execFileSync("make", ["sdk/node/lib/index.js"], { cwd: root, stdio: "inherit" });
}
for (const [binary, cpu] of binaries) console.log(pack(binary, cpu, outDir));

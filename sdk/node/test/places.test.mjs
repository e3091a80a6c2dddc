import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { Sandbox } from "bvisor";
import { open, scratch, test } from "./support.mjs";

test("mounts and a root start at the present directory", async (t) => {
  if (!fs.existsSync("/bin/busybox")) return t.skip("busybox-static is not installed");
  const dir = relative(".", scratch(t));
  for (const name of ["root/bin", "project", "out"]) fs.mkdirSync(join(dir, name), { recursive: true });
  fs.copyFileSync("/bin/busybox", `${dir}/root/bin/sh`);
  const mounts = [`${dir}/project:/workspace`, { source: `${dir}/out`, target: "/out", mode: "rw" }, `${dir}/out:/seen:ro`];
  const sb = new Sandbox({ root: `${dir}/root`, mounts });
  t.after(() => sb.close());
  const { stdout, stderr } = await sb.runCmd("pwd; echo a >a; echo b >/out/b; cat /seen/b; test -e /usr || echo c >/seen/c");
  assert.equal(stdout, "/workspace\nb\n");
  assert.match(stderr, /Read-only/);
  assert.deepEqual([fs.readdirSync(`${dir}/project`), fs.readdirSync(`${dir}/out`)], [[], ["b"]]);
  await sb.apply();
  assert.deepEqual(fs.readdirSync(`${dir}/project`), ["a"]);
});

test("bad mounts are refused", async (t) => {
  for (const mounts of [".:/w", [{ source: "." }], [{ source: ".", target: "/w", readOnly: true }]]) {
    assert.throws(() => new Sandbox({ mounts }), TypeError);
  }
  await assert.rejects(open(t, { mounts: [".:/w:readonly"] }).runCmd("true"), /SRC:DST/);
});

test("the episode", (t) => {
  if (process.geteuid() === 0 && !process.env.BVISOR_TEST_SETTINGS) return t.skip("it is long, so it runs as a user");
  const cwd = scratch(t);
  const example = fileURLToPath(new URL("../episode", import.meta.url));
  const run = (program, ...args) => execFileSync(program, args, { cwd, encoding: "utf8" });
  run("sh", `${example}/sample.sh`);
  assert.equal(
    run(process.execPath, `${example}/episode.mjs`, "repo", "sh setup.sh", "sh test.sh", "1.patch", "2.patch", "3.patch"),
    '1.patch fails\n2.patch passes\n3.patch fails\nmodified "/workspace/src/shop/__init__.py"\n',
  );
  assert.equal(run("git", "-C", "repo", "diff"), fs.readFileSync(`${cwd}/2.patch`, "utf8"));
  assert.equal(run("git", "-C", "repo", "status", "--short", "--ignored"), " M src/shop/__init__.py\n");
});

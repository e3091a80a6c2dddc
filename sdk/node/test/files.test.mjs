import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { MiB, open, scratch, test } from "./support.mjs";

test("files can be written, described, moved and removed, and the host sees none of it", async (t) => {
  const dir = scratch(t);
  const sb = open(t, { dir });
  await sb.mkdir("a/b", { mode: 0o700 });
  await sb.writeFile("a/file", "é", { mode: 0o600 });
  await sb.writeFile("a/file", Uint8Array.of(33), { append: true });
  await sb.writeFile("empty", "");
  await sb.runCmd("ln -s file a/link", { check: true });
  assert.equal(await sb.readFile("a/link", "utf8"), "é!");
  assert.deepEqual(await sb.readFile("empty"), Buffer.alloc(0));

  const { size, mode, mtimeMs } = await sb.stat("a/link");
  assert.deepEqual([size, mode], [3, 0o600]);
  assert.ok(Math.abs(mtimeMs - Date.now()) < 600_000);
  assert.equal((await sb.lstat("a/link")).target, "file");
  assert.deepEqual((await sb.readdir("a")).map(({ name, type }) => `${name} ${type}`), ["b dir", "file file", "link symlink"]);
  assert.deepEqual(fs.readdirSync(dir), []);

  await sb.rename("a", "c");
  await assert.rejects(sb.rm("c"), { code: "ENOTEMPTY" });
  await sb.rm("c", { recursive: true });
  assert.equal(await sb.runCmd("ls").stdout(), "empty\n");
});

test("file errors have Node's codes", async (t) => {
  const sb = open(t);
  await assert.rejects(sb.readFile("missing"), { code: "ENOENT", errno: -2, path: "missing" });
  await assert.rejects(sb.readFile("."), { code: "EISDIR" });
  await assert.rejects(sb.readdir("/etc/passwd"), { code: "ENOTDIR" });
  await assert.rejects(sb.writeFile("no/dir", Buffer.alloc(3 * MiB)), { code: "ENOENT" });
  await assert.rejects(text(sb.createReadStream("missing")), { code: "ENOENT" });
  await assert.rejects(pipeline(["x"], sb.createWriteStream("no/dir")), { code: "ENOENT" });
  await assert.rejects(sb.writeFile("numbers", [1]), /each chunk must be a string or a Uint8Array/);
});

test("a name that is not UTF-8 can be used again", async (t) => {
  const sb = open(t);
  await sb.runCmd("echo found > $'\\xff\\n'");
  const [{ name }] = await sb.readdir(".");
  assert.equal(await sb.readFile(name, "utf8"), "found\n");
});

test("a result may span many frames", async (t) => {
  const dir = scratch(t);
  for (let i = 0; i < 900; i++) fs.writeFileSync(join(dir, String(i).padEnd(250, "\x01")), "");
  assert.equal((await open(t, { dir }).readdir(".")).length, 900);
});

test("100 MB round-trip, whole and as streams", async (t) => {
  const sb = open(t);
  const bytes = Buffer.alloc(100e6, randomBytes(1_000_003));
  await sb.writeFile("whole", bytes);
  await pipeline(sb.createReadStream("whole"), sb.createWriteStream("streamed"));
  assert.ok((await sb.readFile("streamed")).equals(bytes));
  assert.equal(await sb.runCmd("md5sum < streamed").stdout(), `${createHash("md5").update(bytes).digest("hex")}  -\n`);
});

test("a read can be aborted midway", async (t) => {
  const sb = open(t);
  await sb.writeFile("big", Buffer.alloc(8 * MiB));
  const controller = new AbortController();
  const stream = sb.createReadStream("big", { signal: controller.signal });
  await once(stream, "readable");
  controller.abort();
  await assert.rejects(buffer(stream), { name: "AbortError" });
});

test("changes can be listed, shown, carried to another sandbox and applied", async (t) => {
  const dir = scratch(t);
  fs.writeFileSync(join(dir, "old"), "1\n");
  const sb = open(t, { dir });
  await sb.runCmd("echo 2 > old; echo 3 > new");
  const expected = [{ path: join(dir, "new"), kind: "added" }, { path: join(dir, "old"), kind: "modified" }];
  assert.deepEqual(await sb.changes({ dirs: [dir] }), expected);
  assert.match(await sb.diff(), /^-1\n\+2$/m);
  assert.equal(await text(sb.createDiffStream()), await sb.diff());
  assert.equal(await open(t, { dir, import: sb.export() }).runCmd("cat old new").stdout(), "2\n3\n");

  assert.deepEqual(await sb.apply(), { applied: expected, skipped: [] });
  assert.equal(fs.readFileSync(join(dir, "old"), "utf8"), "2\n");
});

test("apply names its conflicts, and leaves git's hooks unless allowed", async (t) => {
  const dir = scratch(t);
  fs.writeFileSync(join(dir, "file"), "1\n");
  fs.mkdirSync(join(dir, ".git/hooks"), { recursive: true });
  const sb = open(t, { dir });
  await sb.writeFile("file", "guest\n");
  fs.writeFileSync(join(dir, "file"), "the host's\n");
  await assert.rejects(sb.apply(), { code: "ERR_SANDBOX_CONFLICT", paths: [join(dir, "file")] });

  await sb.reset();
  await sb.writeFile(".git/hooks/pre-commit", "");
  assert.equal((await sb.apply()).skipped.length, 1);
  assert.equal((await sb.apply({ allowHooks: true })).applied.length, 1);
});

test("a fork has its parent's files, and then its own", async (t) => {
  const parent = open(t);
  await parent.writeFile("file", "parent");
  const fork = await parent.fork();
  t.after(() => fork.close());
  await fork.writeFile("file", " and fork", { append: true });
  assert.equal(await parent.readFile("file", "utf8"), "parent");
  await parent.close();
  assert.equal(await fork.readFile("file", "utf8"), "parent and fork");
});

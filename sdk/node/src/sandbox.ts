import { randomBytes } from "node:crypto";
import type { Duplex, Readable, Writable } from "node:stream";
import { actorOf, eventsOf, type WireActor } from "./actors.js";
import { Call } from "./call.js";
import * as check from "./check.js";
import { argv as checkArgv, script as checkScript, Command, Process } from "./command.js";
import { forkOptions, hostPath, mapping, networkRules, parseOptions, secretList } from "./config.js";
import { attempt, ignore, quiet, SandboxError } from "./errors.js";
import { Sink } from "./input.js";
import { Collector, Source } from "./output.js";
import { Pool } from "./pool.js";
import { Server } from "./server.js";
import { type Created, Session } from "./session.js";
import { Interpreter, runCode, Session as ShellSession } from "./stateful.js";
import { download, socket, upload } from "./streams.js";
import type * as types from "./types.js";

/** The most that `readFile` and `diff` hold in memory. A guest can make a file of any size. */
const MAX_FILE = 1 << 30;
const MAX_DIFF = 256 << 20;

const { signal, flag } = check;
const mode = check.integer(0, 0o777);
const choice = { signal, dirs: check.list(check.path), gitignore: flag, exclude: check.list(check.path) };
const abortable = check.options({ signal });
const readOptions = check.options({ signal, encoding: check.encoding, maxSize: check.positiveSize });
const writeOptions = check.options({ signal, mode, append: flag, parents: flag });
const mkdirOptions = check.options({ signal, mode });
const rmOptions = check.options({ signal, recursive: flag });
const changeOptions = check.options(choice);
const applyOptions = check.options({ ...choice, allowHooks: flag, onConflict: check.oneOf("fail", "skip", "overwrite") });
const waitOptions = check.options({ signal, timeoutMs: check.milliseconds });
const doctorOptions = check.options({ signal, storeDir: check.path });

type WireApplied = Omit<types.ApplyResult, "skipped"> & { skipped: (types.Change & { reason: string; moved_to?: string })[] };

function appliedOf(wire: WireApplied): types.ApplyResult {
  const skipped = wire.skipped.map(({ moved_to, ...alike }) => (moved_to === undefined ? alike : { ...alike, movedTo: moved_to }));
  return { ...wire, skipped };
}

type WireFile = Omit<types.FileInfo, "mtimeMs"> & { mtime_ms: number };

function fileOf({ mtime_ms, ...alike }: WireFile): types.FileInfo {
  return { ...alike, mtimeMs: mtime_ms };
}

type WireFileSummary = Omit<types.FileSummary, "oldSize" | "newSize"> & { old_size: number; new_size: number };
type WireSummary = Omit<types.Summary, "files"> & { files: WireFileSummary[] };

function summaryOf({ files, ...totals }: WireSummary): types.Summary {
  return { ...totals, files: files.map(({ old_size, new_size, ...alike }) => ({ ...alike, oldSize: old_size, newSize: new_size })) };
}

function start(options: unknown): Session {
  const { config, archive, hooks, signal } = parseOptions(options);
  const server = Server.get();
  config.id ??= randomBytes(16).toString("hex"); // it is wanted before the server has answered
  const session = new Session(server, config.max_output, (sandbox) => {
    if (hooks) server.hooks.add(sandbox, hooks);
    const input = archive === undefined ? undefined : new Sink(server);
    const call = new Call<Created>(server, { op: "new", fields: { sandbox, config, announce_end: true }, input, signal });
    if (archive !== undefined) input?.feed(archive, call);
    return call;
  });
  session.name = config.id;
  return session;
}

/** @internal Gives the sandbox of a session, once it has started. */
export function adopt(session: Session): Promise<Sandbox> {
  const sb = new Sandbox(session as unknown as types.SandboxOptions); // the public signature does not admit to it
  return quiet(session.ports.then(() => sb));
}

/**
 * A private view of the machine, in which commands run. Its files and background processes last from
 * one command to the next, until `close` or until Node exits.
 */
export class Sandbox implements AsyncDisposable {
  readonly #session: Session;

  /** Starts a sandbox, which can be used at once. If it cannot start, every call on it fails and says why. */
  constructor(options?: types.SandboxOptions) {
    this.#session = options instanceof Session ? options : start(options);
  }

  /** Starts a sandbox, and waits until it has. */
  static create(options?: types.SandboxOptions): Promise<Sandbox> {
    return attempt(() => new Sandbox(options).#ready());
  }

  /** The sandbox's name, which is the option `id` or else random. */
  get id(): string {
    return this.#session.name;
  }

  /** Whether the sandbox has ended, by `close` or in any other way. `wait` says why. */
  get closed(): boolean {
    return !this.#session.server.live.has(this.#session.id);
  }

  /** Runs a script with bash, or with sh where there is no bash, and captures its output. */
  runCmd(script: string, options?: types.RunOptions): Command {
    return new Command(this.#session, checkScript(script), options);
  }

  /** Runs a program with no shell, and captures its output. */
  run(argv: readonly string[], options?: types.RunOptions): Command {
    return new Command(this.#session, checkArgv(argv), options);
  }

  /** Starts a script (a string) or a program (an array) with live streams. */
  spawn(command: string | readonly string[], options?: types.SpawnOptions): Process {
    return new Process(this.#session, typeof command === "string" ? checkScript(command) : checkArgv(command), options);
  }

  /** Starts a shell that keeps its directory, variables, functions and jobs. It can be used at once. */
  session(options?: types.SessionOptions): ShellSession {
    return new ShellSession(this.#session, options);
  }

  /** Starts a Python interpreter that keeps its variables and modules. It can be used at once. */
  interpreter(options?: types.InterpreterOptions): Interpreter {
    return new Interpreter(this.#session, options);
  }

  /** Runs Python code in the sandbox's own interpreter. That starts at the first call, and again after it has ended. */
  runCode(code: string, options?: types.CodeOptions): Promise<types.CodeResult> {
    return attempt(() => runCode((request) => this.#session.call(request), this.#session.server, code, options));
  }

  /** Gives `runCode` a new interpreter. It kills the old one, and all that that started. */
  restartInterpreter(options?: types.Abortable): Promise<void> {
    return attempt(() => this.#ask<unknown>("restart", abortable(options, "options")).then(ignore));
  }

  /** Reads a file of up to `maxSize`, by default 1 GiB. Use `createReadStream` for more. */
  readFile(path: string, options?: types.ReadOptions): Promise<Buffer>;
  readFile(path: string, options: BufferEncoding | (types.ReadOptions & { encoding: BufferEncoding })): Promise<string>;
  readFile(path: string, options?: BufferEncoding | types.ReadOptions): Promise<Buffer | string> {
    return attempt(() => {
      const { encoding, signal, maxSize } = readOptions(typeof options === "string" ? { encoding: options } : options, "options");
      const fields = { signal, max_size: maxSize };
      const bytes = this.#collect("read_file", check.path(path, "path"), fields, maxSize ?? MAX_FILE, "use createReadStream");
      return bytes.then((all) => (encoding ? all.toString(encoding) : all));
    });
  }

  /** Writes a file, creating it if need be. Its directory must exist, unless `parents` is set. */
  writeFile(path: string, data: types.Data, options?: types.WriteOptions): Promise<void> {
    return attempt(() => {
      check.data(data, "data");
      const [sink, call] = this.#write(path, options);
      sink.feed(data, call);
      return call.done;
    });
  }

  /** Reads a file of any size. */
  createReadStream(path: string, options?: types.Abortable): Readable {
    return this.#download("read_file", { path: check.path(path, "path"), ...abortable(options, "options") });
  }

  /** Writes a file of any size. The stream finishes once all of it is in the file. */
  createWriteStream(path: string, options?: types.WriteOptions): Writable {
    return upload(...this.#write(path, options));
  }

  /** Describes a file, following symlinks. */
  stat(path: string, options?: types.Abortable): Promise<types.FileInfo> {
    return attempt(() => this.#atPath<WireFile>("stat", path, abortable(options, "options")).then(fileOf));
  }

  /** Describes a file, or a symlink itself. */
  lstat(path: string, options?: types.Abortable): Promise<types.FileInfo> {
    return attempt(() =>
      this.#atPath<WireFile>("stat", path, { ...abortable(options, "options"), no_follow: true }).then(fileOf),
    );
  }

  /** Describes a directory's entries, in order of name, following no symlink. */
  readdir(path: string, options?: types.Abortable): Promise<types.FileInfo[]> {
    return attempt(() =>
      this.#atPath<WireFile[]>("list", path, abortable(options, "options")).then((files) => files.map(fileOf)),
    );
  }

  /** Makes a directory and any that are missing above it. The default mode is 0o755. */
  mkdir(path: string, options?: types.Abortable & { mode?: number | undefined }): Promise<void> {
    return attempt(() => this.#atPath("mkdir", path, mkdirOptions(options, "options")));
  }

  /** Removes a file or an empty directory. With `recursive` it removes a tree, and a missing one is no error. */
  rm(path: string, options?: types.Abortable & { recursive?: boolean | undefined }): Promise<void> {
    return attempt(() => this.#atPath("remove", path, rmOptions(options, "options")));
  }

  /** Moves a file or directory, replacing what is at the new name. */
  rename(path: string, to: string, options?: types.Abortable): Promise<void> {
    return attempt(() => this.#atPath("rename", path, { ...abortable(options, "options"), to: check.path(to, "to") }));
  }

  /** Lists the paths that differ from the host's. */
  changes(options?: types.ChangeOptions): Promise<types.Change[]> {
    return attempt(() => this.#ask("changes", changeOptions(options, "options")));
  }

  /** Gives the changes under a directory as a patch of up to 256 MiB. Use `createDiffStream` for more, or for its exact bytes. */
  diff(path = ".", options?: types.ChangeOptions): Promise<string> {
    return attempt(() => {
      const fields = changeOptions(options, "options");
      return this.#collect("diff", check.path(path, "path"), fields, MAX_DIFF, "use createDiffStream").then(String);
    });
  }

  /** Is `diff` as a stream of bytes. */
  createDiffStream(path = ".", options?: types.ChangeOptions): Readable {
    return this.#download("diff", { path: check.path(path, "path"), ...changeOptions(options, "options") });
  }

  /** Counts the lines of the patch that `diff` would give. */
  summary(path = ".", options?: types.ChangeOptions): Promise<types.Summary> {
    return attempt(() => this.#atPath<WireSummary>("summary", path, changeOptions(options, "options")).then(summaryOf));
  }

  /** Gives the changes as an archive, which the `import` option takes. */
  export(options?: types.ChangeOptions): Readable {
    return this.#download("export", changeOptions(options, "options"));
  }

  /** Writes the changes to the host. If the host has changed the same paths, it fails and writes nothing, but see `onConflict`. */
  apply(options?: types.ApplyOptions): Promise<types.ApplyResult> {
    return attempt(async () => {
      const { allowHooks, onConflict, ...alike } = applyOptions(options, "options");
      return appliedOf(await this.#ask("apply", { ...alike, allow_hooks: allowHooks, on_conflict: onConflict }));
    });
  }

  /** Makes an independent sandbox with the same files, no processes, and the same settings but for `options`. */
  fork(options?: types.ForkOptions): Promise<Sandbox> {
    return attempt(() => {
      const { signal, ...config } = forkOptions(options, "options");
      const parent = this.#session;
      const send = (fork: number) => parent.call<Created>({ op: "fork", fields: { fork, config, announce_end: true }, signal });
      return adopt(new Session(parent.server, parent.maxOutput, send, parent));
    });
  }

  /** Makes a full pool of forks of the sandbox as it is now. The sandbox may then be changed or closed. */
  pool(options: types.PoolOptions): Promise<Pool> {
    return attempt(() => Pool.ofForks(this.#session, options));
  }

  /** Kills every guest and discards all changes to files. */
  reset(options?: types.Abortable): Promise<void> {
    return attempt(() => this.#ask("reset", abortable(options, "options")));
  }

  /** Kills every guest, and keeps the files. */
  killAll(options?: types.Abortable): Promise<void> {
    return attempt(() => this.#ask("kill_all", abortable(options, "options")));
  }

  /** Gives the mapped ports, in the order of `network.ports` and then of `publish`. */
  ports(): Promise<types.Port[]> {
    return quiet(this.#session.ports.then((ports) => [...ports, ...this.#session.published]));
  }

  /** Maps one more port of the host, which is written as in `network.ports`. */
  publish(port: types.PortMapping): Promise<types.Port> {
    return attempt(() =>
      this.#ask<types.Port>("publish", { mapping: mapping(port, "port") }).then((published) => {
        this.#session.published.push(published);
        return published;
      }),
    );
  }

  /** Waits until a guest listens on a TCP port, without connecting. After `timeoutMs` it fails with `ETIMEDOUT`. */
  waitForPort(port: number, options?: types.Abortable & { timeoutMs?: number | undefined }): Promise<void> {
    return attempt(() => {
      const { signal, timeoutMs } = waitOptions(options, "options");
      return this.#ask("wait_for_port", { port: check.integer(1, 65535)(port, "port"), timeout_ms: timeoutMs, signal });
    });
  }

  /** Tells which engine serves the sandbox, and why. A fork has its parent's. */
  engine(): Promise<types.EngineChoice> {
    return quiet(this.#session.ports.then(() => ({ ...this.#session.engine })));
  }

  /** Gives the options that may not do what was meant. All but absent paths were also emitted as process warnings. */
  warnings(): Promise<string[]> {
    return quiet(this.#session.ports.then(() => [...this.#session.warnings]));
  }

  /** Replaces the network's rules, and resets the connections that the new ones refuse. */
  setNetwork(rules: types.NetworkRules, options?: types.Abortable): Promise<void> {
    return attempt(() => {
      const network = networkRules(rules, "rules");
      return this.#ask("set_network", { ...abortable(options, "options"), network });
    });
  }

  /** Replaces the secrets, so that one which is left out is revoked. */
  setSecrets(secrets: readonly types.Secret[], options?: types.Abortable): Promise<void> {
    return attempt(() => this.#ask("set_secrets", { ...abortable(options, "options"), secrets: secretList(secrets, "secrets") }));
  }

  /** Connects to a TCP server in the sandbox, with no port of the host, whatever the rules. */
  connect(port: number, options?: types.Abortable): Promise<Duplex> {
    return attempt(() => {
      const fields = { port: check.integer(1, 65535)(port, "port") };
      const input = new Sink(this.#session.server);
      const output = new Source(this.#session.server, { endsEarly: true });
      const call = this.#session.call({ op: "dial", fields, input, output, ...abortable(options, "options") });
      return call.started.then(() => socket(output, input, call));
    });
  }

  /** Gives the live actors. */
  tree(options?: types.Abortable): Promise<types.Actor> {
    return attempt(() => this.#ask<WireActor>("tree", abortable(options, "options")).then(actorOf));
  }

  /** Stops an actor of the tree, and all that goes with it. */
  killActor(id: string, options?: types.Abortable): Promise<void> {
    return attempt(() => this.#ask("kill_actor", { ...abortable(options, "options"), actor: check.path(id, "id") }));
  }

  /** Makes an actor of the tree panic, in any sandbox. */
  panicActor(id: string, options?: types.Abortable): Promise<void> {
    return attempt(() => this.#ask("panic_actor", { ...abortable(options, "options"), actor: check.path(id, "id") }));
  }

  /** Gives what the option `chaos` has done. It works until `close`, even if a fault has ended the sandbox. */
  chaosLog(options?: types.Abortable): Promise<types.ChaosLog> {
    return attempt(() => this.#ask("chaos_log", abortable(options, "options")));
  }

  /** Subscribes to the changes in the tree. They end with the sandbox, or when the loop is left. */
  events(options?: types.Abortable): Promise<AsyncIterableIterator<types.ActorEvent>> {
    return attempt(() => {
      const output = new Source(this.#session.server);
      const call = this.#session.call({ op: "events", output, ...abortable(options, "options") });
      return call.started.then(() => eventsOf(download(output, call)));
    });
  }

  /** Waits until the sandbox has ended, and gives the cause. */
  wait(options?: types.Abortable): Promise<string> {
    return attempt(() =>
      this.#ask<{ cause: string }>("wait", abortable(options, "options")).then(
        ({ cause }) => cause,
        async (error: unknown) => {
          if (!(error instanceof SandboxError && error.code === "ERR_SANDBOX_CLOSED")) throw error;
          await this.#session.closing;
          return error.message;
        },
      ),
    );
  }

  /** Kills every guest and discards the sandbox's files. It may be called again. */
  close(): Promise<void> {
    return this.#session.close();
  }

  /** Closes the sandbox. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #ready(): Promise<this> {
    return quiet(this.#session.ports.then(() => this));
  }

  #ask<T>(op: string, { signal, ...fields }: types.Abortable & Record<string, unknown>): Promise<T> {
    return this.#session.call<T>({ op, fields, signal }).done;
  }

  #atPath<T>(op: string, path: unknown, fields: types.Abortable & Record<string, unknown>): Promise<T> {
    return this.#ask(op, { ...fields, path: check.path(path, "path") });
  }

  #download(op: string, { signal, ...fields }: types.Abortable & Record<string, unknown>): Readable {
    const output = new Source(this.#session.server);
    return download(output, this.#session.call({ op, fields, output, signal }));
  }

  async #collect(op: string, path: string, { signal, ...fields }: types.Abortable, limit: number, advice: string): Promise<Buffer> {
    const output = new Collector(this.#session.server, limit);
    const call = this.#session.call({ op, fields: { ...fields, path }, output, signal });
    output.overflow = () => {
      call.cancel(new SandboxError("EFBIG", `EFBIG: ${JSON.stringify(path)} gives more than ${limit >> 20} MiB; ${advice}`));
    };
    await call.done;
    if (call.canceled) throw call.canceled;
    return output.take();
  }

  #write(path: unknown, options: unknown): [Sink, Call<void>] {
    const { signal, ...alike } = writeOptions(options, "options");
    const fields = { ...alike, path: check.path(path, "path") };
    const input = new Sink(this.#session.server);
    return [input, this.#session.call({ op: "write_file", fields, input, signal })];
  }
}

/** Reports what this machine can give its sandboxes. */
export function doctor(options?: types.Abortable & { storeDir?: string | undefined }): Promise<types.Feature[]> {
  return attempt(() => {
    const { storeDir, signal } = doctorOptions(options, "options");
    return new Call<types.Feature[]>(Server.get(), { op: "doctor", fields: { path: storeDir && hostPath(storeDir) }, signal }).done;
  });
}

/** Gives the counters of all this thread's sandboxes that have `metrics` set, closed ones too. */
export function metrics(options?: types.Abortable): Promise<types.Metric[]> {
  return attempt(() => new Call<types.Metric[]>(Server.get(), { op: "metrics", ...abortable(options, "options") }).done);
}

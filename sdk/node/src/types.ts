// The options that the package takes, and the values that it gives.

/** Bytes, whole or in parts. A string is sent as UTF-8. Node's streams and web streams are iterables. */
export type Data = string | Uint8Array | Iterable<string | Uint8Array> | AsyncIterable<string | Uint8Array>;

/** A number of bytes, or a size with a unit, such as `"512M"` or `"1.5 GiB"`. Units are powers of 1024. */
export type Size = number | string;

/** A kernel feature that confines guests further. */
export type Layer = "landlock" | "namespaces" | "cgroups";

/** What serves a sandbox's files. `"auto"` takes the quicker one where programs get the same results from it. */
export type Engine = "portable" | "kernel" | "auto";

/** The engine that a sandbox has, and the reason in words. */
export interface EngineChoice {
  engine: Exclude<Engine, "auto">;
  why: string;
}

type Optional<T> = { [K in keyof T]?: T[K] | undefined };
type Environment = Readonly<Record<string, string | undefined>>;

export type Abortable = Optional<{
  /** Ends the call early, with an `AbortError`. */
  signal: AbortSignal;
}>;

export type SandboxOptions = Optional<{
  /** Names the sandbox, in up to 128 letters, digits, dots, hyphens and underscores; by default, at random. */
  id: string;
  /** Where commands and relative paths start; by default, the working directory. */
  dir: string;
  /** Makes `dir` in the sandbox if it is missing. */
  makeDir: boolean;
  /** Variables for every command, added to the few that are passed on (PATH, HOME, the locale and the like). */
  env: Environment;
  /** Passes on all of `process.env`, with any secrets in it. */
  inheritEnv: boolean;
  /** How long each command may run. By default there is no limit. */
  timeoutMs: number;
  /** How long after its start the sandbox closes itself. By default it never does. */
  lifetimeMs: number;
  /** A host file to which the changes are exported when the lifetime ends. `wait` and `close` report a failure. */
  exportOnExpiry: string;
  /** How much of each stream of a command is kept in memory; by default, 16 MiB. */
  maxOutput: Size;
  /** Which part of a longer stream `run` and `runCmd` keep; by default, its start. */
  keepOutput: "start" | "end";
  /** Host paths, or patterns such as `*.pem`, that guests cannot see, besides the credentials that are always hidden. */
  hide: readonly string[];
  /** Host paths that guests can see, although they would be hidden. */
  expose: readonly string[];
  /** Host paths in which guests' changes are real. */
  share: readonly string[];
  /** Hides everything but the system directories, `dir`, `expose` and `share`. */
  strict: boolean;
  /** Host directories to show at other paths, such as `"~/project:/workspace"` or `"data:/data:ro"`. */
  mounts: readonly (Mount | string)[];
  /** A host directory for guests to have as `/`. They then see nothing else of the host but `mounts`. */
  root: string;
  /** Who the guests run as: a name, a uid or `"uid:gid"`. Only root can choose. */
  user: string | number;
  /** Layers to turn off. */
  without: readonly Layer[];
  /** Layers without which the sandbox does not start. */
  require: readonly Layer[];
  /** What serves the files; by default, `"portable"`. */
  engine: Engine;
  /** The directory in which changed files are kept. */
  storeDir: string;
  /** Keys that guests can use in HTTP requests, but never see. */
  secrets: readonly Secret[];
  network: Network;
  limits: Limits;
  hooks: Hooks;
  /** Counts this sandbox and its forks in `metrics()`. */
  metrics: boolean;
  /** Faults to inject. Forks do not inherit them. */
  chaos: ChaosPlan;
  /** An archive from `export`, whose changes the sandbox starts with. */
  import: Data;
  /** Where the changes under the archive's working directory go; by default, `dir` if it is another checkout. */
  importDir: string;
  /** Bounds only the start. */
  signal: AbortSignal;
}>;

export type NetworkRules = Optional<{
  /** The fate of a destination that no rule matches: `"outbound"`, unless there are `allow` rules. */
  mode: "outbound" | "none";
  /** Rules such as `"203.0.113.0/24"`, `"*.example.com:443"` or `"localhost:5432"`. */
  allow: readonly string[];
  /** Rules that beat `allow`. */
  deny: readonly string[];
  /** Rules such as `"GET example.com/docs/*"`. A host that has one accepts only the requests that match. */
  allowHttp: readonly string[];
  /** Rules that beat `allowHttp`. */
  denyHttp: readonly string[];
}>;

export type Network = NetworkRules &
  Optional<{
    /** TCP ports to map, as objects or as `"[ADDRESS:]HOST:GUEST"`. The default is a free port of 127.0.0.1. */
    ports: readonly PortMapping[];
    /** The servers that queries go to, as `"ADDRESS[:PORT]"`; by default, the host's. */
    dns: readonly string[];
    /** Gives the sandbox its CA although it has no secret or HTTP rule yet, so that they can be added later. */
    installCa: boolean;
    /** The URL of an HTTP proxy for outbound connections, or `"env"` for HTTPS_PROXY and HTTP_PROXY. */
    proxy: string;
  }>;

/** A TCP port to map, as an object or as `"[ADDRESS:]HOST:GUEST"`. The default is a free port of 127.0.0.1. */
export type PortMapping = string | (Pick<Port, "guest"> & Optional<Omit<Port, "guest">>);

/** How a fork differs from its parent. What is left out is inherited. */
export type ForkOptions = Abortable &
  Optional<{
    /** It is never inherited. */
    id: string;
    /** Variables that are added to the parent's. */
    env: Environment;
    /** Each replaces the parent's. */
    limits: Limits;
    /** If `mode` or `allow` is set, the two replace the parent's two. `deny` and `denyHttp` are added, and the others replace. */
    network: Pick<Network, "mode" | "allow" | "deny" | "ports" | "allowHttp" | "denyHttp">;
  }>;

export type PoolOptions = {
  /** How many sandboxes are kept ready, from 1 to 1,024. */
  size: number;
} & Optional<{
  /** How long one waits before it is replaced; by default, a minute. */
  maxIdleMs: number;
  /** Bounds only the filling. */
  signal: AbortSignal;
}>;

/** Shows the host's directory or file `source` at the absolute path `target`. A file must have a mode. */
export interface Mount {
  source: string;
  target: string;
  /** Read-only, or shared with the host. By default changes stay in the sandbox, until `apply` writes them. */
  mode?: "ro" | "rw" | undefined;
}

/** The guests' variable `name` holds a placeholder, which becomes `value` in their requests to `hosts`. */
export interface Secret {
  name: string;
  value: string;
  /** Each `"HOST[:PORT]"`. The value goes only over verified TLS, unless the host is written with `http://`. */
  hosts: readonly string[];
  /** With `query`, where the placeholder is replaced; by default, in Authorization and the usual key headers. */
  headers?: readonly string[] | undefined;
  /** Names of query parameters. */
  query?: readonly string[] | undefined;
}

/** An address and port of the host that lead to the port `guest` in a sandbox. */
export interface Port {
  host: string;
  port: number;
  guest: number;
}

/** What all the guests can use together. `Infinity` lifts a limit. */
export type Limits = Optional<{
  /** By default there is no limit. */
  memory: Size;
  /** By default, 32 GiB or half of the free space. */
  disk: Size;
  /** Processes and threads; by default, 4096 or half of what the host allows. */
  pids: number;
  /** Cores' worth of time, such as 0.5. By default there is no limit. */
  cpus: number;
}>;

/** Only `true` allows a call. A string refuses it and says why, as does an exception. */
export type Verdict = boolean | string;

/** Each holds up only the guest thread that it is about, and may use the sandbox. */
export type Hooks = Optional<{
  /** Is asked before each program runs. */
  exec: (request: ExecRequest) => Verdict | PromiseLike<Verdict>;
  /** Is asked before each connection, and before the network's rules are. */
  connect: (request: ConnectRequest) => Verdict | PromiseLike<Verdict>;
  /** Is asked before each request to a host that a secret or an HTTP rule names. */
  request: (request: HttpRequest) => Verdict | PromiseLike<Verdict>;
  /** Is given the status of each such request. */
  response: (response: HttpResponse) => unknown;
  /** Is given each intercepted call once it has been answered. */
  trace: (call: Syscall) => unknown;
}>;

export interface ExecRequest {
  pid: number;
  /** The file that will run, with no symlinks; for a script, its interpreter. */
  path: string;
  dir: string;
  /** They are in the guest's memory, where another of its threads can still change them. */
  args: string[];
}

export interface ConnectRequest {
  pid: number;
  network: "ip" | "unix" | "other";
  address: string;
}

export interface HttpRequest {
  method: string;
  scheme: "http" | "https";
  host: string;
  port: number;
  /** The guest's own text, percent-decoded and without the query. */
  path: string;
}

export interface HttpResponse extends HttpRequest {
  status: number;
}

export interface Syscall {
  time: Date;
  durationMs: number;
  pid: number;
  tid: number;
  syscall: string;
  family: string;
  args: string[];
  verdict: "denied" | "continued" | "failed" | "answered";
  /** Unknown for a call that was left to the kernel. */
  result?: number;
  errno?: string;
  rule?: string;
  /** One line in the manner of strace, which is safe to print. */
  text: string;
}

export interface TerminalSize {
  rows: number;
  cols: number;
}

type CommandOptions = Optional<{
  /** Variables that are added to the sandbox's. */
  env: Environment;
  /** The working directory; by default, or if relative, it goes by the sandbox's. */
  dir: string;
  /** Who it runs as, in place of the sandbox's user: a name, a uid or `"uid:gid"`. It gains no rights on the host. */
  user: string | number;
  /** Replaces the sandbox's `timeoutMs`, unless it is 0. `Infinity` is no limit. */
  timeoutMs: number;
  /** Gives the command a pty. Its input is typed into that, and all that it shows is standard output. */
  terminal: TerminalSize;
  /** Kills all that the command has started, and fails it with an `AbortError`. */
  signal: AbortSignal;
  stdout: "pipe" | "ignore";
  /** `"stdout"` merges the two streams, in order. */
  stderr: "pipe" | "ignore" | "stdout";
}>;

export type RunOptions = CommandOptions &
  Optional<{
    /** The standard input; by default, none. */
    stdin: Data;
    /** Fails with a `CommandError` unless the exit status is 0. */
    check: boolean;
  }>;

export type SpawnOptions = CommandOptions &
  Optional<{
    stdin: "pipe" | "ignore";
    /** Sends the output to a buffer of this size, up to 64 MiB, in place of the streams. `recentOutput` reads it. */
    keepRecent: Size;
  }>;

export type RecentOutputOptions = Abortable &
  Optional<{
    /** The offset to read from: an earlier call's `next`. By default, the start. */
    since: number;
    /** How long to wait if there is nothing. By default it does not wait. Running out of time is no error. */
    timeoutMs: number;
  }>;

/** Part of what a command has written. */
export interface RecentOutput {
  /** `data` as UTF-8. */
  text: string;
  data: Buffer;
  /** How many bytes just before `data` were asked for, but had left the buffer. */
  dropped: number;
  /** The offset to read on from. */
  next: number;
  /** The command has ended, and nothing comes after `data`. */
  ended: boolean;
}

type StartOptions = Abortable & Pick<CommandOptions, "dir" | "env" | "user">;

export type SessionOptions = StartOptions &
  Optional<{
    /** bash, or a POSIX shell such as dash. By default it is the one that `runCmd` uses. */
    shell: string;
  }>;

export type InterpreterOptions = StartOptions &
  Optional<{
    /** The program, such as `".venv/bin/python"`; by default, `"python3"`. */
    python: string;
  }>;

/** `signal` and `timeoutMs` end the script, and keep the session or the interpreter. */
export type CodeOptions = Pick<CommandOptions, "signal" | "timeoutMs" | "stdout" | "stderr">;
export type ScriptOptions = CodeOptions & Pick<RunOptions, "check">;

/** What some Python code did. Its `exitCode` is 1 if it raised an exception. */
export interface CodeResult extends Result {
  /** The repr of the last statement's value, unless that is no expression or gives None. */
  text: string | null;
  /** The exception. Its name is that of its class, or `"InterpreterEnded"`. */
  error: { name: string; message: string; traceback: string } | null;
  /** PNG files: the figures that matplotlib drew, and the last value if that is an image. */
  images: Buffer[];
  /** One of those three was cut. */
  truncated: boolean;
}

/** Why a command ended. */
export type Reason = "exit" | "signal" | "timeout" | "canceled" | "limit" | "killed";

/** How a command ended. */
export interface Exit {
  /** The exit status, or 128 plus the number of the signal. */
  exitCode: number;
  reason: Reason;
  timedOut: boolean;
  /** The signal that ended it, such as `"SIGKILL"`. */
  signal: string | null;
  /** The limit that it reached, even if it carried on. */
  limit: "memory" | "disk" | "pids" | null;
  durationMs: number;
  cpuTimeMs: number;
  /** In bytes. */
  peakMemory: number;
  stdoutTruncated: boolean;
  stderrTruncated: boolean;
  /** The first 64 different things that the sandbox refused it. */
  denials: Denial[];
  /** Files whose old content one of its processes may have gone on reading after they were written. */
  staleFiles: string[];
  /** How often each syscall reached the supervisor. */
  calls: Record<string, number>;
}

/** How a command ended, and up to `maxOutput` bytes of each of its streams. */
export interface Result extends Exit {
  stdout: string;
  stderr: string;
  stdoutBytes: Buffer;
  stderrBytes: Buffer;
}

export interface Denial {
  kind: "path" | "network" | "syscall" | "exec" | "http" | "proxy";
  /** The guest's own text. */
  target: string;
  rule: string;
  count: number;
}

export type ReadOptions = Abortable &
  Optional<{
    /** A larger file fails with `EFBIG`. The default is 1 GiB. */
    maxSize: Size;
  }>;

export type WriteOptions = Abortable &
  Optional<{
    /** The permissions of a new file; by default, 0o644. */
    mode: number;
    append: boolean;
    /** First makes the directories that are missing above the file. */
    parents: boolean;
  }>;

export interface FileInfo {
  name: string;
  type: "file" | "dir" | "symlink" | "other";
  size: number;
  /** The permission bits. */
  mode: number;
  mtimeMs: number;
  /** What a symlink holds. */
  target?: string;
}

export type ChangeOptions = Abortable &
  Optional<{
    /** Takes only the changes in these directories, or single files. */
    dirs: readonly string[];
    /** Leaves out what git would ignore, and an index that was only refreshed. */
    gitignore: boolean;
    /** Leaves out what these lines of a .gitignore in the working directory would match. */
    exclude: readonly string[];
  }>;

export type ApplyOptions = ChangeOptions &
  Optional<{
    /** Also writes files that the host would run unasked, such as git's hooks. */
    allowHooks: boolean;
    /** What to do where the host has changed too. The default is to fail, and write nothing. */
    onConflict: "fail" | "skip" | "overwrite";
  }>;

export interface Change {
  path: string;
  kind: "added" | "modified" | "deleted";
}

/** One file of a patch. A binary file counts no lines. */
export interface FileSummary extends Change {
  /** The file's name in the patch. */
  name: string;
  insertions: number;
  deletions: number;
  binary: boolean;
  oldSize: number;
  newSize: number;
}

/** The lines that a patch changes. */
export interface Summary {
  files: FileSummary[];
  insertions: number;
  deletions: number;
  /** Laid out like `git diff --stat`, and safe to print. */
  text: string;
}

export interface ApplyResult {
  applied: Change[];
  /** `movedTo` is set if a change is skipped because its data is now at a path which is not written. */
  skipped: (Change & { reason: string; movedTo?: string })[];
  /** How many changes are outside the applied directories, if any. The private /tmp and caches do not count. */
  outside?: number;
}

/** One node of a sandbox's tree, at one moment. */
export interface Actor {
  id: string;
  kind: "sandbox" | "reader" | "vfs" | "network" | "limits" | "command" | "process" | "thread" | "fdtable";
  /** The id of a process or thread as guests know it. */
  pid?: number;
  hostPid?: number;
  /** The id of a process's nearest live ancestor, or of a thread's process. */
  parent?: string;
  /** The start of a process's command line. */
  args: string[];
  /** The id of a thread's descriptor table. */
  fdTable?: string;
  /** A thread's working directory. */
  dir?: string;
  /** The ids of the threads that share a descriptor table. */
  threads: string[];
  children: Actor[];
}

export interface ActorEvent {
  time: Date;
  change: "started" | "executed" | "failed" | "stopped";
  actor: Actor;
  /** Why the actor failed or was stopped, unless it ended by itself. */
  cause?: string;
  /** How many events were dropped just before this one, because the loop fell behind. */
  missed: number;
}

/** One value of a counter. */
export interface Metric {
  name: string;
  description: string;
  /** Whether it only ever rises. */
  monotonic: boolean;
  attributes: Record<string, string>;
  value: number;
}

/** The faults of a sandbox. They are tried in order, and the same `seed` repeats the same choices. */
export type ChaosPlan = { faults: readonly Fault[] } & Optional<{ seed: number }>;

/** One way in which things go wrong. `"kill"` and `"panic"` may have no `calls`, and then happen once. */
export type Fault = { effect: "fail" | "delay" | "kill" | "panic" } & Optional<{
  /** Syscalls. A name such as `"open"` covers its variants, and `"all"` is every call that the supervisor sees. */
  calls: readonly string[];
  /** The share of those calls that is hit, up to 1; by default, all of them. */
  rate: number;
  /** Spares every process whose `argv[0]` has another base name. */
  program: string;
  /** For `"fail"`: a number, or a name such as `"ENOSPC"`. */
  errno: number | string;
  /** For `"delay"`; a minute at most. */
  delayMs: number;
  /** The kind to kill or panic; by default, the seed picks a command, process, thread or fdtable. */
  actor: Actor["kind"];
  /** When a fault with no `calls` happens; by default, the seed picks a moment in the first second. */
  afterMs: number;
}>;

/** One thing that a plan did. */
export interface ChaosAction {
  effect: Fault["effect"];
  call?: string;
  /** The id of the actor that was killed or panicked, or else of the process that made the call. */
  actor: string;
  /** One line, which is safe to print. */
  text: string;
}

/** The last 4,096 things that a plan did. `missed` counts the earlier ones. */
export interface ChaosLog {
  actions: ChaosAction[];
  missed: number;
}

/** Something that sandboxes need or can use. */
export interface Feature {
  name: string;
  required: boolean;
  present: boolean;
  detail: string;
  /** What its absence means. */
  cost?: string;
  remedy?: string;
}

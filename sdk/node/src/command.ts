// Running programs: to the end with their output captured, or with live streams.

import { constants } from "node:os";
import type { Readable, Writable } from "node:stream";
import type { Call, Request } from "./call.js";
import * as check from "./check.js";
import { AbortError, attempt, CommandError, ignore, nameOf, quiet, SandboxError } from "./errors.js";
import { Sink } from "./input.js";
import { Collector, Source } from "./output.js";
import { RecentBuffer } from "./recent.js";
import type { Session } from "./session.js";
import { commandInput, commandOutput } from "./streams.js";
import type { Denial, Exit, Reason, RecentOutput, RecentOutputOptions, Result, TerminalSize } from "./types.js";

type Program = { script: string } | { argv: string[] };

/** @internal */
export interface WireExit {
  exit_code: number;
  reason: Reason;
  signal: number;
  limit: Exit["limit"] | "";
  duration_ms: number;
  cpu_time_ms: number;
  peak_memory: number;
  stdout_truncated: boolean;
  stderr_truncated: boolean;
  denials: Denial[];
  stale_files?: string[];
  calls: Record<string, number> | null;
}

const MAX_SIGNAL = 64;
const side = check.integer(1, 65535);
const terminalFields = check.options({ rows: side, cols: side });
const terminal: check.Check<TerminalSize> = (value, name) => {
  const { rows, cols } = terminalFields(value, name);
  return { rows: side(rows, `${name}.rows`), cols: side(cols, `${name}.cols`) };
};
const common = {
  env: check.environment,
  dir: check.path,
  user: check.user,
  timeoutMs: check.milliseconds,
  terminal,
  signal: check.signal,
  stdout: check.oneOf("pipe", "ignore"),
  stderr: check.oneOf("pipe", "ignore", "stdout"),
};
const runOptions = check.options({ ...common, stdin: check.data, check: check.flag });
const spawnOptions = check.options({ ...common, stdin: check.oneOf("pipe", "ignore"), keepRecent: check.size });
const killOptions = check.options({ group: check.flag });

/** @internal */
export function script(value: unknown): Program {
  return { script: check.text(value, "script") };
}

/** @internal */
export function argv(value: unknown): Program {
  if (!Array.isArray(value) || !value[0]) throw check.invalid("argv", "an array of a program and its arguments", value);
  return { argv: check.list(check.text)(value, "argv") };
}

function runRequest(
  program: Program & { capture?: boolean; keep_recent?: number; handle?: number },
  options: Omit<ReturnType<typeof spawnOptions>, "stdin">,
  { input, output, stderr }: Required<Pick<Request, "input" | "output" | "stderr">>,
): Request {
  const stdout = options.stdout === "ignore" ? undefined : output;
  return {
    op: "run",
    fields: { ...program, env: options.env, dir: options.dir, user: options.user, timeout_ms: options.timeoutMs, terminal: options.terminal },
    signal: options.signal,
    input,
    output: stdout,
    stderr: { pipe: stderr, stdout, ignore: undefined }[options.stderr ?? "pipe"],
  };
}

/** @internal */
export function exitOf(wire: WireExit): Exit {
  return {
    exitCode: wire.exit_code,
    reason: wire.reason,
    timedOut: wire.reason === "timeout",
    signal: wire.signal ? (nameOf(constants.signals, wire.signal) ?? `SIG${wire.signal}`) : null,
    limit: wire.limit || null,
    durationMs: wire.duration_ms,
    cpuTimeMs: wire.cpu_time_ms,
    peakMemory: wire.peak_memory,
    stdoutTruncated: wire.stdout_truncated,
    stderrTruncated: wire.stderr_truncated,
    denials: wire.denials,
    staleFiles: wire.stale_files ?? [],
    calls: wire.calls ?? {},
  };
}

function signalNumber(signal: unknown): number {
  if (typeof signal === "number") return check.integer(1, MAX_SIGNAL)(signal, "signal");
  if (typeof signal === "string" && Object.hasOwn(constants.signals, signal)) {
    return constants.signals[signal as NodeJS.Signals];
  }
  throw check.invalid("signal", 'a number or a name such as "SIGTERM"', signal);
}

/** What `Command` and `Process` have in common. */
export abstract class Running implements AsyncDisposable {
  readonly #session: Session;
  readonly #call: Call;

  /** @internal */
  constructor(session: Session, call: Call) {
    this.#session = session;
    this.#call = call;
  }

  /** Resolves once the program is running, with the id of the command's actor. */
  started(): Promise<string> {
    return quiet(this.#session.server.waitFor(this.#call.started));
  }

  /**
   * Kills everything that the command has started, daemons too, even after it has exited. Given a
   * signal, it sends that to the first process, or to its group. It is no error if nothing is left.
   */
  kill(signal?: NodeJS.Signals | number, options?: { group?: boolean | undefined }): Promise<void> {
    return attempt(() => {
      const { group } = killOptions(options, "options");
      return signal === undefined ? this.#killAll() : this.#tell("signal", { signal: signalNumber(signal), group });
    });
  }

  /** Changes the size of the command's terminal. */
  resize(size: TerminalSize): Promise<void> {
    return attempt(() => this.#tell("resize", { terminal: terminal(size, "size") }));
  }

  /** Kills everything that the command has started. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.#killAll();
  }

  async #tell(op: string, fields?: object): Promise<void> {
    if (this.#call.settled || this.#session.closing) return;
    await this.#session.call({ op, fields: { ...fields, command: this.#call.id } }).done;
  }

  async #killAll(): Promise<void> {
    await this.#tell("kill");
    if (!this.#call.settled || this.#call.error) return;
    // The server forgets a command that it has answered, but its actor lasts as long as its daemons do.
    try {
      await this.#session.call({ op: "kill_actor", fields: { actor: await this.#call.started } }).done;
    } catch (error) {
      const gone = ["ERR_SANDBOX_INVALID", "ERR_SANDBOX_CLOSED", "ERR_SANDBOX_SERVER"];
      if (!(error instanceof SandboxError && gone.includes(error.code))) throw error;
    }
  }
}

/** A command whose output is being captured. Await it for its `Result`. */
export class Command extends Running implements Promise<Result> {
  readonly [Symbol.toStringTag] = "Command";
  readonly #result: Promise<Result>;

  /** @internal */
  constructor(session: Session, program: Program, given: unknown) {
    const options = runOptions(given, "options");
    const input = options.stdin === undefined ? undefined : new Sink(session.server);
    const output = new Collector(session.server);
    const stderr = new Collector(session.server);
    const call = session.call<WireExit>(runRequest({ ...program, capture: true }, options, { input, output, stderr }));
    super(session, call);
    if (options.stdin !== undefined) input?.feed(options.stdin, call);

    this.#result = quiet(
      call.done.then((wire) => {
        const result = resultOf(exitOf(wire), output.take(), stderr.take());
        if (call.canceled instanceof AbortError) call.canceled.result = result;
        if (call.canceled) throw call.canceled;
        if (options.check && result.exitCode !== 0) throw new CommandError(result);
        return result;
      }),
    );
  }

  /** Waits for the end, and gives the standard output as UTF-8, up to `maxOutput` bytes. */
  stdout(): Promise<string> {
    return quiet(this.then((result) => result.stdout));
  }

  /** Is `stdout` for the standard error. */
  stderr(): Promise<string> {
    return quiet(this.then((result) => result.stderr));
  }

  /** Waits for the end, and gives the exit status. */
  exitCode(): Promise<number> {
    return quiet(this.then((result) => result.exitCode));
  }

  then<A = Result, B = never>(
    onResult?: ((result: Result) => A | PromiseLike<A>) | null,
    onError?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    return this.#result.then(onResult, onError);
  }

  catch<B = never>(onError?: ((error: unknown) => B | PromiseLike<B>) | null): Promise<Result | B> {
    return this.#result.catch(onError);
  }

  finally(onEnd?: (() => void) | null): Promise<Result> {
    return this.#result.finally(onEnd);
  }
}

/** @internal */
export function resultOf(exit: Exit, stdout: Buffer, stderr: Buffer): Result {
  // The bytes are not enumerable, so a result that is logged or turned into JSON has its output once.
  return Object.defineProperties(
    { stdout: stdout.toString(), stderr: stderr.toString(), ...exit },
    { stdoutBytes: { value: stdout }, stderrBytes: { value: stderr } },
  ) as Result;
}

/** A command with live streams. One that is not piped is empty, or refuses writes. */
export class Process extends Running {
  readonly stdin: Writable;
  readonly stdout: Readable;
  readonly stderr: Readable;
  readonly #call: Call<WireExit>;
  readonly #sources: [stdout: Source, stderr: Source];
  readonly #buffer: RecentBuffer | undefined;
  #waited = false;

  /** @internal */
  constructor(session: Session, program: Program, given: unknown) {
    const options = spawnOptions(given, "options");
    const sink = new Sink(session.server);
    const output = new Source(session.server, { backlog: session.maxOutput });
    const stderr = new Source(session.server, { backlog: session.maxOutput });
    const input = options.stdin === "ignore" ? undefined : sink;
    const buffer = options.keepRecent ? new RecentBuffer(session, options.keepRecent) : undefined;
    const request = buffer
      ? runRequest({ ...program, ...buffer.fields }, options, { input, output: undefined, stderr: undefined })
      : runRequest(program, options, { input, output, stderr });
    const call = session.call<WireExit>(request);
    super(session, call);
    for (const channel of [sink, output, stderr]) {
      if (![request.input, request.output, request.stderr].includes(channel)) channel.finish(undefined);
    }
    this.#call = call;
    this.#buffer = buffer;
    this.#sources = [output, stderr];
    this.stdin = commandInput(sink, call);
    this.stdout = commandOutput(output);
    this.stderr = commandOutput(stderr);
  }

  /**
   * Waits for the first process to end. A stream that nothing has begun to read does not hold that
   * up: it keeps its first `maxOutput` bytes for later, and drops the rest.
   */
  wait(): Promise<Exit> {
    const [stdout, stderr] = this.#sources;
    stdout.abandon();
    stderr.abandon();
    this.#waited = true;
    this.#call.keepAlive(true);
    return quiet(
      this.#call.done.then((wire) => {
        if (this.#call.canceled) throw this.#call.canceled;
        return { ...exitOf(wire), stdoutTruncated: stdout.truncated, stderrTruncated: stderr.truncated };
      }),
    );
  }

  /** Waits as `wait` does, and gives the exit status. */
  exitCode(): Promise<number> {
    return quiet(this.wait().then((exit) => exit.exitCode));
  }

  /** Gives what `keepRecent`'s buffer holds, at any time. If there is nothing, it waits up to `timeoutMs` for more. */
  recentOutput(options?: RecentOutputOptions): Promise<RecentOutput> {
    return attempt(() => {
      if (!this.#buffer) throw check.invalid("the keepRecent that spawn was given", "a size", undefined);
      return this.#buffer.read(options);
    });
  }

  /** Lets Node exit while the command runs, unless something is waiting for it or for its streams. */
  unref(): this {
    if (!this.#waited) this.#call.keepAlive(false);
    return this;
  }

  /** Kills everything that the command has started, and waits for its end. */
  override async [Symbol.asyncDispose](): Promise<void> {
    await this.kill();
    await this.wait().catch(ignore);
  }
}

import { constants } from "node:os";
import type { Result } from "./types.js";

/** A failure of the sandbox, or of something in it. */
export class SandboxError extends Error {
  override name = "SandboxError";
  /** A system error's name, such as `ENOENT`, or one that starts with `ERR_SANDBOX_`. */
  readonly code: string;
  /** A system error's number, negative as in Node's own errors. */
  declare errno?: number;
  /** For a command that could not start: `"chdir"` if its directory is at fault, and `"exec"` if its program is. */
  declare syscall?: "chdir" | "exec";
  /** The file or program that a system error is about. */
  declare path?: string;
  /** With `ERR_SANDBOX_CONFLICT`, the paths that have changed on the host. */
  declare paths?: string[];

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }
}

/** How much of a failed command's standard error its message quotes. */
const QUOTED_STDERR = 1000;

/** A command that was run with `check`, and did not exit with 0. */
export class CommandError extends SandboxError {
  override name = "CommandError";
  readonly result: Result;

  constructor(result: Result) {
    const how = result.reason === "exit" ? "" : ` (${result.limit ?? result.reason})`;
    const stderr = result.stderr.trimEnd().slice(-QUOTED_STDERR);
    super(
      "ERR_SANDBOX_COMMAND",
      `command failed with exit code ${result.exitCode}${how}${stderr && `: ${JSON.stringify(stderr)}`}`,
    );
    this.result = result;
  }
}

/** A call whose `AbortSignal` fired. Its `cause` is the signal's reason. */
export class AbortError extends Error {
  override name = "AbortError";
  readonly code = "ABORT_ERR";
  /** What a command of `run` or `runCmd` had done by then. */
  declare result?: Result;

  constructor(cause?: unknown) {
    super("The operation was aborted", { cause });
  }
}

/** @internal */
export interface WireError {
  code: string;
  message: string;
  errno?: number;
  syscall?: "chdir" | "exec";
  path?: string;
  paths?: string[];
}

/** @internal Finds the name of an errno or a signal. */
export function nameOf(table: object, value: number): string | undefined {
  return Object.entries(table).find(([, known]) => known === value)?.[0];
}

/** @internal */
export function fromWire({ code, message, errno, syscall, path, paths }: WireError): SandboxError {
  const name = errno ? nameOf(constants.errno, errno) : undefined;
  const error = name
    ? new SandboxError(name, `${name}: ${message}`)
    : new SandboxError(`ERR_SANDBOX_${code.toUpperCase()}`, message);
  if (errno) error.errno = -errno;
  if (syscall) error.syscall = syscall;
  if (path) error.path = path;
  if (paths) error.paths = paths;
  return error;
}

/** @internal */
export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown), { cause: thrown });
}

/** @internal */
export function ignore(): void {}

/** @internal Lets a promise fail without ending the process, if nobody awaits it. */
export function quiet<T>(promise: Promise<T>): Promise<T> {
  promise.catch(ignore);
  return promise;
}

/** @internal Is `quiet` for what `start` returns. What it throws is a bad argument, which must not pass unseen. */
export function attempt<T>(start: () => Promise<T>): Promise<T> {
  try {
    return quiet(start());
  } catch (error) {
    return Promise.reject(asError(error));
  }
}

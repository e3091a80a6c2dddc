// Shells and Python interpreters that keep their state between calls.

import type { Call, Request } from "./call.js";
import * as check from "./check.js";
import { exitOf, resultOf, type WireExit } from "./command.js";
import { AbortError, attempt, CommandError, ignore, quiet, SandboxError } from "./errors.js";
import { Collector } from "./output.js";
import type { Server } from "./server.js";
import type { Session as SandboxSession } from "./session.js";
import type * as types from "./types.js";

const { signal } = check;
const start = { signal, dir: check.path, user: check.user, env: check.environment };
const script = {
  signal,
  timeoutMs: check.milliseconds,
  stdout: check.oneOf("pipe", "ignore"),
  stderr: check.oneOf("pipe", "ignore", "stdout"),
};
const abortable = check.options({ signal });
const sessionOptions = check.options({ ...start, shell: check.path });
const interpreterOptions = check.options({ ...start, python: check.path });
const codeOptions = check.options(script);
const scriptOptions = check.options({ ...script, check: check.flag });

type Send = <T>(request: Request) => Call<T>;
type WireCode = WireExit & Pick<types.CodeResult, "truncated"> & { text: string; error?: types.CodeResult["error"]; images: string[] };

/** Runs a script or some code, and has `finish` add what is particular to it. */
function capture<R extends types.Result>(
  send: Send,
  server: Server,
  { op, fields }: Request,
  options: ReturnType<typeof codeOptions>,
  finish: (result: types.Result, wire: WireCode) => R,
): Promise<R> {
  const [out, err] = [new Collector(server), new Collector(server)];
  const output = options.stdout === "ignore" ? undefined : out;
  const stderr = { pipe: err, stdout: output, ignore: undefined }[options.stderr ?? "pipe"];
  const call = send<WireCode>({ op, fields: { ...fields, capture: true, timeout_ms: options.timeoutMs }, output, stderr, signal: options.signal });
  return call.done.then((wire) => {
    const result = finish(resultOf(exitOf(wire), out.take(), err.take()), wire);
    if (call.canceled instanceof AbortError) call.canceled.result = result;
    if (call.canceled) throw call.canceled;
    return result;
  });
}

/** @internal */
export function runCode(send: Send, server: Server, code: unknown, options: unknown): Promise<types.CodeResult> {
  const request = { op: "run_code", fields: { code: check.text(code, "code") } };
  return capture(send, server, request, codeOptions(options, "options"), (result, { text, error, images, truncated }) =>
    Object.assign(result, { text: text || null, error: error ?? null, images: images.map((png) => Buffer.from(png, "base64")), truncated }),
  );
}

/** What `Session` and `Interpreter` have in common. If one cannot start, every call on it fails and says why. */
export abstract class Stateful implements AsyncDisposable {
  /** @internal */
  protected readonly server: Server;
  /** @internal */
  protected readonly send: Send;
  #actor: Promise<string>;

  /** @internal */
  constructor(sandbox: SandboxSession, op: string, { signal, ...fields }: types.Abortable) {
    const handle = sandbox.server.newId();
    this.server = sandbox.server;
    this.send = (request) => sandbox.call({ ...request, fields: { ...request.fields, handle } });
    this.#actor = this.#start({ op, fields, signal });
  }

  /** Resolves once it is running, with the id of its command's actor. */
  started(): Promise<string> {
    return this.#actor;
  }

  /** Kills it and all that it started, and starts a new one with the same options. */
  restart(options?: types.Abortable): Promise<void> {
    return attempt(() => {
      const actor = this.#start({ op: "restart", ...abortable(options, "options") });
      return actor.then(() => {
        this.#actor = actor;
      });
    });
  }

  /** Kills it and all that it started, for good. It may be called again. */
  close(): Promise<void> {
    return quiet(
      this.send({ op: "release" }).done.then(ignore, (error: unknown) => {
        if (!(error instanceof SandboxError && ["ERR_SANDBOX_CLOSED", "ERR_SANDBOX_SERVER"].includes(error.code))) throw error;
      }),
    );
  }

  /** Closes it. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #start(request: Request): Promise<string> {
    return quiet(this.send<{ actor: string }>(request).done.then(({ actor }) => actor));
  }
}

/** A shell that keeps its directory, variables, functions and jobs. It runs scripts in the order of the calls. */
export class Session extends Stateful {
  /** @internal */
  constructor(sandbox: SandboxSession, options: unknown) {
    super(sandbox, "session", sessionOptions(options, "options"));
  }

  /**
   * Runs a script with no input. A timeout or an abort ends it and the processes that it started, and keeps the
   * session. Once the shell has ended, as by `exit`, this fails with `ERR_SANDBOX_SESSION_ENDED` until `restart`.
   */
  run(script: string, options?: types.ScriptOptions): Promise<types.Result> {
    return attempt(() => {
      const request = { op: "session_run", fields: { script: check.text(script, "script") } };
      const checked = scriptOptions(options, "options");
      return capture(this.send, this.server, request, checked, (result) => result).then((result) => {
        if (checked.check && result.exitCode !== 0) throw new CommandError(result);
        return result;
      });
    });
  }
}

/** A Python interpreter that keeps its variables and modules. It runs code in the order of the calls. */
export class Interpreter extends Stateful {
  /** @internal */
  constructor(sandbox: SandboxSession, options: unknown) {
    super(sandbox, "interpreter", interpreterOptions(options, "options"));
  }

  /**
   * Runs Python code with no input. An exception or a timeout is in the result, and keeps the variables. Once the
   * interpreter has ended, this fails with `ERR_SANDBOX_SESSION_ENDED` until `restart`.
   */
  runCode(code: string, options?: types.CodeOptions): Promise<types.CodeResult> {
    return attempt(() => runCode(this.send, this.server, code, options));
  }
}

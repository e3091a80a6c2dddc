// The one `bvisor serve` child that hosts this thread's sandboxes.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { join, resolve } from "node:path";
import { asError, ignore, SandboxError, type WireError } from "./errors.js";
import { Decoder, encode } from "./frames.js";
import { HookTable } from "./hooks.js";

const PROTOCOL = 1;
/** How much of the server's standard error is kept to explain its death. */
const KEPT_STDERR = 2000;
/** How long a dead server's pipes are read, should another process hold them open. */
const LAST_WORDS_MS = 100;

export interface Header {
  protocol?: number;
  fatal?: string;
  ended?: number;
  id?: number;
  started?: string;
  more?: boolean;
  error?: WireError;
  stream?: number;
  end?: boolean;
  credit?: number;
  close?: boolean;
  question?: number;
  sandbox?: number;
  hook?: string;
}

/** A request or a stream. */
export interface Receiver {
  receive(header: Header, payload: Buffer): void;
}

function binary(): string {
  if (process.platform !== "linux") {
    throw new SandboxError("ERR_SANDBOX_SERVER", `bVisor needs Linux, and this is ${process.platform}`);
  }
  const chosen = process.env.BVISOR_BINARY;
  return chosen ? resolve(chosen) : join(__dirname, "..", "bin", "bvisor");
}

export class Server {
  static #current: Server | undefined;

  /** Returns the running server, or starts one. */
  static get(): Server {
    if (!Server.#current || Server.#current.failure) Server.#current = new Server(binary());
    return Server.#current;
  }

  readonly calls = new Map<number, Receiver & { fail(error: Error): void }>();
  readonly streams = new Map<number, Receiver>();
  /** The sandboxes that have not been seen to end. */
  readonly live = new Set<number>();
  readonly hooks = new HookTable();
  /** Why the server is gone. */
  failure: Error | undefined;

  readonly #child: ChildProcessWithoutNullStreams;
  readonly #waiters = new Set<object>();
  #lastId = 0;
  #greeted = false;

  private constructor(path: string) {
    // In a session of its own, it outlives a signal to Node's group for long enough to clean up.
    const child = (this.#child = spawn(path, ["serve"], { cwd: "/", detached: true }));
    child.on("error", (error) => {
      this.#fail(`could not start (${error.message}); reinstall the package, or set BVISOR_BINARY`);
    });
    child.unref();
    if (child.pid === undefined) return;

    const decoder = new Decoder();
    child.stdout.on("data", (chunk: Buffer) => {
      try {
        for (const [header, payload] of decoder.push(chunk)) this.#route(header as Header, payload);
      } catch (error) {
        this.#fail(`cannot be used: ${asError(error).message}`);
      }
    });
    let stderr = "";
    child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr = (stderr + text).slice(-KEPT_STDERR)));
    child.on("exit", (code, signal) => {
      if (Server.#current === this) Server.#current = undefined;
      const report = () => {
        clearTimeout(timer);
        const how = signal ? `was killed by ${signal}` : `exited with status ${String(code)}`;
        this.#fail(stderr ? `${how}: ${JSON.stringify(stderr.trim())}` : how);
      };
      const timer = setTimeout(report, LAST_WORDS_MS);
      child.on("close", report);
    });
    for (const pipe of [child.stdin, child.stdout, child.stderr]) {
      (pipe as Socket).unref().on("error", ignore); // the exit says more
    }
  }

  newId(): number {
    return ++this.#lastId;
  }

  send(header: object, payload?: Uint8Array): void {
    if (!this.failure && this.#child.pid !== undefined) this.#child.stdin.write(encode(header, payload));
  }

  /** Keeps Node alive for as long as anything is waiting for the server. */
  setWaiting(waiter: object, waiting: boolean): void {
    if (waiting) this.#waiters.add(waiter);
    else this.#waiters.delete(waiter);
    if (this.#waiters.size > 0 && !this.failure) this.#child.ref();
    else this.#child.unref();
  }

  /** Keeps Node alive until a promise settles. */
  waitFor<T>(promise: Promise<T>): Promise<T> {
    this.setWaiting(promise, true);
    return promise.finally(() => {
      this.setWaiting(promise, false);
    });
  }

  #route(header: Header, payload: Buffer): void {
    if (!this.#greeted) {
      if (header.protocol !== PROTOCOL) {
        throw new Error(`it speaks protocol ${String(header.protocol)}, and this package speaks ${PROTOCOL}`);
      }
      this.#greeted = true;
    } else if (header.stream) {
      this.streams.get(header.stream)?.receive(header, payload);
    } else if (header.id) {
      this.calls.get(header.id)?.receive(header, payload);
    } else if (header.question) {
      void this.hooks.ask(header.sandbox ?? 0, header.hook ?? "", payload).then((refuse) => {
        this.send({ answer: header.question, refuse });
      });
    } else if (header.ended) {
      this.live.delete(header.ended);
    } else if (header.fatal) {
      throw new Error(header.fatal);
    }
  }

  #fail(why: string): void {
    if (this.failure) return;
    this.failure = new SandboxError("ERR_SANDBOX_SERVER", `the bvisor server ${why}`);
    this.#child.unref();
    if (this.#child.pid !== undefined) {
      // A server that is still alive closes its sandboxes when its input ends.
      this.#child.stdin.destroy();
      this.#child.stdout.removeAllListeners("data").resume();
    }
    this.live.clear();
    for (const call of this.calls.values()) call.fail(this.failure);
  }
}

// One request, from its first frame to its answer.

import { AbortError, asError, fromWire, ignore, quiet, SandboxError } from "./errors.js";
import { Bytes } from "./frames.js";
import type { Header, Receiver, Server } from "./server.js";

/** The server exits if more than 65,536 requests or streams are open. The rest are kept for ending things. */
const MAX_OPEN = 60_000;
const ENDING = new Set(["close", "pool_close", "kill", "kill_all", "kill_actor", "release"]);

/** One of a request's streams. */
export interface Channel extends Receiver {
  readonly id: number;
  /** Is told that the request is over. */
  finish(error: Error | undefined): void;
}

export interface Request {
  op: string;
  fields?: object;
  input?: Channel | undefined;
  output?: Channel | undefined;
  stderr?: Channel | undefined;
  signal?: AbortSignal | undefined;
}

const watched = new WeakMap<AbortSignal, Set<Call>>();

/** Gives a signal one listener however many calls share it, since Node warns of more than ten. */
function callsOf(signal: AbortSignal): Set<Call> {
  const known = watched.get(signal);
  if (known) return known;
  const calls = new Set<Call>();
  watched.set(signal, calls);
  signal.addEventListener("abort", () => {
    for (const call of calls) call.cancel(new AbortError(signal.reason));
  });
  return calls;
}

export class Call<T = unknown> implements Receiver {
  readonly id: number;
  /** The result. */
  readonly done: Promise<T>;
  /** What the `started` frame held. */
  readonly started: Promise<string>;
  settled = false;
  /** What `done` was rejected with. */
  error: Error | undefined;
  /** Why this side ended the request. It replaces the server's error, but not a result. */
  canceled: Error | undefined;

  readonly #server: Server;
  readonly #channels: Channel[];
  readonly #signal: AbortSignal | undefined;
  readonly #result = new Bytes();
  #resolve: (result: unknown) => void = ignore;
  #reject: (error: Error) => void = ignore;
  #start: (actor: string) => void = ignore;

  /** Sends the request, unless there is a `refusal` to fail it with. */
  constructor(server: Server, { op, fields, input, output, stderr, signal }: Request, refusal?: Error) {
    this.id = server.newId();
    this.#server = server;
    this.#signal = signal;
    this.#channels = [...new Set([input, output, stderr])].filter((channel) => channel !== undefined);
    this.done = new Promise((resolve, reject) => {
      this.#resolve = resolve as (result: unknown) => void;
      this.#reject = reject;
    });
    this.started = quiet(
      new Promise((resolve, reject) => {
        this.#start = resolve;
        this.done.catch(reject);
      }),
    );

    try {
      if (signal?.aborted) throw new AbortError(signal.reason);
      const failure = refusal ?? server.failure;
      if (failure) throw failure;
      if (Math.max(server.calls.size, server.streams.size) >= MAX_OPEN && !ENDING.has(op)) {
        throw new SandboxError("ERR_SANDBOX_BUSY", `${MAX_OPEN} calls or streams are already open`);
      }
      server.send({ ...fields, id: this.id, op, input: input?.id, output: output?.id, stderr: stderr?.id });
    } catch (error) {
      this.fail(asError(error));
      return;
    }
    server.calls.set(this.id, this);
    for (const channel of this.#channels) server.streams.set(channel.id, channel);
    if (signal) callsOf(signal).add(this);
    this.keepAlive(true);
  }

  /** Says whether the open request keeps Node alive, as it does at first. */
  keepAlive(keep: boolean): void {
    this.#server.setWaiting(this, keep && !this.settled);
  }

  cancel(why: Error): void {
    if (this.settled || this.canceled) return;
    this.canceled = why;
    this.#server.send({ cancel: this.id });
  }

  receive(header: Header, payload: Buffer): void {
    if (header.started !== undefined) {
      this.#start(header.started);
    } else if (header.error) {
      this.fail(this.canceled ?? fromWire(header.error));
    } else {
      this.#result.append(payload);
      if (header.more) return;
      const json = this.#result.take().toString();
      this.#resolve(json ? JSON.parse(json) : undefined);
      this.#finish(undefined);
    }
  }

  fail(error: Error): void {
    this.#reject(error);
    this.#finish(error);
  }

  #finish(error: Error | undefined): void {
    this.settled = true;
    this.error = error;
    this.#server.calls.delete(this.id);
    if (this.#signal) watched.get(this.#signal)?.delete(this);
    for (const channel of this.#channels) {
      this.#server.streams.delete(channel.id);
      channel.finish(error);
    }
    this.keepAlive(false);
  }
}

// Pools of sandboxes that are ready to be handed out.

import { Call } from "./call.js";
import * as check from "./check.js";
import { parseOptions } from "./config.js";
import { attempt, ignore, quiet, SandboxError } from "./errors.js";
import { Sink } from "./input.js";
import { adopt, type Sandbox } from "./sandbox.js";
import { Server } from "./server.js";
import { type Created, Session } from "./session.js";
import type * as types from "./types.js";

const size = check.integer(1, 1024);
const poolFields = check.options({ size, maxIdleMs: check.milliseconds, signal: check.signal });
const abortable = check.options({ signal: check.signal });

function parsePool(options: unknown, name: string) {
  const given = poolFields(options, name);
  return { signal: given.signal, fields: { size: size(given.size, `${name}.size`), max_idle_ms: given.maxIdleMs } };
}

/** Keeps unused sandboxes ready, and starts more in the background as they are taken. `Sandbox.pool` makes one of forks. */
export class Pool implements AsyncDisposable {
  readonly #server: Server;
  readonly #id: number;
  readonly #maxOutput: number;
  readonly #hookOwner: number;
  /** Whether the options' warnings have yet to be emitted. */
  #alerts: boolean;
  #closing: Promise<void> | undefined;

  private constructor(server: Server, maxOutput: number, parent?: Session) {
    this.#server = server;
    this.#id = server.newId();
    this.#maxOutput = maxOutput;
    this.#hookOwner = parent?.hookOwner ?? this.#id;
    this.#alerts = !parent;
    server.hooks.retain(this.#hookOwner);
  }

  /** Makes a pool of sandboxes with the given options, and waits until it is full. */
  static create(sandbox: types.SandboxOptions | undefined, options: types.PoolOptions): Promise<Pool> {
    return attempt(() => {
      const { config, archive, hooks, signal: sandboxSignal } = parseOptions(sandbox);
      const { fields, signal = sandboxSignal } = parsePool(options, "pool options");
      const server = Server.get();
      const pool = new Pool(server, config.max_output);
      if (hooks) server.hooks.add(pool.#id, hooks);
      const input = archive === undefined ? undefined : new Sink(server);
      const call = new Call(server, { op: "new_pool", fields: { ...fields, pool: pool.#id, config }, input, signal });
      if (archive !== undefined) input?.feed(archive, call);
      return pool.#filled(call);
    });
  }

  /** @internal */
  static ofForks(parent: Session, options: unknown): Promise<Pool> {
    const { fields, signal } = parsePool(options, "options");
    const pool = new Pool(parent.server, parent.maxOutput, parent);
    return pool.#filled(parent.call({ op: "fork_pool", fields: { ...fields, pool: pool.#id }, signal }));
  }

  /** Gives a sandbox that nobody else has had, whose lifetime starts now. If none is ready, it starts one. */
  get(options?: types.Abortable): Promise<Sandbox> {
    return attempt(() => {
      const { signal } = abortable(options, "options");
      const refusal = this.#closing && new SandboxError("ERR_SANDBOX_CLOSED", "the pool is closed");
      const send = (sandbox: number) =>
        new Call<Created>(this.#server, { op: "pool_get", fields: { pool: this.#id, sandbox, announce_end: true }, signal }, refusal);
      const origin = { hookOwner: this.#hookOwner, alerts: this.#alerts };
      this.#alerts = false;
      return adopt(new Session(this.#server, this.#maxOutput, send, origin));
    });
  }

  /** Gives how many sandboxes are waiting. */
  ready(): Promise<number> {
    if (this.#closing) return Promise.resolve(0);
    const call = new Call<{ ready: number }>(this.#server, { op: "pool_ready", fields: { pool: this.#id } });
    return quiet(call.done.then(({ ready }) => ready));
  }

  /** Closes the sandboxes that are waiting, but not those that `get` has given. It may be called again. */
  close(): Promise<void> {
    return (this.#closing ??= quiet(this.#close()));
  }

  /** Closes the pool. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #filled(call: Call): Promise<this> {
    try {
      await call.done;
      if (call.canceled) throw call.canceled;
      return this;
    } catch (error) {
      await this.close().catch(ignore);
      throw error;
    }
  }

  async #close(): Promise<void> {
    try {
      await new Call(this.#server, { op: "pool_close", fields: { pool: this.#id } }).done;
    } catch (error) {
      if (error !== this.#server.failure) throw error; // or else it has gone with its server
    } finally {
      this.#server.hooks.release(this.#hookOwner);
    }
  }
}

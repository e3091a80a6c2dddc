// The buffer of a command's recent output, which the server holds.

import * as check from "./check.js";
import { ignore } from "./errors.js";
import { Collector } from "./output.js";
import type { Session } from "./session.js";
import type { RecentOutput } from "./types.js";

const readOptions = check.options({
  since: check.integer(0, Number.MAX_SAFE_INTEGER),
  timeoutMs: check.milliseconds,
  signal: check.signal,
});

const unreachable = new FinalizationRegistry<[Session, number]>(([sandbox, handle]) => {
  sandbox.call({ op: "release", fields: { handle } }).done.catch(ignore);
});

export class RecentBuffer {
  /** What the `run` request needs to fill it. */
  readonly fields: { handle: number; keep_recent: number };
  readonly #sandbox: Session;

  constructor(sandbox: Session, size: number) {
    this.#sandbox = sandbox;
    this.fields = { handle: sandbox.server.newId(), keep_recent: size };
    unreachable.register(this, [sandbox, this.fields.handle]);
  }

  read(options: unknown): Promise<RecentOutput> {
    const { since, timeoutMs, signal } = readOptions(options, "options");
    const output = new Collector(this.#sandbox.server);
    const fields = { handle: this.fields.handle, since, timeout_ms: timeoutMs };
    const call = this.#sandbox.call<Omit<RecentOutput, "data" | "text">>({ op: "recent_output", fields, output, signal });
    return call.done.then((position) => {
      const data = output.take();
      // As in a Result, what is logged has the output once.
      return Object.defineProperty({ text: data.toString(), ...position }, "data", { value: data }) as RecentOutput;
    });
  }
}

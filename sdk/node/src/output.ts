// Streams that flow from the server.

import type { Readable } from "node:stream";
import type { Channel } from "./call.js";
import { SandboxError } from "./errors.js";
import { Bytes } from "./frames.js";
import type { Header, Server } from "./server.js";

/** Credit goes back in amounts of at least this, a quarter of the window, so short output needs none. */
const CREDIT_STEP = 256 << 10;

abstract class Output implements Channel {
  readonly id: number;
  protected readonly server: Server;
  protected readonly held = new Bytes();
  #owed = 0;

  constructor(server: Server) {
    this.server = server;
    this.id = server.newId();
  }

  abstract receive(header: Header, payload: Buffer): void;
  abstract finish(error: Error | undefined): void;

  protected credit(bytes: number): void {
    this.#owed += bytes;
    if (this.#owed < CREDIT_STEP) return;
    this.server.send({ stream: this.id, credit: this.#owed });
    this.#owed = 0;
  }
}

/** Takes in a whole stream, as fast as it comes. */
export class Collector extends Output {
  /** Is called in place of keeping more than `limit` bytes. */
  overflow: (() => void) | undefined;
  readonly #limit: number;

  constructor(server: Server, limit = Infinity) {
    super(server);
    this.#limit = limit;
  }

  receive(_header: Header, payload: Buffer): void {
    if (this.held.length + payload.length > this.#limit) {
      this.overflow?.();
      return;
    }
    this.held.append(payload);
    this.credit(payload.length);
  }

  finish(error: Error | undefined): void {
    if (error) this.held.take();
  }

  take(): Buffer {
    return this.held.take();
  }
}

/**
 * Feeds a Readable at its reader's pace. The Readable must have a high-water mark of 0: it then asks
 * only when it is empty, so an error reaches the reader after all the data that came before it.
 */
export class Source extends Output {
  /** Whether output was dropped because nobody was reading. */
  truncated = false;

  readonly #backlog: number;
  readonly #endsEarly: boolean;
  #readable: Readable | undefined;
  #wanted = false;
  #abandoned = false;
  #uncredited = 0;
  #ended = false;
  #error: Error | undefined;

  /**
   * `backlog` is how much is taken in before there is a reader. With `endsEarly` the stream ends
   * when the server says so, and not with the answer that tells whether it was whole.
   */
  constructor(server: Server, { backlog = 0, endsEarly = false } = {}) {
    super(server);
    this.#backlog = backlog;
    this.#endsEarly = endsEarly;
  }

  /** Serves as the Readable's `read`. */
  read(readable: Readable): void {
    this.#readable = readable;
    this.#wanted = true;
    this.#flow();
  }

  /** Serves as the Readable's `destroy`. */
  close(): void {
    if (!this.#ended) this.server.send({ stream: this.id, close: true });
    this.#ended = true;
    this.#wanted = false;
    this.held.take();
    this.#flow();
  }

  /** From now on, for as long as there is no reader, drops what exceeds the backlog and lets the writer go on. */
  abandon(): void {
    this.#abandoned = true;
    this.#flow();
  }

  receive(header: Header, payload: Buffer): void {
    if (this.#ended) return;
    if (payload.length > 0 && this.#abandoned && !this.#readable && this.held.length >= this.#backlog) {
      this.truncated = true;
    }
    if (!this.truncated) this.held.append(payload);
    this.#uncredited += payload.length;
    if (header.end && this.#endsEarly) this.#ended = true;
    this.#flow();
  }

  finish(error: Error | undefined): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#error = error;
    this.#flow();
  }

  #flow(): void {
    const unread = !this.#readable && (this.#abandoned || this.held.length < this.#backlog);
    if (!this.#ended && (this.#wanted || unread || this.truncated)) {
      this.credit(this.#uncredited);
      this.#uncredited = 0;
    }
    const readable = this.#readable;
    if (readable && this.#wanted && (this.held.length > 0 || this.#ended || this.truncated)) {
      this.#wanted = false;
      const chunk = this.held.length > 0 ? this.held.take() : null;
      const error = this.truncated ? dropped() : this.#error;
      // What a listener throws is then its own uncaught exception, and does not break off the reading of frames.
      process.nextTick(() => (!chunk && error ? readable.destroy(error) : readable.push(chunk)));
    }
    this.server.setWaiting(this, this.#wanted);
  }
}

function dropped(): Error {
  return new SandboxError(
    "ERR_SANDBOX_TRUNCATED",
    "output beyond maxOutput was dropped, because wait() was called and nothing was reading it",
  );
}

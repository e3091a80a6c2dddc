// Streams that flow to the server.

import { Readable } from "node:stream";
import { isUint8Array } from "node:util/types";
import type { Call, Channel } from "./call.js";
import { invalid } from "./check.js";
import { asError, ignore, SandboxError } from "./errors.js";
import type { Header, Server } from "./server.js";
import type { Data } from "./types.js";

const WINDOW = 1 << 20;
/** The most in one frame: less than the window, so that both sides work at once. */
const CHUNK = 256 << 10;

export class Sink implements Channel {
  readonly id: number;
  readonly #server: Server;
  #credit = WINDOW;
  #finished = false;
  #error: Error | undefined;
  #wake = ignore;

  constructor(server: Server) {
    this.#server = server;
    this.id = server.newId();
  }

  /** Resolves once all of `data` is on its way. Only one write may be pending. */
  async write(data: Uint8Array): Promise<void> {
    for (let sent = 0; sent < data.length; ) {
      if (this.#finished) throw this.#error ?? new SandboxError("EPIPE", "EPIPE: the other end no longer reads");
      const size = Math.min(data.length - sent, this.#credit, CHUNK);
      if (size > 0) {
        this.#server.send({ stream: this.id }, data.subarray(sent, sent + size));
        this.#credit -= size;
        sent += size;
      } else {
        this.#server.setWaiting(this, true);
        await new Promise<void>((resolve) => (this.#wake = resolve));
        this.#server.setWaiting(this, false);
      }
    }
  }

  end(): void {
    if (!this.#finished) this.#server.send({ stream: this.id, end: true });
  }

  // A `close` needs no handling: the answer follows it, and says why.
  receive(header: Header): void {
    this.#credit += header.credit ?? 0;
    this.#wake();
  }

  finish(error: Error | undefined): void {
    this.#finished = true;
    this.#error = error;
    this.#wake();
  }

  /** Sends all of `data` in the background. If its source fails, so does the call. */
  feed(data: Data, call: Call): void {
    if (data instanceof Readable) {
      const release = () => data.destroy();
      call.done.then(release, release);
    }
    const copy = async () => {
      if (typeof data === "string" || isUint8Array(data)) await this.write(bytesOf(data));
      else for await (const chunk of data) await this.write(bytesOf(chunk));
      this.end();
    };
    copy().catch((error: unknown) => {
      call.cancel(asError(error));
    });
  }
}

function bytesOf(chunk: unknown): Uint8Array {
  if (typeof chunk === "string") return Buffer.from(chunk);
  if (isUint8Array(chunk)) return chunk;
  throw invalid("each chunk", "a string or a Uint8Array", chunk);
}

// The framing of docs/protocol.md.

import { SandboxError } from "./errors.js";

const PREFIX = 8;
const MAX_HEADER = 16 << 20;
const MAX_PAYLOAD = 1 << 20;

export const EMPTY: Buffer = Buffer.alloc(0);

/** Copies the payload, so its owner may use it again at once. */
export function encode(header: object, payload: Uint8Array = EMPTY): Buffer {
  const json = JSON.stringify(header);
  const length = Buffer.byteLength(json);
  if (length > MAX_HEADER) {
    throw new SandboxError("E2BIG", `E2BIG: the arguments take ${length} bytes, and the limit is ${MAX_HEADER}`);
  }
  const frame = Buffer.allocUnsafe(PREFIX + length + payload.length);
  frame.writeUInt32BE(length, 0);
  frame.writeUInt32BE(payload.length, 4);
  frame.write(json, PREFIX);
  frame.set(payload, PREFIX + length);
  return frame;
}

/** Finds the frames in a stream, however it is cut into chunks. */
export class Decoder {
  #chunks: Buffer[] = [];
  #length = 0;
  #needed = PREFIX;

  *push(chunk: Buffer): Generator<[header: unknown, payload: Buffer]> {
    this.#chunks.push(chunk);
    this.#length += chunk.length;
    if (this.#length < this.#needed) return;

    let data = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    while (data.length >= (this.#needed = frameLength(data))) {
      const payloadStart = PREFIX + data.readUInt32BE(0);
      yield [JSON.parse(data.toString("utf8", PREFIX, payloadStart)), data.subarray(payloadStart, this.#needed)];
      data = data.subarray(this.#needed);
    }
    this.#chunks = data.length > 0 ? [data] : [];
    this.#length = data.length;
  }
}

function frameLength(data: Buffer): number {
  if (data.length < PREFIX) return PREFIX;
  const header = data.readUInt32BE(0);
  const payload = data.readUInt32BE(4);
  if (header > MAX_HEADER || payload > MAX_PAYLOAD) throw new Error("a frame is too large");
  return PREFIX + header + payload;
}

/** Gathers chunks in one buffer. A list of them would let a guest that writes single bytes multiply its cost. */
export class Bytes {
  #buffer = EMPTY;
  length = 0;

  append(chunk: Buffer): void {
    if (this.length === 0) {
      this.#buffer = chunk;
    } else {
      if (this.length + chunk.length > this.#buffer.length) {
        const larger = Buffer.allocUnsafe(Math.max(2 * this.length, this.length + chunk.length));
        this.#buffer.copy(larger, 0, 0, this.length);
        this.#buffer = larger;
      }
      chunk.copy(this.#buffer, this.length);
    }
    this.length += chunk.length;
  }

  /** Removes and returns all that is held. */
  take(): Buffer {
    const all = this.#buffer.subarray(0, this.length);
    this.#buffer = EMPTY;
    this.length = 0;
    return all;
  }
}

// Node's streams over the protocol's.

import { Duplex, Readable, Writable } from "node:stream";
import type { Call } from "./call.js";
import { AbortError, ignore } from "./errors.js";
import type { Sink } from "./input.js";
import type { Source } from "./output.js";

type Callback = (error?: Error | null) => void;

function writeTo(sink: Sink) {
  return (chunk: Buffer, _encoding: string, callback: Callback) => {
    sink.write(chunk).then(() => {
      callback();
    }, callback);
  };
}

/** A command's output. Its failure is the command's too, so it needs no listener. */
export function commandOutput(source: Source): Readable {
  return new Readable({
    highWaterMark: 0,
    read() {
      source.read(this);
    },
    destroy(error, callback) {
      source.close();
      callback(error);
    },
  }).on("error", ignore);
}

/** A command's input, which it is free not to read. */
export function commandInput(sink: Sink, call: Call): Writable {
  const stream = new Writable({
    write: writeTo(sink),
    final(callback) {
      sink.end();
      callback();
    },
    destroy(error, callback) {
      sink.end();
      callback(error);
    },
  }).on("error", ignore);
  const close = () => stream.destroy();
  call.done.then(close, close);
  return stream;
}

/** The whole output of a call. It keeps Node alive only while its reader waits. */
export function download(source: Source, call: Call): Readable {
  call.keepAlive(false);
  return new Readable({
    highWaterMark: 0,
    read() {
      source.read(this);
    },
    destroy(error, callback) {
      source.close();
      call.cancel(new AbortError());
      callback(error);
    },
  });
}

/** The whole input of a call. It finishes when the call has succeeded. */
export function upload(sink: Sink, call: Call): Writable {
  call.keepAlive(false);
  const stream = new Writable({
    write: writeTo(sink),
    final(callback) {
      sink.end();
      call.keepAlive(true);
      call.done.then(() => {
        callback();
      }, callback);
    },
    destroy(error, callback) {
      call.cancel(new AbortError());
      callback(error);
    },
  });
  call.done.catch((error: unknown) => stream.destroy(error as Error));
  return stream;
}

/** A connection. Like a `net.Socket`, it ends its own side when the other has. */
export function socket(source: Source, sink: Sink, call: Call): Duplex {
  call.keepAlive(false);
  return new Duplex({
    allowHalfOpen: false,
    readableHighWaterMark: 0,
    read() {
      source.read(this);
    },
    write: writeTo(sink),
    final(callback) {
      sink.end();
      callback();
    },
    destroy(error, callback) {
      source.close();
      // After an orderly end, the server may still be passing on the last of the input.
      if (!this.readableEnded || !this.writableFinished) call.cancel(new AbortError());
      callback(error);
    },
  });
}

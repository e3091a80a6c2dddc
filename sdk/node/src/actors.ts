// The tree of actors and its events, as the protocol gives them.

import type { Readable } from "node:stream";
import type { Actor, ActorEvent } from "./types.js";

export type WireActor = Pick<Actor, "id" | "kind" | "pid" | "parent" | "dir"> & {
  host_pid?: number;
  fd_table?: string;
  args?: string[];
  threads?: string[];
  children?: WireActor[];
};

type WireEvent = Omit<ActorEvent, "time" | "actor"> & { time_ms: number; actor: WireActor };

export function actorOf({ host_pid, fd_table, args = [], threads = [], children = [], ...alike }: WireActor): Actor {
  const actor: Actor = { ...alike, args, threads, children: children.map(actorOf) };
  if (host_pid) actor.hostPid = host_pid;
  if (fd_table) actor.fdTable = fd_table;
  return actor;
}

/** Parses a stream of JSON lines. Leaving the loop destroys the stream, even before the first event. */
export function eventsOf(lines: Readable): AsyncIterableIterator<ActorEvent> {
  const events = parse(lines);
  return {
    next: () => events.next(),
    return() {
      lines.destroy();
      return events.return();
    },
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}

async function* parse(stream: Readable): AsyncGenerator<ActorEvent, void> {
  let partial = "";
  for await (const text of stream.setEncoding("utf8") as AsyncIterable<string>) {
    const lines = (partial + text).split("\n");
    partial = lines.pop() ?? "";
    for (const line of lines) {
      const { time_ms, actor, ...alike } = JSON.parse(line) as WireEvent;
      yield { ...alike, time: new Date(time_ms), actor: actorOf(actor) };
    }
  }
}

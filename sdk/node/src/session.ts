import { Call, type Request } from "./call.js";
import { ignore, quiet, SandboxError } from "./errors.js";
import type { Server } from "./server.js";
import type { EngineChoice, Port } from "./types.js";

/** The result of the request that makes a sandbox. */
export interface Created {
  id: string;
  ports: Port[];
  engine?: EngineChoice;
  warnings?: string[];
  alerts?: string[];
}

/** What a sandbox has from the one that it is forked from, or from its pool. */
interface Origin {
  readonly hookOwner: number;
  /** Whether its warnings are to be emitted. */
  readonly alerts?: boolean;
}

/** A sandbox as the server knows it. */
export class Session {
  readonly server: Server;
  readonly id: number;
  readonly maxOutput: number;
  /** The sandbox whose hooks this one has. */
  readonly hookOwner: number;
  /** Resolves when the sandbox has started. */
  readonly ports: Promise<Port[]>;
  /** Set when the sandbox has started. */
  warnings: string[] = [];
  /** Set when the sandbox has started. */
  engine: EngineChoice = { engine: "portable", why: "the server has no other" };
  /** The id that callers know. The server gives it, unless it was chosen. */
  name = "";
  /** The ports that have been mapped since its start. */
  readonly published: Port[] = [];
  /** Set once `close` has been called. */
  closing: Promise<void> | undefined;
  #refusal: Error | undefined;

  /** `start` sends the request that makes the sandbox. */
  constructor(server: Server, maxOutput: number, start: (id: number) => Call<Created>, parent?: Origin) {
    this.server = server;
    this.id = server.newId();
    this.maxOutput = maxOutput;
    this.hookOwner = parent?.hookOwner ?? this.id;
    server.hooks.retain(this.hookOwner);
    server.live.add(this.id);
    const call = start(this.id);
    this.ports = quiet(
      call.done.then(({ id, ports, engine = this.engine, warnings = [], alerts = [] }) => {
        if (call.canceled) throw call.canceled;
        this.name = id;
        this.engine = engine;
        this.warnings = warnings;
        if (!parent || parent.alerts) for (const text of alerts) process.emitWarning(text, "SandboxWarning");
        return ports;
      }),
    );
    this.ports.catch((error: unknown) => {
      this.#refusal = error as Error;
      this.close().catch(ignore);
    });
    // A request that was never sent has no failure for later ones to share.
    if (call.settled) this.#refusal = call.error;
  }

  call<T = void>(request: Request): Call<T> {
    return new Call(this.server, { ...request, fields: { ...request.fields, sandbox: this.id } }, this.#refusal);
  }

  close(): Promise<void> {
    this.server.live.delete(this.id);
    this.#refusal ??= new SandboxError("ERR_SANDBOX_CLOSED", "the sandbox is closed");
    return (this.closing ??= quiet(this.#close()));
  }

  async #close(): Promise<void> {
    try {
      await new Call(this.server, { op: "close", fields: { sandbox: this.id } }).done;
    } catch (error) {
      if (error !== this.server.failure) throw error; // or else it has gone with its server
    } finally {
      this.server.hooks.release(this.hookOwner);
    }
  }
}

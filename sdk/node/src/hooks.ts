import { inspect } from "node:util";
import { asError } from "./errors.js";
import type { ConnectRequest, ExecRequest, Hooks, HttpRequest, HttpResponse, Syscall } from "./types.js";

const MAX_REFUSAL = 1000;

type WireSyscall = Omit<Syscall, "time" | "durationMs"> & { time: string; duration_ns: number };

/** Finds hooks by the id of the sandbox that set them, for as long as it or any of its forks is open. */
export class HookTable {
  readonly #entries = new Map<number, { hooks: Hooks; users: number }>();

  add(owner: number, hooks: Hooks): void {
    this.#entries.set(owner, { hooks, users: 1 });
  }

  retain(owner: number): void {
    const entry = this.#entries.get(owner);
    if (entry) entry.users++;
  }

  release(owner: number): void {
    const entry = this.#entries.get(owner);
    if (entry && --entry.users === 0) this.#entries.delete(owner);
  }

  /** Returns the refusal, which is empty only if the hook said yes. It never rejects. */
  async ask(owner: number, name: string, payload: Buffer): Promise<string> {
    const hooks = this.#entries.get(owner)?.hooks;
    try {
      const question: unknown = JSON.parse(payload.toString());
      switch (name) {
        case "exec":
          return refusal(await hooks?.exec?.(question as ExecRequest));
        case "connect":
          return refusal(await hooks?.connect?.(question as ConnectRequest));
        case "request":
          return refusal(await hooks?.request?.(question as HttpRequest));
        case "response":
          await hooks?.response?.(question as HttpResponse);
          return "";
        case "trace": {
          const { time, duration_ns, ...rest } = question as WireSyscall;
          await hooks?.trace?.({ ...rest, time: new Date(time), durationMs: duration_ns / 1e6 });
          return "";
        }
        default:
          return "unknown hook";
      }
    } catch (thrown) {
      const error = asError(thrown);
      if (name === "trace" || name === "response") process.emitWarning(error); // it has no denial to show up in
      return refusal(error.message);
    }
  }
}

function refusal(verdict: unknown): string {
  if (verdict === true) return "";
  if (verdict === false) return "refused by a hook";
  const why = typeof verdict === "string" && verdict ? verdict : `the hook gave ${inspect(verdict)}, not true`;
  return why.slice(0, MAX_REFUSAL);
}

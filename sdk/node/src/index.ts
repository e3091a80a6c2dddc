/// <reference types="node" preserve="true" />

export type { Command, Process } from "./command.js";
export { AbortError, CommandError, SandboxError } from "./errors.js";
export { Pool } from "./pool.js";
export { doctor, metrics, Sandbox } from "./sandbox.js";
export type { Interpreter, Session } from "./stateful.js";
export type * from "./types.js";

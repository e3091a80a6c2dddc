// `import` gets the same CommonJS modules as `require`, so both share one server and one set of classes.

export { AbortError, CommandError, doctor, metrics, Pool, Sandbox, SandboxError } from "./index.js";
export type { Command, Interpreter, Process, Session } from "./index.js";
export type * from "./types.js";

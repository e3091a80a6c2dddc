// Turns a sandbox's options into the protocol's `config`.

import { isIPv6 } from "node:net";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { chaosPlan } from "./chaos.js";
import * as check from "./check.js";
import type { Hooks } from "./types.js";

const DEFAULT_MAX_OUTPUT = 16 << 20;
const UNLIMITED = -1;

const strings = check.list(check.path);
const layers = check.list(check.oneOf("landlock", "namespaces", "cgroups"));
const ruleFields = {
  mode: check.oneOf("outbound", "none"),
  allow: strings,
  deny: strings,
  allowHttp: strings,
  denyHttp: strings,
};
const portFields = check.options({ guest: check.integer(1, 65535), port: check.integer(0, 65535), host: check.path });

/** Gives the fields of more than one word their names in the protocol. */
function network(fields: check.Check<Record<string, unknown>>): check.Check<object> {
  return (value, name) => {
    const { allowHttp, denyHttp, installCa, ...alike } = fields(value, name);
    return { ...alike, allow_http: allowHttp, deny_http: denyHttp, install_ca: installCa };
  };
}

const secretFields = check.options({ name: check.path, value: check.path, hosts: strings, headers: strings, query: strings });
export const secretList: check.Check<object[]> = check.unquoted(check.list(secretFields));

/** They cannot be left out, since the defaults open the network. */
export const networkRules: check.Check<object> = (value, name) => network(check.options(ruleFields))(value ?? null, name);

export const mapping: check.Check<string> = (value, name) => {
  if (typeof value === "string") return value;
  const { guest, port = 0, host = "127.0.0.1" } = portFields(value, name);
  if (guest === undefined) throw check.invalid(`${name}.guest`, "a port", guest);
  return `${isIPv6(host) ? `[${host}]` : host}:${port}:${guest}`;
};

const mountFields = check.options({ source: check.path, target: check.path, mode: check.oneOf("ro", "rw") });

const mount: check.Check<string | object> = (value, name) => {
  if (typeof value === "string") return /^([/:]|~[/:])/.test(check.path(value, name)) ? value : `${process.cwd()}/${value}`;
  const { source, target, mode } = mountFields(value ?? null, name);
  return { source: hostPath(check.path(source, `${name}.source`)), target: check.path(target, `${name}.target`), mode };
};

function orInfinity(finite: check.Check<number>, infinite: number): check.Check<number> {
  return (value, name) => (value === Infinity ? infinite : finite(value, name));
}

const sandboxOptions = check.options({
  id: check.path,
  dir: check.path,
  makeDir: check.flag,
  env: check.environment,
  inheritEnv: check.flag,
  timeoutMs: check.milliseconds,
  lifetimeMs: check.milliseconds,
  exportOnExpiry: check.path,
  maxOutput: check.size,
  keepOutput: check.oneOf("start", "end"),
  hide: strings,
  expose: strings,
  share: strings,
  strict: check.flag,
  mounts: check.list(mount),
  root: (value, name) => hostPath(check.path(value, name)),
  user: check.user,
  engine: check.oneOf("portable", "kernel", "auto"),
  without: layers,
  require: layers,
  storeDir: check.path,
  network: network(
    check.options({
      ...ruleFields,
      ports: check.list(mapping),
      dns: strings,
      installCa: check.flag,
      proxy: check.unquoted(check.path),
    }),
  ),
  secrets: secretList,
  limits: check.options({
    memory: orInfinity(check.size, 0),
    disk: orInfinity(check.size, UNLIMITED),
    pids: orInfinity(check.integer(0, 2 ** 31 - 1), UNLIMITED),
    cpus: orInfinity(check.amount, 0),
  }),
  hooks: check.options({
    exec: check.callback,
    connect: check.callback,
    request: check.callback,
    response: check.callback,
    trace: check.callback,
  }),
  metrics: check.flag,
  chaos: chaosPlan,
  import: check.data,
  importDir: check.path,
  signal: check.signal,
});

/** Here 0 inherits a limit, so each is lifted with `UNLIMITED`. */
export const forkOptions = check.options({
  id: check.path,
  env: check.environment,
  network: network(check.options({ ...ruleFields, ports: check.list(mapping) })),
  limits: check.options({
    memory: orInfinity(check.size, UNLIMITED),
    disk: orInfinity(check.size, UNLIMITED),
    pids: orInfinity(check.integer(0, 2 ** 31 - 1), UNLIMITED),
    cpus: orInfinity(check.amount, UNLIMITED),
  }),
  signal: check.signal,
});

/** Makes a path absolute, by this process's present directory and home. */
export function hostPath(path: string): string {
  return resolve(path.replace(/^~(?=\/|$)/, () => homedir()));
}

export function parseOptions(options: unknown) {
  const { dir, inheritEnv, timeoutMs, lifetimeMs, maxOutput, storeDir, hooks, signal, import: archive, ...alike } =
    sandboxOptions(options, "options");
  const { exportOnExpiry, importDir, makeDir, keepOutput, ...sameNames } = alike;
  const config = {
    ...sameNames,
    // The server's own directory and environment are not this process's present ones.
    dir: sameNames.root ? dir : hostPath(dir ?? "."),
    base_env: Object.entries(process.env).map(([name, value = ""]) => `${name}=${value}`),
    store_dir: storeDir && hostPath(storeDir),
    inherit_env: inheritEnv,
    timeout_ms: timeoutMs,
    lifetime_ms: lifetimeMs,
    export_on_expiry: exportOnExpiry && (exportOnExpiry.startsWith("~/") ? exportOnExpiry : resolve(exportOnExpiry)),
    import_dir: importDir,
    make_dir: makeDir,
    keep_output: keepOutput,
    max_output: maxOutput || DEFAULT_MAX_OUTPUT,
    hooks: Object.keys(hooks ?? {}),
  };
  // The caller's own object, so that methods keep their `this`.
  return { config, archive, signal, hooks: hooks && (options as { hooks: Hooks }).hooks };
}

// Turns a plan of faults into the protocol's.

import { constants } from "node:os";
import * as check from "./check.js";

const errno: check.Check<number> = (value, name) => {
  if (typeof value === "number") return check.integer(1, 4095)(Math.abs(value), name); // Node's own are negative
  const known = Object.entries(constants.errno).find(([code]) => typeof value === "string" && code === value.toUpperCase());
  if (!known) throw check.invalid(name, 'a number or a name such as "ENOSPC"', value);
  return known[1];
};

/** The protocol takes 0 for every call. */
const rate: check.Check<number> = (value, name) => {
  if (typeof value !== "number" || !(value > 0 && value <= 1)) throw check.invalid(name, "above 0 and at most 1", value);
  return value;
};

const faultFields = check.options({
  effect: check.oneOf("fail", "delay", "kill", "panic"),
  calls: check.list(check.path),
  rate,
  program: check.path,
  errno,
  delayMs: check.amount,
  actor: check.path,
  afterMs: check.amount,
});

const fault: check.Check<object> = (value, name) => {
  const { delayMs, afterMs, ...alike } = faultFields(value, name);
  return { ...alike, delay_ms: delayMs, after_ms: afterMs };
};

export const chaosPlan: check.Check<object> = check.options({
  seed: check.integer(0, Number.MAX_SAFE_INTEGER),
  faults: check.list(fault),
});

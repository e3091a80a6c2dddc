// Checks of arguments, for callers whom no compiler has checked.

import { inspect } from "node:util";
import { isUint8Array } from "node:util/types";
import type { Data } from "./types.js";

/** Returns a value in the form that the protocol takes, or throws an error that calls it `name`. */
export type Check<T> = (value: unknown, name: string) => T;

function badArgument(message: string): TypeError {
  return Object.assign(new TypeError(message), { code: "ERR_INVALID_ARG_VALUE" });
}

export function invalid(name: string, wanted: string, value: unknown): TypeError {
  const got = inspect(value, { depth: 0, maxStringLength: 60, maxArrayLength: 5, breakLength: Infinity });
  return badArgument(`${name} must be ${wanted}; got ${got}`);
}

function where<T>(wanted: string, holds: (value: unknown) => boolean): Check<T> {
  return (value, name) => {
    if (!holds(value)) throw invalid(name, wanted, value);
    return value as T;
  };
}

function isObject(value: unknown): value is Record<string | symbol, unknown> {
  return typeof value === "object" && value !== null;
}

const record = where<Record<string, unknown>>("an object", (v) => isObject(v) && !(Symbol.iterator in v));

export const text = where<string>("a string without null bytes", (v) => typeof v === "string" && !v.includes("\0"));
export const path = where<string>(
  "a non-empty string without null bytes",
  (v) => typeof v === "string" && v !== "" && !v.includes("\0"),
);
export const user: Check<string> = (value, name) => (typeof value === "number" ? String(value) : path(value, name));
/** Keeps a check's error from quoting the value, which may be or hold a secret. */
export function unquoted<T>(check: Check<T>): Check<T> {
  return (value, name) => {
    try {
      return check(value, name);
    } catch (error) {
      throw badArgument((error as Error).message.replace(/; got .*/s, ""));
    }
  };
}

export const flag = where<boolean>("true or false", (v) => typeof v === "boolean");
export const callback = where<unknown>("a function", (v) => typeof v === "function");
export const signal = where<AbortSignal>("an AbortSignal", (v) => isObject(v) && "aborted" in v);
export const encoding = where<BufferEncoding>("an encoding", (v) => typeof v === "string" && Buffer.isEncoding(v));
export const amount = where<number>("a finite number, 0 or more", (v) => Number.isFinite(v) && (v as number) >= 0);
export const data = where<Data>(
  "a string, a Uint8Array, or a stream or iterable of them",
  (v) => typeof v === "string" || isUint8Array(v) || (isObject(v) && (Symbol.asyncIterator in v || Symbol.iterator in v)),
);

export function integer(min: number, max: number): Check<number> {
  return where(`an integer from ${min} to ${max}`, (v) => Number.isInteger(v) && (v as number) >= min && (v as number) <= max);
}

export function oneOf<T extends string>(...choices: T[]): Check<T> {
  return where(`one of ${choices.map((choice) => `"${choice}"`).join(", ")}`, (v) => choices.includes(v as T));
}

export function list<T>(item: Check<T>): Check<T[]> {
  return (value, name) => {
    if (!Array.isArray(value)) throw invalid(name, "an array", value);
    return Array.from(value, (each, index) => item(each, `${name}[${index}]`));
  };
}

/** Checks optional fields. It refuses unknown ones, since a misspelt limit would otherwise be no limit. */
export function options<T extends object>(fields: { [K in keyof T]: Check<T[K]> }): Check<Partial<T>> {
  const known = Object.keys(fields) as (keyof T & string)[];
  return (value = {}, name) => {
    const given = record(value, name);
    for (const key of Object.keys(given)) {
      if (!Object.hasOwn(fields, key)) {
        throw badArgument(`${name} has no ${JSON.stringify(key)}; it takes ${known.join(", ")}`);
      }
    }
    const checked: Partial<T> = {};
    for (const key of known) {
      if (given[key] !== undefined) checked[key] = fields[key](given[key], `${name}.${key}`);
    }
    return checked;
  };
}

export const milliseconds: Check<number> = (value, name) =>
  value === Infinity ? Number.MAX_SAFE_INTEGER : amount(value, name);

export const size: Check<number> = (value, name) => {
  const [, number, prefix = ""] =
    (typeof value === "string" && /^\s*(\d+\.?\d*|\.\d+)\s*(?:b|([kmgt])(?:i?b)?)\s*$/.exec(value.toLowerCase())) || [];
  const bytes = number ? Number(number) * 1024 ** ["", "k", "m", "g", "t"].indexOf(prefix) : value;
  if (typeof bytes !== "number" || !(bytes >= 0 && bytes <= Number.MAX_SAFE_INTEGER)) {
    throw invalid(name, 'a number of bytes, or a size with a unit such as "512M"', value);
  }
  return Math.ceil(bytes);
};

export const positiveSize: Check<number> = (value, name) => {
  const bytes = size(value, name);
  if (bytes === 0) throw invalid(name, "at least one byte", value);
  return bytes;
};

export const environment: Check<string[]> = (value, name) =>
  Object.entries(record(value, name))
    .filter(([, content]) => content !== undefined)
    .map(([key, content]) => {
      if (!/^[^=]+$/.test(text(key, name))) throw invalid(`each name in ${name}`, 'non-empty and without "="', key);
      return `${key}=${text(content, `${name}.${key}`)}`;
    });

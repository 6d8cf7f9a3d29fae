// JSON with whole numbers of 64 bits. A message's sequence number is too large for a JavaScript
// number, and a rounded one would name another message.

import { call, query } from "./api.js";

/** @import { Sequence } from "./types.js" */

const TOO_OLD = "this browser cannot read large numbers exactly; use a newer one, or the command line";

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 * @returns {unknown} a bigint in place of a whole number that would be rounded
 */
function keepExact(_key, value, context) {
  if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
  if (context?.source == null) throw new Error(TOO_OLD);
  return /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
}

/**
 * As `get` of api.js.
 * @template T
 * @param {string} route
 * @param {object} terms
 * @returns {Promise<T>}
 */
export async function getExact(route, terms) {
  const response = await call("GET", `${route}?${query(terms)}`);
  return JSON.parse(await response.text(), keepExact);
}

/**
 * @param {Sequence} sequence
 * @returns {unknown} what `JSON.stringify` writes as exactly that number
 */
export function exactNumber(sequence) {
  if (typeof sequence === "number") return sequence;
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON);
  if (!rawJSON) throw new Error(TOO_OLD);
  return rawJSON(String(sequence));
}

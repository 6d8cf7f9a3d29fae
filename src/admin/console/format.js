// Times, counts, properties and refusals, as people read and write them.

import { h } from "./dom.js";
import { badge, count, duration, note, text } from "./parts.js";

/** @import { Content, Preview, Property } from "./types.js" */

/** @type {Record<string, number>} The largest comes first. */
const UNITS_MS = { d: 86_400_000, h: 3_600_000, min: 60_000, m: 60_000, s: 1000, ms: 1 };
const QUEUE_PREFIX = "$queue:";
const NAME_CHARACTERS = 28;
const PREVIEW_CHARACTERS = 160;
const PREVIEW_PROPERTIES = 4;

/** @param {number | null | undefined} ms @returns {string} */
export const age = (ms) => (ms == null ? "–" : duration(ms / 1000));

/** @param {number} ms @returns {string} in the largest unit that needs no rounding */
export function exactDuration(ms) {
  const [unit, size] = Object.entries(UNITS_MS).find(([, unitMs]) => ms % unitMs === 0) ?? ["ms", 1];
  return `${count(ms / size)} ${unit}`;
}

/** @param {string} written such as `90s`, `15m`, `2h` or `7d` @returns {number | undefined} milliseconds */
export function parseDuration(written) {
  if (!written.trim()) return undefined;
  const [, number, unit] = /^(\d{1,9}(?:\.\d+)?) *(d|h|min|m|s|ms)$/.exec(written.trim()) ?? [];
  if (!unit) throw new Error("write the age as a number and a unit, such as 90s, 15m, 2h or 7d");
  return Math.round(Number(number) * UNITS_MS[unit]);
}

/** @param {number | bigint} ms since 1970 @returns {string} in the browser's time zone */
export const dateTime = (ms) => new Date(Number(ms)).toLocaleString("sv-SE");

/** @param {number} dueMs since 1970 @returns {string} */
export function dueIn(dueMs) {
  const left = dueMs - Date.now();
  const [unit, size] = Object.entries(UNITS_MS).find(([, unitMs]) => left >= 2 * unitMs) ?? ["ms", 1];
  return unit === "ms" ? "due now" : `in ${count(Math.round(left / size))} ${unit}`;
}

/** A name in a table, which a long body beside it must not break up. @param {string} name @returns {Content} */
export const shortName = (name) => h("span.line", { title: name.length > NAME_CHARACTERS && name }, text(name, NAME_CHARACTERS));

/** @param {string} topic of a message @returns {string} the topic or the queue that it was sent to */
export const destination = (topic) => (topic.startsWith(QUEUE_PREFIX) ? `queue ${topic.slice(QUEUE_PREFIX.length)}` : topic);

/** @param {number} number @returns {string} */
export const messageCount = (number) => `${count(number)} ${number === 1 ? "message" : "messages"}`;

/** @param {Property | undefined} value @returns {[type: string, text: string]} */
export function typedText(value) {
  if (value == null) return ["null", ""];
  if (typeof value === "string") return ["text", value];
  if (typeof value !== "object") return [typeof value === "boolean" ? "boolean" : "number", String(value)];
  if ("base64" in value) return ["bytes, in Base64", value.base64];
  return ["number", "int" in value ? value.int : value.float];
}

/** @param {Preview} message @returns {Content} */
export const bodyStart = (message) =>
  message.is_body_withheld ? badge("plain", "not for a viewer") : [message.is_base64 && [badge("plain", "base64"), " "], h("code", {}, text(message.body, PREVIEW_CHARACTERS))];

/** @param {Preview} message @returns {Content} */
export function firstProperties({ properties }) {
  const all = Object.entries(properties);
  const shown = all.slice(0, PREVIEW_PROPERTIES).map(([name, value]) =>
    h("div.mono", {}, shortName(`${name}=${value === null ? "null" : typedText(value)[1]}`)));
  return [shown, all.length > shown.length && h("div.soft", {}, `and ${all.length - shown.length} more`)];
}

/** @param {unknown} error @returns {Content} */
export const refusal = (error) => note("bad", text(error instanceof Error ? error.message : String(error), 2000));

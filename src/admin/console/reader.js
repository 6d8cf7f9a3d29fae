// Shows one message whole: its headers, its properties and its body.

import { ACTIONS } from "./actions.js";
import { member } from "./api.js";
import { closeButton, openDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { getExact } from "./exact.js";
import { save } from "./files.js";
import { dateTime, destination, typedText } from "./format.js";
import { bytes, count, note, table, text } from "./parts.js";

/** @import { Content, Data, Property, Sequence, WholeMessage } from "./types.js" */
/** @import { Action } from "./actions.js" */

/** More would make the page crawl. The saved body is always whole. */
const MAX_CHARACTERS = 500_000;
const MAX_DUMPED_BYTES = 16_384;
const BYTES_PER_LINE = 16;

/** @param {Pick<WholeMessage, "properties">} message @returns {[string, Property][]} */
const propertiesOf = ({ properties = {} }) => (Array.isArray(properties) ? properties : Object.entries(properties));

/** Of two with one name the first counts, as in a selector. @param {Pick<WholeMessage, "properties">} message @param {string} name */
const property = (message, name) => propertiesOf(message).find(([own]) => own === name)?.[1];

/** @param {Pick<WholeMessage, "properties">} message @returns {boolean} */
export const isDeadLetter = (message) => typeof property(message, "DeadLetterQueue") === "string";

/** @param {Data} data @returns {Uint8Array<ArrayBuffer>} */
function bytesOf(data) {
  if (typeof data === "string") return new TextEncoder().encode(data);
  const decoded = atob(data.base64);
  return new Uint8Array(decoded.length).map((_, index) => decoded.charCodeAt(index));
}

/** @param {Uint8Array} data @returns {string} */
function hexDump(data) {
  const lines = [];
  for (let offset = 0; offset < data.length; offset += BYTES_PER_LINE) {
    const line = [...data.subarray(offset, offset + BYTES_PER_LINE)];
    const hex = line.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const ascii = line.map((byte) => (byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : ".")).join("");
    lines.push(`${offset.toString(16).padStart(6, "0")}  ${hex.padEnd(3 * BYTES_PER_LINE)} ${ascii}`);
  }
  return lines.join("\n");
}

/** @param {WholeMessage} message @returns {Content} */
function body(message) {
  const [data, isText] = [bytesOf(message.body), typeof message.body === "string"];
  const shown = typeof message.body === "string" ? message.body : hexDump(data.subarray(0, MAX_DUMPED_BYTES));
  const isCut = isText ? shown.length > MAX_CHARACTERS : data.length > MAX_DUMPED_BYTES;
  const onclick = () => save([data], `message-${message.sequence}.${isText ? "txt" : "bin"}`);
  return [
    h("div.row.spread", {},
      h("h3", {}, `Body: ${bytes(data.length)}${isText ? "" : ", not text"}`),
      h("button", { type: "button", onclick }, "Save the body")),
    isCut && note("plain", "Only its start is shown. Save the body to get all of it."),
    data.length > 0 && h("pre.mono", { tabindex: 0 }, text(shown, MAX_CHARACTERS)),
  ];
}

/** @param {WholeMessage} message @returns {Content} */
function deadLetterNote(message) {
  const [queue, reason, failures, time] = ["Queue", "Reason", "Failures", "Time"].map((name) => property(message, `DeadLetter${name}`));
  return note("warn",
    "A dead letter from ", h("strong", {}, text(typedText(queue)[1])), typeof time === "number" && ` since ${dateTime(time)}`,
    ". Reason: ", text(typedText(reason)[1]), ".", typeof failures === "number" && ` Failed deliveries: ${count(failures)}.`);
}

/** @param {WholeMessage} message @returns {Content} */
function headers(message) {
  /** @type {[string, string | false | undefined][]} */
  const all = [
    ["Sent to", destination(message.topic)],
    ["Published", dateTime(message.time_ms)],
    ["Expires", message.expiry_ms != null && dateTime(message.expiry_ms)],
    ["Delivery", `${message.persistent ? "Persistent" : "Not persistent"}, priority ${message.priority}`],
    ["Delivered before", Boolean(message.redeliveries) && count(message.redeliveries)],
    ["Message id", message.id],
    ["Correlation id", message.correlation_id != null && typedText(message.correlation_id)[1]],
    ["Reply to", message.reply_to],
    ["Content type", message.content_type],
    ["Type", message.type],
    ["Sequence", String(message.sequence)],
  ];
  return h("dl", {}, all.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, text(value, MAX_CHARACTERS))]));
}

/** @param {WholeMessage} message @returns {Content} */
function propertyTable(message) {
  const rows = propertiesOf(message).map(([name, value]) => [name, ...typedText(value)]);
  return rows.length > 0 && table([
    ["Property", ([name]) => text(name, MAX_CHARACTERS)],
    ["Value", ([, , value]) => h("span.mono", {}, text(value, MAX_CHARACTERS))],
    ["Type", ([, type]) => type],
  ], rows, null);
}

/**
 * @param {string} queue
 * @param {Sequence} sequence
 * @returns {Promise<Action | "">} what the operator wants done with the message
 */
export async function read(queue, sequence) {
  /** @type {WholeMessage} */
  const message = await getExact(`${member("queues", queue)}/message`, { sequence });
  const buttons = Object.entries(ACTIONS).map(([value, { verb }]) =>
    (value !== "redrive" || isDeadLetter(message)) &&
      h({ redrive: "button.primary", purge: "button.bad" }[value] ?? "button", { value }, verb));
  const form = h("form", { method: "dialog" },
    h("div.whole", { tabindex: 0, autofocus: "" },
      isDeadLetter(message) && deadLetterNote(message), headers(message), body(message), propertyTable(message)),
    h("div.row", {}, buttons, closeButton()));
  return /** @type {Action | ""} */ (await openDialog("dialog.card.wide", "Message", form));
}

// Who has changed what, and who was refused.

import { get } from "./api.js";
import { h } from "./dom.js";
import { dateTime } from "./format.js";
import { pager } from "./pager.js";
import { badge, card, choice, field, heading, table, text, valuesOf } from "./parts.js";

/** @import { AuditRecord, Content } from "./types.js" */

const PAGE_ROWS = 50;

/** @type {Record<AuditRecord["outcome"], import("./parts.js").Tone>} */
const TONES = { done: "good", failed: "warn", refused: "bad", unknown: "plain" };

/** @type {[string, (record: AuditRecord) => Content][]} */
const COLUMNS = [
  ["Time", ({ time_ms }) => h("time", {}, dateTime(time_ms))],
  ["User", ({ user }) => (user ? text(user, 60) : h("span.soft", {}, "none"))],
  ["From", ({ from, via }) => [text(from, 80), via && h("div.soft", {}, `through ${via}`)]],
  ["Action", ({ action, to, details }) => [h("code", {}, text(action)), to && [" on ", text(to, 130)], details && h("div.soft.mono", {}, text(details, 400))]],
  ["Outcome", ({ outcome, note }) => [badge(TONES[outcome] ?? "plain", outcome), note && h("div.soft", {}, text(note, 400))]],
];

/** @type {import("./parts.js").Page} */
export function audit(_, leaving) {
  const outcomes = { "": "Any", done: "Done", failed: "Failed", refused: "Refused", unknown: "Unknown" };
  const filters = h("div.row", {}, field("Any text", "sought", { type: "search" }), field("User", "user"), choice("Outcome", "outcome", outcomes));
  const search = h("form", { role: "search", onsubmit: (/** @type {Event} */ event) => event.preventDefault() }, filters);
  let isOnFirstPage = true;

  /** @param {string | null} before @returns {Promise<import("./pager.js").Page<AuditRecord>>} */
  async function load(before) {
    const { sought, ...terms } = valuesOf(search);
    /** @type {AuditRecord[]} One more than a page tells whether there is a next. */
    const items = await get("audit", { ...terms, contains: sought, before, limit: PAGE_ROWS + 1 });
    isOnFirstPage = before == null;
    return { items: items.slice(0, PAGE_ROWS), next: items.length > PAGE_ROWS ? String(items[PAGE_ROWS - 1].id) : null };
  }

  const list = pager(load, (items) => table(COLUMNS, items, "No record fits."), leaving);
  search.oninput = list.restart;
  /** The records are drawn anew only when there is a new one, so that text can be selected. @type {number | undefined | null} */
  let newest = null;

  /** @returns {Promise<void>} */
  async function refresh() {
    /** @type {AuditRecord[]} */
    const [latest] = await get("audit", { limit: 1 });
    if (isOnFirstPage && (latest?.id !== newest || latest?.outcome === "unknown")) await list.restart();
    newest = latest?.outcome === "unknown" ? null : latest?.id;
  }

  return { content: [heading("Audit", "Changes and refusals, the newest first"), card(null, search, list.content)], refresh };
}

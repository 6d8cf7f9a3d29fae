// Every router in one table, which can be searched and sorted.

import { get, target } from "./api.js";
import { h, show } from "./dom.js";
import { age } from "./format.js";
import { badge, bytes, card, count, field, heading, table, text, tiles } from "./parts.js";
import { addressOf } from "./switcher.js";

/** @import { Content, FleetRouter } from "./types.js" */

const MAX_ROWS = 250;
const DAY_MS = 86_400_000;
const RENEWAL_DAYS = 30;

/** @param {FleetRouter} router @returns {number} */
const warningCount = ({ summary, problem }) => (summary?.warning_count ?? 0) + (problem ? 1 : 0);

/** @param {FleetRouter} router @param {string} [page] @param {Record<string, string>} [terms] @returns {string} */
const consoleOf = ({ name, route, is_reachable }, page, terms) => addressOf(route.length || !is_reachable ? name : null, page, terms);

/** @param {FleetRouter} router @returns {Content} */
function backlog(router) {
  const { depth, deepest_queue: name } = router.summary ?? {};
  if (!name) return count(depth);
  // The lanes to one router share a name, so the link for them is to the list.
  const href = name.startsWith("rt$") ? consoleOf(router, "queues", { contains: name }) : consoleOf(router, "queue", { name });
  return h("a", { href, title: `The deepest queue is ${name}` }, count(depth));
}

/** @param {FleetRouter} router @returns {Content} */
function certificate({ summary }) {
  if (summary?.certificate_expiry_ms == null) return "–";
  const days = Math.floor((summary.certificate_expiry_ms - Date.now()) / DAY_MS);
  return days < 0 ? badge("bad", "expired") : days < RENEWAL_DAYS ? badge("warn", `${days} d`) : `${count(days)} d`;
}

/** @param {FleetRouter} router @returns {Content} */
function warnings(router) {
  const first = router.problem ?? router.summary?.warnings[0];
  return first && [badge("warn", String(warningCount(router))), " ", text(first, 140)];
}

/**
 * A column's `rank` is lowest for the rows that it puts first.
 * @type {{label: string, cell: (router: FleetRouter) => Content, rank: (router: FleetRouter) => number | string, isNumber?: boolean}[]}
 */
const COLUMNS = [
  { label: "Router", cell: (own) => h("a.line", { href: consoleOf(own) }, own.name), rank: (own) => own.name },
  {
    label: "State",
    cell: (own) => h("span.line", {}, own.is_reachable ? badge("good", "up") : badge("bad", "unreachable"), " ", age(own.since_ms && Date.now() - own.since_ms)),
    rank: (own) => (own.is_reachable ? (warningCount(own) ? 1 : 2) : 0),
  },
  { label: "Version", cell: ({ summary }) => text(summary?.version ?? "–", 20), rank: ({ summary }) => summary?.version ?? "" },
  { label: "Backlog", cell: backlog, rank: ({ summary }) => -(summary?.depth ?? 0), isNumber: true },
  { label: "Oldest", cell: ({ summary }) => age(summary?.oldest_message_age_ms), rank: ({ summary }) => -(summary?.oldest_message_age_ms ?? 0), isNumber: true },
  { label: "Waiting here", cell: (own) => count(own.waiting_here), rank: (own) => -own.waiting_here, isNumber: true },
  { label: "Stored", cell: ({ summary }) => (summary ? bytes(summary.stored_bytes) : "–"), rank: ({ summary }) => -(summary?.stored_bytes ?? 0), isNumber: true },
  { label: "Disk free", cell: ({ summary }) => (summary ? bytes(summary.spare_disk_bytes) : "–"), rank: ({ summary }) => summary?.spare_disk_bytes ?? Infinity, isNumber: true },
  { label: "Certificate", cell: certificate, rank: ({ summary }) => summary?.certificate_expiry_ms ?? Infinity, isNumber: true },
  { label: "Warnings", cell: warnings, rank: (own) => -warningCount(own) },
];
const [BY_NAME, BY_STATE, , BY_BACKLOG] = COLUMNS;
const collator = new Intl.Collator("en", { numeric: true });

/** @param {(typeof COLUMNS)[number]} column @param {FleetRouter} a @param {FleetRouter} b @returns {number} */
function compare({ rank }, a, b) {
  const [first, second] = [rank(a), rank(b)];
  return typeof first === "string" ? collator.compare(first, String(second)) : Number(first > Number(second)) - Number(first < Number(second));
}

/** @type {import("./parts.js").Page} */
export function fleet() {
  if (target) {
    location.replace(addressOf(null, "fleet"));
    return { content: null };
  }
  const [totals, rows, filter] = [h("div"), h("div"), field("Name, hub, version or warning", "sought", { type: "search" })];
  /** @type {FleetRouter[]} */
  let routers = [];
  let [order, direction] = [BY_STATE, 1];

  /** @param {(typeof COLUMNS)[number]} column @returns {Content} */
  function sortButton(column) {
    const onclick = () => {
      [order, direction] = [column, column === order ? -direction : 1];
      draw();
    };
    return h("button.sort", { onclick }, column.label, column === order && h("span", { "aria-hidden": "true" }, direction > 0 ? " ▾" : " ▴"));
  }

  /** @returns {void} */
  function draw() {
    const sought = filter.querySelector("input").value.trim().toLowerCase();
    const found = routers.filter(({ name, route, summary, problem }) =>
      [name, ...route, summary?.version, problem, ...(summary?.warnings ?? [])].some((own) => own?.toLowerCase().includes(sought)));
    found.sort((a, b) => direction * compare(order, a, b) || compare(BY_BACKLOG, a, b) || compare(BY_NAME, a, b));
    /** @type {any[]} */
    const columns = COLUMNS.map((column) => [sortButton(column), column.cell, column.isNumber]);
    show(rows, table(columns, found.slice(0, MAX_ROWS), "No router fits that search.", found.length));
  }

  /** @returns {Promise<void>} */
  async function refresh() {
    routers = await get("fleet");
    const reporting = routers.filter((own) => own.summary);
    show(totals, tiles([
      ["Routers", count(routers.length), `${count(reporting.length)} have reported`],
      ["Unreachable", count(routers.filter((own) => !own.is_reachable).length), "from here"],
      ["With warnings", count(routers.filter(warningCount).length), "or with no report"],
      ["Backlog", count(reporting.reduce((sum, own) => sum + (own.summary?.depth ?? 0), 0)), "messages in all"],
    ]));
    draw();
  }

  filter.oninput = draw;
  const title = heading("Fleet", "Each router reports over the links every 10 seconds. One that is unreachable shows its last report.");
  return { content: [title, totals, card(null, h("div.row", { role: "search" }, filter), rows)], refresh };
}

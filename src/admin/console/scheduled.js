// The messages that wait for their delivery time: listing them and cancelling them.

import { post } from "./api.js";
import { confirmAfterDryRun } from "./dialogs.js";
import { h, show } from "./dom.js";
import { getExact } from "./exact.js";
import { bodyStart, dateTime, dueIn, firstProperties, messageCount, refusal, shortName } from "./format.js";
import { pager } from "./pager.js";
import { bytes, card, count, field, heading, note, refreshNow, table, text, valuesOf } from "./parts.js";
import { progressBar } from "./progress.js";

/** @import { Content, Scheduled, Status } from "./types.js" */
/** @typedef {{queue?: string, topic?: string, selector?: string, due_from_ms?: number, due_before_ms?: number, id?: string}} Filter */

const PAGE_ROWS = 20;

/** @param {HTMLFormElement} form @returns {Filter} */
function filterOf(form) {
  const { queue, topic, selector, earliest, latest } = valuesOf(form);
  return {
    queue: queue || undefined,
    topic: topic || undefined,
    selector: selector.trim() || undefined,
    due_from_ms: earliest ? Date.parse(earliest) : undefined,
    due_before_ms: latest ? Date.parse(latest) : undefined,
  };
}

/** @param {Filter} filter @returns {boolean} */
const takesAll = (filter) => Object.values(filter).every((value) => value == null);

/** @param {Filter} filter @returns {Content} */
function describe(filter) {
  const { id, queue, topic, selector, due_from_ms, due_before_ms } = filter;
  if (id) return "this scheduled message";
  if (takesAll(filter)) return h("strong", {}, "every scheduled message on this router");
  return [
    "the scheduled messages",
    queue && [" for the queue ", h("strong", {}, text(queue))],
    topic && [" on or below the topic ", h("strong", {}, text(topic))],
    selector && [" where ", h("code", {}, text(selector, 500))],
    due_from_ms != null && `, due from ${dateTime(due_from_ms)}`,
    due_before_ms != null && `, due before ${dateTime(due_before_ms)}`,
  ];
}

/**
 * One request looks at a bounded number of messages, so filling a page can take several.
 * @param {Filter} filter
 * @param {string | null} from
 * @param {AbortSignal} stale
 * @returns {Promise<import("./pager.js").Page<Scheduled>>}
 */
async function load(filter, from, stale) {
  /** @type {Scheduled[]} */
  const items = [];
  let next = from;
  do {
    /** @type {{messages: Scheduled[], next: string | null}} */
    const answer = await getExact("scheduled", { ...filter, from: next, limit: PAGE_ROWS - items.length });
    items.push(...answer.messages);
    next = answer.next;
  } while (next != null && items.length < PAGE_ROWS && !stale.aborted);
  return { items, next };
}

/**
 * @param {Filter & {dry_run: boolean}} request
 * @param {(cancelled: number) => void} onStep
 * @param {AbortSignal} stopped
 * @returns {Promise<{cancelled: number, isComplete: boolean}>}
 */
async function cancelInSteps({ dry_run, ...filter }, onStep, stopped) {
  let cancelled = 0;
  /** @type {string | undefined} */
  let from;
  do {
    /** @type {{cancelled: number, next: string | null}} */
    const step = await post("scheduled/cancel", { ...filter, all: takesAll(filter), dry_run, from });
    [cancelled, from] = [cancelled + step.cancelled, step.next ?? undefined];
    onStep(cancelled);
  } while (from != null && !stopped.aborted);
  return { cancelled, isComplete: from == null };
}

/**
 * @param {Filter} filter
 * @param {HTMLElement} outcome
 * @param {AbortSignal} leaving the page asks for each step, so leaving it stops the work
 * @returns {Promise<void>}
 */
async function cancel(filter, outcome, leaving) {
  /** @type {import("./dialogs.js").DryRun} */
  const dryRun = async (_, report, stale) => {
    /** @param {number} soFar */
    const onStep = (soFar) => report(note("plain", `Dry run: ${messageCount(soFar)} so far…`), soFar > 0);
    const { cancelled } = await cancelInSteps({ ...filter, dry_run: true }, onStep, stale);
    report(note("plain", `Dry run: ${messageCount(cancelled)} would be cancelled.`), cancelled > 0);
  };
  const explanation = ["Cancel ", describe(filter), ". A cancelled message is discarded, and never delivered."];
  if (!(await confirmAfterDryRun({ verb: "Cancel delivery", explanation, discards: true, dryRun }))) return;
  const stop = new AbortController();
  /** @param {number} soFar */
  const onStep = (soFar) => show(outcome, progressBar("Cancelling", soFar, null, () => stop.abort()));
  show(outcome);
  const { cancelled, isComplete } = await cancelInSteps({ ...filter, dry_run: false }, onStep, AbortSignal.any([stop.signal, leaving]));
  show(outcome, note(isComplete ? "good" : "warn", !isComplete && "Stopped. ", `Messages cancelled: ${count(cancelled)}.`));
}

/** @type {import("./parts.js").Page} */
export function scheduled(terms, leaving) {
  const [title, outcome] = [h("div"), h("div.outcomes", { role: "status" })];

  /** @param {() => Filter} filter @returns {() => Promise<void>} */
  const canceller = (filter) => async () => {
    await cancel(filter(), outcome, leaving).catch((error) => show(outcome, refusal(error)));
    await list.reload();
    refreshNow();
  };

  /** @type {[string, (row: Scheduled) => Content, boolean?][]} */
  const columns = [
    ["Due", ({ due_ms }) => [h("time", {}, dateTime(due_ms)), h("div.soft", {}, dueIn(due_ms))]],
    ["For", ({ queue, message }) => shortName(queue == null ? `topic ${message.topic}` : `queue ${queue}`)],
    ["Body", ({ message }) => bodyStart(message)],
    ["Properties", ({ message }) => firstProperties(message)],
    ["Publisher", ({ client_id }) => shortName(client_id)],
    ["Size", ({ message }) => bytes(message.body_bytes), true],
    ["", ({ id }) => h("button.small.bad", { onclick: canceller(() => ({ id })) }, "Cancel"), true],
  ];
  const list = pager(
    (from, stale) => load(filterOf(filters), from, stale),
    (items) => table(columns, items, "No such message is scheduled."),
    leaving);

  /** @param {SubmitEvent} event @returns {void} */
  const onsubmit = (event) => {
    event.preventDefault();
    list.restart();
  };
  /** @type {HTMLFormElement} */
  const filters = h("form", { role: "search", onsubmit },
    h("div.row", {},
      field("Queue", "queue", { value: terms.get("queue") }),
      field("Topic", "topic", { placeholder: "orders.eu" }),
      field("Selector", "selector", { placeholder: "region = 'eu'" })),
    h("div.row", {},
      field("Due from", "earliest", { type: "datetime-local" }),
      field("Due before", "latest", { type: "datetime-local" }),
      h("button.primary", {}, "List"),
      h("button.bad", { type: "button", onclick: () => filters.reportValidity() && canceller(() => filterOf(filters))() }, "Cancel all that match")));

  /** @param {Status} status @returns {void} */
  const refresh = (status) =>
    show(title, heading("Scheduled", `${messageCount(status.scheduled)} on this router (${bytes(status.scheduled_bytes)})`));

  list.restart();
  return { content: [title, card(null, filters, outcome, list.content)], refresh };
}

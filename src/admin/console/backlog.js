// The messages that wait in a queue: filtering them, paging through them, and choosing some to act on.

import { act, ACTIONS } from "./actions.js";
import { member } from "./api.js";
import { h, show } from "./dom.js";
import { getExact } from "./exact.js";
import { importMessages } from "./files.js";
import {
  bodyStart, dateTime, destination, firstProperties, messageCount, parseDuration, refusal, shortName, typedText,
} from "./format.js";
import { pager } from "./pager.js";
import { bytes, card, choice, field, refreshNow, table, text, valuesOf } from "./parts.js";
import { progress } from "./progress.js";
import { isDeadLetter, read } from "./reader.js";

/** @import { Content, Preview, Queue, Selection, Sequence } from "./types.js" */
/** @import { Action } from "./actions.js" */
/** @typedef {[heading: string, cell: (message: Preview) => Content, isNumber?: boolean]} Column */

/** @type {Column[]} */
const DEAD_LETTER_COLUMNS = [
  ["From", ({ properties }) => shortName(typedText(properties.DeadLetterQueue)[1])],
  ["Reason", ({ properties }) => shortName(typedText(properties.DeadLetterReason)[1])],
  ["Failures", ({ properties }) => text(typedText(properties.DeadLetterFailures)[1], 10), true],
];

/** @type {Column[]} */
const PLAIN_COLUMNS = [["Sent to", (message) => shortName(destination(message.topic))], ["Properties", firstProperties]];

/** @param {string | null} root of a lane @returns {Content} */
const filterFields = (root) => [
  field("Selector", "selector", { placeholder: "region = 'eu'" }),
  field("Older than", "older", { placeholder: "15m, 2h or 7d" }),
  root != null && choice("Lanes", "lanes", { one: "Only this root topic", all: "All to this router" }),
  choice("Page size", "size", { 20: "20", 100: "100", 500: "500" }),
];

/**
 * @param {string} name
 * @param {string | null} root for a lane, its root topic
 * @param {AbortSignal} leaving
 * @returns {{element: HTMLElement, refresh: (queue: Queue | undefined) => Promise<void>}}
 */
export function backlog(name, root, leaving) {
  /** @type {Set<Sequence>} Only messages of the present page are ever chosen. */
  const chosen = new Set();
  /** @type {Preview[]} */
  let listed = [];
  let isOpen = false;

  /** @param {SubmitEvent} event @returns {void} */
  const onsubmit = (event) => {
    event.preventDefault();
    list.restart();
  };
  /** @type {HTMLFormElement} */
  const filters = h("form", { role: "search", onsubmit }, h("div.row", {}, filterFields(root), h("button.primary", {}, "Browse")));

  /** What is typed counts at once, so no action is wider than the fields say. @returns {Selection} */
  function filter() {
    const { selector, older, lanes } = valuesOf(filters);
    return {
      selector: selector.trim() || undefined,
      older_than_ms: parseDuration(older),
      root: lanes === "one" ? (root ?? undefined) : undefined,
    };
  }

  /** @param {string | null} after @returns {Promise<import("./pager.js").Page<Preview>>} */
  async function load(after) {
    const size = Number(valuesOf(filters).size);
    /** @type {Preview[]} One more than is shown, to know whether there is a next page. */
    const found = await getExact(`${member("queues", name)}/messages`, { ...filter(), after, limit: size + 1 });
    return { items: found.slice(0, size), next: found.length > size ? found[size - 1].cursor : null };
  }

  /** @param {() => Promise<void>} work @returns {() => Promise<void>} a handler that shows any refusal */
  const handler = (work) => () => work().catch((error) => operations.say(refusal(error)));

  /** @param {Sequence[]} sequences @param {boolean} isChosen @returns {void} */
  function choose(sequences, isChosen) {
    sequences.forEach((sequence) => (isChosen ? chosen.add(sequence) : chosen.delete(sequence)));
    element.querySelectorAll("tbody input").forEach((box, index) => {
      /** @type {HTMLInputElement} */ (box).checked = chosen.has(listed[index]?.sequence);
    });
    wholePage.checked = chosen.size > 0 && chosen.size === listed.length;
    wholePage.indeterminate = chosen.size > 0 && !wholePage.checked;
    show(scope, chosen.size ? `${messageCount(chosen.size)} chosen` : "Choose this page. With none chosen, an action takes all that match.");
  }

  /** @param {string} label @param {() => Sequence[]} sequences @returns {HTMLInputElement} */
  function checkbox(label, sequences) {
    /** @type {HTMLInputElement} */
    const box = h("input", { type: "checkbox", "aria-label": label, onchange: () => choose(sequences(), box.checked) });
    return box;
  }

  /** @param {Preview} message @returns {Content} */
  const readButton = ({ sequence }) =>
    h("button.small", {
      onclick: handler(async () => {
        const action = await read(name, sequence);
        if (action) await act(action, name, { sequences: [sequence] }, operations);
      }),
    }, "Read");

  /** @param {Preview[]} messages @returns {Content} */
  function draw(messages) {
    choose([...chosen], false);
    listed = messages;
    const hasDeadLetters = messages.some(isDeadLetter);
    buttons.redrive.hidden = !hasDeadLetters;
    /** @type {Column[]} */
    const columns = [
      ["", ({ sequence }) => checkbox("Choose this message", () => [sequence])],
      ["Published", (message) => h("time", {}, dateTime(message.time_ms))],
      ["Body", bodyStart],
      ...(hasDeadLetters ? DEAD_LETTER_COLUMNS : PLAIN_COLUMNS),
      ["Size", (message) => bytes(message.body_bytes), true],
      ["", readButton, true],
    ];
    return table(columns, messages, "There is no waiting message to show.");
  }

  /** @param {Action} action @returns {HTMLButtonElement} */
  function actionButton(action) {
    const onclick = handler(async () => act(action, name, chosen.size ? { sequences: [...chosen] } : filter(), operations));
    return h(action === "purge" ? "button.bad" : "button", { onclick }, ACTIONS[action].verb);
  }

  const list = pager(load, draw, leaving);
  const operations = progress(name, () => list.reload().then(refreshNow), leaving);
  const actions = /** @type {Action[]} */ (Object.keys(ACTIONS));
  const buttons = Object.fromEntries(actions.map((action) => [action, actionButton(action)]));
  const importButton = h("button", { onclick: handler(() => importMessages(name, operations)) }, "Import");
  const wholePage = checkbox("Choose the whole page", () => listed.map((message) => message.sequence));
  const scope = h("span");
  const toolbar = h("div.row.spread", {},
    h("label.inline", {}, wholePage, scope),
    h("div.row", {}, Object.values(buttons), importButton));
  /** @type {HTMLElement} */
  const element = card("Messages", filters, toolbar, operations.content, list.content);
  element.hidden = buttons.redrive.hidden = true;

  /** The list is read only when asked, so that rows do not move under the pointer. @param {Queue | undefined} queue */
  async function refresh(queue) {
    element.hidden = !queue;
    if (!queue) return;
    if (!isOpen) list.restart();
    isOpen = true;
    await operations.adopt();
  }

  return { element, refresh };
}

// How a queue delivers: its attributes, and pausing and resuming it.

import { call, member } from "./api.js";
import { h, show } from "./dom.js";
import { exactDuration, refusal } from "./format.js";
import { badge, card, confirmed, count, note, refreshNow, text } from "./parts.js";

/** @import { Content, Queue } from "./types.js" */

/** The kinds of queue that delivery attributes are for. */
const CONFIGURABLE = ["queue", "durable", "non-durable", "shared"];

/** @param {number | undefined} ms @returns {string} */
const orNone = (ms) => (ms ? exactDuration(ms) : "none");

/** @param {Queue} queue @returns {Content} the attributes in force, under their names in the configuration file */
export function attributes(queue) {
  const all = Object.entries({
    "consumer-mode": queue.consumer_mode ?? "shared",
    "ack-timeout": orNone(queue.ack_timeout_ms),
    "redelivery-delay": orNone(queue.redelivery_delay_ms),
    "redelivery-multiplier": String(queue.redelivery_multiplier ?? 1),
    "max-redelivery-delay": orNone(queue.max_redelivery_delay_ms),
    "max-deliveries": queue.max_deliveries ? count(queue.max_deliveries) : "no limit",
    "dead-letter-queue": queue.dead_letter_queue ?? "routerdlq",
    "dead-letter-expired": String(queue.dead_letter_expired ?? false),
    "persistence-mode": queue.persistence_mode ?? "as_message",
    "duplicate-window": orNone(queue.duplicate_window_ms),
  });
  return CONFIGURABLE.includes(queue.kind) &&
    card("Attributes", h("dl", {}, all.map(([name, value]) => [h("dt", {}, name), h("dd", {}, text(value))])));
}

/** @param {Queue} queue @returns {Content} */
export const stateBadges = (queue) => [
  queue.paused && [" ", badge("warn", "paused")],
  queue.delayed > 0 && [" ", badge("plain", `${count(queue.delayed)} delayed`)],
];

/**
 * @param {string} name
 * @returns {{button: HTMLButtonElement, notice: HTMLElement, refresh: (queue: Queue | undefined) => void}}
 */
export function pausing(name) {
  let [isPaused, isLane] = [false, false];
  const [state, outcome] = [h("div"), h("div")];

  /** @returns {Promise<void>} */
  async function toggle() {
    const route = isPaused ? "resume" : "pause";
    const question = ["Stop delivering from ", isLane && "all the lanes ", text(name), "? Messages still enter, and wait until you resume."];
    if (route === "pause" && !(await confirmed("Pause delivery", question))) return;
    await call("POST", `${member("queues", name)}/${route}`);
    show(outcome);
    refreshNow();
  }

  /** @type {HTMLButtonElement} */
  const button = h("button", { hidden: "", onclick: () => toggle().catch((error) => show(outcome, refusal(error))) });

  /** @param {Queue | undefined} queue @returns {void} */
  function refresh(queue) {
    [isPaused, isLane] = [Boolean(queue?.paused), queue?.kind === "lane"];
    button.hidden = !queue;
    show(button, isPaused ? "Resume delivery" : "Pause delivery");
    show(state, isPaused && note("warn", "Delivery is paused. Messages still enter, and wait."));
  }

  return { button, notice: h("div.notes.outcomes", { "aria-live": "polite" }, state, outcome), refresh };
}

// Every queue, durable and lane.

import { part } from "./api.js";
import { stateBadges } from "./delivery.js";
import { age } from "./format.js";
import { badge, choice, count, field, heading, link, pagedList, table, text } from "./parts.js";
import { Rates } from "./plot.js";

const KINDS = {
  "": "All kinds",
  durable: "Durables",
  queue: "Named queues",
  session: "MQTT sessions",
  "clean-session": "Clean MQTT sessions",
  shared: "Shared subscriptions",
  "non-durable": "Non-durables",
  temporary: "Temporary queues",
  lane: "Lanes to other routers",
  "dead-letters": "Dead letters",
};

/** The lanes to one router share a name. @param {any} queue @returns {string | null} */
export const laneOf = (queue) => (queue.kind === "lane" ? queue.topic : null);

/** @param {any} queue @returns {import("./dom.js").Content} */
export const queueLink = (queue) => link("queue", { name: queue.name, root: laneOf(queue) }, text(queue.name));

/** @type {import("./parts.js").Page} */
export function queues(terms) {
  const [rates, key] = [new Rates(), (/** @type {any} */ own) => JSON.stringify([own.name, laneOf(own)])];
  const filters = [
    field("Name or topic", "sought", { type: "search", value: terms.get("contains") }),
    choice("Kind", "kind", KINDS),
    choice("Order", "deepest_first", { true: "Deepest first", false: "By name" }),
  ];
  const list = pagedList(filters, (search) => part("queues", search), (items, isFiltered) => {
    rates.update(items.map((own) => [key(own), own.enqueued]));
    return table([
      ["Queue", (own) => [queueLink(own), stateBadges(own)]],
      ["Kind", (own) => badge("plain", own.kind)],
      ["Topic", (own) => text(own.topic, 100)],
      ["Consumers", (own) => own.consumers, true],
      ["Depth", (own) => count(own.depth), true],
      ["Oldest", (own) => age(own.oldest_message_age_ms), true],
      ["In a second", (own) => count(rates.of(key(own))), true],
      ["Dropped", (own) => count(Object.values(own.drops).reduce((sum, drops) => sum + drops, 0)), true],
    ], items, isFiltered ? "No queue fits that search." : "There are no queues yet. Each subscription gets one.");
  });
  return { ...list, content: [heading("Queues", "Durables, named queues, sessions and lanes"), list.content] };
}

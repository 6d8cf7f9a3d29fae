// What is wrong, and how busy the router is.

import { deliveryProblems, outage } from "./attention.js";
import { h, show } from "./dom.js";
import { historyPlots } from "./history.js";
import { bytes, card, count, dropTable, duration, heading, link, note, table, text, tiles } from "./parts.js";
import { Series } from "./plot.js";
import { queueLink } from "./queues.js";

/** Drops that somebody has asked for. */
const ROUTINE = ["expired", "offline", "purged", "queue-deleted", "duplicate"];

const MAX_UNREACHABLE = 5;

const [published, dropped] = [new Series(), new Series()];

/** Every page's status goes through here, so that the rates are known when the page opens. @param {any} status @returns {void} */
export function remember(status) {
  published.add(status.published);
  dropped.add(Object.entries(status.drops).reduce((sum, [reason, own]) => sum + (ROUTINE.includes(reason) ? 0 : own), 0));
}

/** @param {any} status @returns {import("./dom.js").Content[]} */
function problems(status) {
  /** @type {Record<string, any[]>} */
  const { connectors, routers, warnings, held_back, queues } = status;
  const toNetwork = () => link("network", {}, "See the network");
  const unreachable = routers.filter((own) => !own.route);
  const more = unreachable.splice(MAX_UNREACHABLE).length;
  return [
    ...unreachable.map((own) =>
      note("bad", `The router ${own.name} is unreachable${outage(own)}. Messages that wait for it: ${count(own.depth)}. `, toNetwork())),
    ...(more ? [note("bad", `More routers are unreachable: ${count(more)}. `, toNetwork())] : []),
    ...connectors.filter((own) => own.problem).map((own) =>
      note("bad", "The connector ", text(own.name), ` to ${own.address} has no link: `, text(own.problem), ". ", toNetwork())),
    ...warnings.map((own) => note("warn", text(own[0].toUpperCase() + own.slice(1), 500), ".")),
    ...held_back.map((own) =>
      note("warn", "Publishers on ", text(own.root), " are waiting for ",
        own.router ? `the router ${own.router}, whose console says more` : link("queue", { name: own.queue }, text(own.queue)), ".")),
    ...deliveryProblems(status),
    ...queues.filter((own) => own.max_messages && own.depth >= 0.9 * own.max_messages).map((own) =>
      note("warn", queueLink(own), ` has ${count(own.depth)} messages, and its limit is ${count(own.max_messages)}.`)),
    ...(dropped.rates().some(([, rate]) => rate) ? [note("warn", "Messages have just been dropped. The reasons are below.")] : []),
  ];
}

/** @type {import("./parts.js").Page} */
export function overview(_, leaving) {
  const [body, plots, tables] = [h("div.stack"), historyPlots(leaving), h("div.stack")];
  const refresh = async (/** @type {any} */ status) => {
    const found = problems(status);
    show(body,
      heading("Overview", `Up ${duration(status.uptime_seconds)}`),
      h("div.notes", {}, found.length ? found : note("good", "Nothing needs attention.")),
      tiles([
        ["Published a second", count(published.rate()), `${count(status.published)} in all`],
        ["Queued", count(status.totals.depth), `in ${count(status.totals.queues)} queues`],
        ["Clients", count(status.totals.clients), "connected"],
        ["In memory", bytes(status.memory_bytes), `of ${bytes(status.memory_budget_bytes)}`],
        ["On disk", bytes(status.stored_bytes), "before compression"],
      ]));
    show(tables,
      h("div.columns", {},
        card("Deepest queues", table(
          [["Queue", queueLink], ["Consumers", (own) => own.consumers, true], ["Depth", (own) => count(own.depth), true]],
          status.queues.filter((/** @type {any} */ own) => own.depth).sort((a, b) => b.depth - a.depth), "Every queue is empty.")),
        card("Dropped", dropTable(status.drops),
          status.unmatched > 0 && h("p.soft", {}, `Published with nobody subscribed: ${count(status.unmatched)}.`))));
    await plots.refresh();
  };
  return { content: [body, plots.content, tables], refresh };
}

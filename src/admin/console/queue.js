// One queue: its plots, its messages, and purging and deleting it.

import { call, get, member } from "./api.js";
import { backlog } from "./backlog.js";
import { chart, drawPoints } from "./chart.js";
import { attributes, pausing } from "./delivery.js";
import { h, show } from "./dom.js";
import { age } from "./format.js";
import {
  bytes, card, confirmed, count, dropTable, heading, link, note, refreshNow, text, tiles,
} from "./parts.js";
import { Series } from "./plot.js";
import { laneOf } from "./queues.js";

/** @type {Record<string, string>} The route that deletes each kind that can be deleted. */
const COLLECTIONS = { durable: "durables", session: "durables", queue: "queues" };

/** @type {import("./parts.js").Page} */
export function queue(terms, leaving) {
  const [name, root] = [terms.get("name") ?? "", terms.get("root")];
  const [depth, entered, left] = [new Series(), new Series(), new Series()];
  const [title, body, outcome] = [h("div"), h("div.stack"), h("div", { "aria-live": "polite" })];
  const [depthPlot, ratePlot, settings] = [chart(["Depth"], leaving), chart(["In", "Out"], leaving), h("div.columns")];
  const plots = h("div.columns", {}, card("Depth", depthPlot.element), card("Messages a second", ratePlot.element));
  const [details, messages, pause] = [h("div.stack", { hidden: "" }, plots, settings), backlog(name, root, leaving), pausing(name)];
  /** @type {any} */
  let own;

  /** @param {string} verb @param {() => any} question @param {() => Promise<string>} act @returns {any} */
  const action = (verb, question, act) => {
    const onclick = async () => {
      if (!(await confirmed(verb, question()))) return;
      show(outcome, await act().then((done) => note("good", done), (error) => note("bad", text(error.message, 2000))));
      refreshNow();
    };
    return h("button.bad", { hidden: "", onclick }, verb);
  };
  const remove = action("Delete",
    () => ["Delete ", text(name), ` with all its messages? Its depth is ${count(own.depth)}.`],
    async () => (await call("DELETE", member(COLLECTIONS[own.kind], name))) && "Deleted.");

  const refresh = async () => {
    own = name && (await get("queues", { name })).find((/** @type {any} */ found) => laneOf(found) === root);
    pause.refresh(own);
    await messages.refresh(own);
    details.hidden = !own;
    remove.hidden = !own || !COLLECTIONS[own.kind];
    const facts = own && [
      own.kind,
      own.topic && [" on ", text(own.topic)],
      own.selector && [" where ", text(own.selector)],
      own.user && [", of the user ", text(own.user)],
    ];
    show(title, heading([link("queues", {}, "Queues"), " / ", text(name)], facts));
    if (!own) return show(body, card(null, h("p.empty", {}, "There is no such queue. It may have been deleted.")));
    depth.add(own.depth);
    entered.add(own.enqueued);
    left.add(own.enqueued - own.depth);
    show(body,
      tiles([
        ["Depth", count(own.depth), own.max_messages ? `of at most ${count(own.max_messages)}` : "no limit"],
        ["Waiting", count(own.waiting), bytes(own.waiting_bytes)],
        ["Unacknowledged", count(own.unacknowledged), "with consumers"],
        ["Consumers", count(own.consumers), "connected"],
        ["Oldest", age(own.oldest_message_age_ms), "since it was published"],
        ["Delayed", count(own.delayed), "after a failure"],
      ]));
    drawPoints(depthPlot, depth.points);
    drawPoints(ratePlot, entered.rates(), left.rates());
    show(settings, attributes(own), card("Dropped", dropTable(own.drops)));
  };
  const top = h("div.row.spread", {}, title, h("div.row", {}, pause.button, remove));
  return { content: [top, outcome, pause.notice, body, messages.element, details], refresh };
}

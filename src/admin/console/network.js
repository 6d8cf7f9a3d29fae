// Other routers, links, and this router's instances.

import { outage } from "./attention.js";
import { h, show } from "./dom.js";
import { map } from "./map.js";
import { badge, bytes, card, count, heading, table, text } from "./parts.js";
import { Rates } from "./plot.js";

const MAX_ROWS = 50;

/** What each other router acknowledges. */
export const laneRates = new Rates();

/** @param {any} router @returns {import("./dom.js").Content} */
function interest(router) {
  const statics = router.static_subscriptions.map((/** @type {any} */ own) => `${own.root} (static)`);
  const more = router.subscription_count - router.subscriptions.length;
  const topics = router.subscriptions.map((/** @type {any} */ own) => own.topic);
  return [text([...statics, ...topics].join(", ") || "nothing", 120), more > 0 && ` and ${count(more)} more`];
}

/** @param {any} group @returns {import("./dom.js").Content} */
const instances = (group) =>
  card(`Instances, in term ${group.term}`, table([
    ["Instance", (own) => own.name],
    ["Address", (own) => own.address],
    ["Role", (own) => (own.reachable ? badge(own.state === "leader" ? "good" : "plain", own.state) : badge("bad", "unreachable"))],
    ["Notes", (own) => [own.problem, own.differs_in.length > 0 && ` Its file differs in ${own.differs_in.join(", ")}.`]],
    ["Lag", (own) => (own.lag_bytes == null ? "–" : bytes(own.lag_bytes)), true],
  ], group.instances, ""));

/** @type {import("./parts.js").Page} */
export function network() {
  const [body, picture] = [h("div.stack"), map(laneRates)];
  const legend = h("p.soft", {}, "Green is a link of this router's, grey a link between others, and dashed red one that is down. Each dot is a router.");
  const refresh = (/** @type {any} */ status) => {
    const routers = status.routers.toSorted((a, b) => Boolean(a.route) - Boolean(b.route) || b.depth - a.depth);
    const links = [...status.connectors.filter((/** @type {any} */ own) => own.problem), ...status.links];
    picture.draw(status);
    show(body,
      card("Routers", table([
        ["Router", (own) => own.name],
        ["Route", (own) => (own.route ? [status.router, ...own.route].join(" › ") : [badge("bad", "unreachable"), outage(own)])],
        ["Subscribes to", interest],
        ["A second", (own) => count(own.route && laneRates.of(own.name)), true],
        ["In its lanes", (own) => count(own.depth), true],
      ], routers.slice(0, MAX_ROWS), "No other router is known. A connector in sys$routing links this one to another.", routers.length)),
      card("Links", table([
        ["To", (own) => own.router ?? ["connector ", text(own.name)]],
        ["Address", (own) => own.address],
        ["State", (own) => (own.problem ? [badge("bad", "down"), " ", text(own.problem)] : badge("good", "up"))],
        ["Round trip", (own) => (own.round_trip_ms == null ? "–" : `${count(own.round_trip_ms)} ms`), true],
        ["Sent", (own) => (own.problem ? "–" : bytes(own.sent_bytes)), true],
        ["Received", (own) => (own.problem ? "–" : bytes(own.received_bytes)), true],
      ], links.slice(0, MAX_ROWS), "There are no links.", links.length)),
      status.replication && instances(status.replication));
  };
  return { content: [heading("Network", "As this router sees it"), card(null, picture.content, legend), body], refresh };
}

// What the map shows: a box for each router that matters, with the leaves of a large hub folded into the hub's box.

import { count } from "./parts.js";

/** @import { NetworkStatus, OtherRouter } from "./types.js" */
/** @typedef {{name: string, tone: string, label: string}} Leaf */
/** @typedef {{name: string, tone: string, lines: [tone: string, text: string][], leaves: Leaf[], isFound: boolean, isRouter: boolean}} Box */
/** @typedef {{ends: [string, string], tone: string}} Edge */

/** A hub with more leaves than this folds them. */
const MAX_UNFOLDED = 6;
const MAX_FOUND = 12;
const MAX_NAMED_IN_TROUBLE = 3;
/** A router for which this many messages wait is shown as behind. */
const DEEP_LANES = 1000;

/** @param {string} name @returns {string} */
export const short = (name) => (name.length > 22 ? `${name.slice(0, 21)}…` : name);

/** @param {OtherRouter} router @returns {Leaf} */
function leafOf({ name, route, depth }) {
  if (!route) return { name, tone: "bad", label: "unreachable" };
  return depth >= DEEP_LANES ? { name, tone: "warn", label: `${count(depth)} wait` } : { name, tone: "good", label: "up" };
}

/** @param {Leaf[]} leaves those in trouble first @returns {Box["lines"]} */
function leafLines(leaves) {
  const troubled = leaves.filter(({ tone }) => tone !== "good");
  const named = troubled.length > MAX_NAMED_IN_TROUBLE ? [] : troubled;
  const totals = [["bad", "unreachable"], ["warn", "behind"]].map(([tone, label]) =>
    /** @type {const} */ ([tone, label, troubled.filter((leaf) => leaf.tone === tone && !named.includes(leaf)).length]));
  return /** @type {Box["lines"]} */ ([
    ...(leaves.length ? [["", `${count(leaves.length)} routers behind it`]] : []),
    ...named.map(({ name, tone, label }) => [tone, `${short(name)}: ${label}`]),
    ...totals.filter(([, , number]) => number).map(([tone, label, number]) => [tone, `${count(number)} ${label}`]),
  ]);
}

/**
 * @param {NetworkStatus} status
 * @param {import("./plot.js").Rates} rates
 * @param {string} sought in lower case; the routers that have it in their names are unfolded
 * @returns {{boxes: Box[], edges: Edge[], found: number}}
 */
export function topology(status, rates, sought) {
  const { router: here, routers, connectors } = status;
  const known = new Set(routers.map(({ name }) => name));
  /** An unreachable router stays where it last was. @param {OtherRouter} router @returns {string} */
  const hubOf = ({ route, last_route }) => [(route ?? last_route).at(-2)].find((name) => name && known.has(name)) ?? here;
  const hubs = new Set(routers.map(hubOf));
  const found = routers.filter(({ name }) => sought && name.toLowerCase().includes(sought));
  const unfolded = new Set(found.slice(0, MAX_FOUND));
  /** @type {Map<string, OtherRouter[]>} */
  const leaves = new Map([...hubs].map((hub) => [hub, []]));
  routers.filter(({ name }) => !hubs.has(name)).forEach((router) => leaves.get(hubOf(router))?.push(router));
  const folded = new Set([...leaves.values()].filter((all) => all.length > MAX_UNFOLDED).flat().filter((router) => !unfolded.has(router)));

  /** @param {string} name @param {string} tone @param {Box["lines"]} lines @returns {Box} */
  function box(name, tone, lines) {
    const order = ["bad", "warn", "good"];
    const inside = (leaves.get(name) ?? []).filter((router) => folded.has(router)).map(leafOf);
    inside.sort((a, b) => order.indexOf(a.tone) - order.indexOf(b.tone));
    const isFound = Boolean(sought) && name.toLowerCase().includes(sought);
    return { name, tone, lines: [...lines, ...leafLines(inside)], leaves: inside, isFound, isRouter: name === here || known.has(name) };
  }

  /** @type {Box["lines"]} */
  const roles = (status.replication?.instances ?? []).map(({ name, state, reachable }) =>
    (reachable ? [state === "leader" ? "good" : "", `${short(name)}: ${state}`] : ["bad", `${short(name)}: unreachable`]));
  const shown = routers.filter((router) => !folded.has(router));
  const unlinked = connectors.filter(({ problem }) => problem);
  const boxes = [
    box(here, "own", [["", "this router"], ...roles]),
    ...shown.map((router) => box(router.name, leafOf(router).tone, [
      router.route ? ["", `${count(rates.of(router.name))} a second to it`] : ["bad", "unreachable"],
      ["", `${count(router.depth)} in its lanes`],
    ])),
    ...unlinked.filter(({ name }) => !known.has(name) && name !== here).map(({ name, address }) => box(name, "bad", [["bad", "no link"], ["", short(address)]])),
  ];

  /** @type {Edge[]} Of two edges between the same boxes, the later one is drawn. */
  const edges = [
    ...status.distant_links.map((ends) => ({ ends, tone: "plain" })),
    ...shown.map((router) => /** @type {Edge} */ ({ ends: [hubOf(router), router.name], tone: router.route ? "plain" : "bad" })),
    ...unlinked.map(({ name }) => /** @type {Edge} */ ({ ends: [here, name], tone: "bad" })),
    ...status.links.map(({ router }) => /** @type {Edge} */ ({ ends: [here, router], tone: "good" })),
  ];
  const names = new Set(boxes.map(({ name }) => name));
  const byEnds = new Map(edges.filter(({ ends }) => ends.every((name) => names.has(name))).map((edge) => [JSON.stringify(edge.ends.toSorted()), edge]));
  return { boxes, edges: [...byEnds.keys()].sort().map((key) => /** @type {Edge} */ (byEnds.get(key))), found: found.length };
}

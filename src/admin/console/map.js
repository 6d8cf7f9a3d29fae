// Draws the network as this router knows it. D3 lays the boxes out, and zooms.

import { target } from "./api.js";
import { h, show } from "./dom.js";
import { count, field } from "./parts.js";
import { addressOf } from "./switcher.js";
import { short, topology } from "./topology.js";

/** @import { Box, Edge } from "./topology.js" */
/** @import { Content, NetworkStatus } from "./types.js" */
/** @typedef {{id: string, width: number, height: number, x: number, y: number}} Place */

/** @type {any} */
const { d3 } = globalThis;
const [VIEW_WIDTH, VIEW_HEIGHT, MARGIN] = [1000, 560, 16];
const [BOX_WIDTH, LINE, DOT, PADDING] = [190, 18, 11, 12];
/** The layout is stretched sideways, since the boxes and the view are wider than they are high. */
const STRETCH = 1.7;
const TICKS = 300;

/** @param {Box} box @returns {number} how many of its leaves go in a row */
const columns = ({ leaves }) => Math.max(15, Math.ceil(Math.sqrt(leaves.length * 4)));

/** @param {Box} box @returns {{width: number, height: number}} */
const sizeOf = (box) => ({
  width: Math.max(BOX_WIDTH, columns(box) * DOT + 2 * PADDING),
  height: 38 + LINE * box.lines.length + Math.ceil(box.leaves.length / columns(box)) * DOT,
});

/** The same network always gets the same layout. @param {Box[]} boxes @param {Edge[]} edges @returns {Map<string, Place>} */
function layOut(boxes, edges) {
  const places = /** @type {Place[]} */ (boxes.map((box) => ({ id: box.name, ...sizeOf(box) })));
  const radius = (/** @type {Place} */ { width, height }) => Math.hypot(width / STRETCH, height) / 2 + 3;
  const links = d3.forceLink(edges.map(({ ends }) => ({ source: ends[0], target: ends[1] })))
    .id((/** @type {Place} */ place) => place.id)
    .distance((/** @type {{source: Place, target: Place}} */ link) => radius(link.source) + radius(link.target) + 20);
  d3.forceSimulation(places).stop()
    .force("links", links)
    .force("apart", d3.forceManyBody().strength(-400))
    .force("collide", d3.forceCollide(radius).iterations(4))
    .tick(TICKS);
  return new Map(places.map((place) => [place.id, { ...place, x: place.x * STRETCH }]));
}

/** @param {Place[]} places @returns {unknown} the zoom at which they all show */
function fitting(places) {
  const [left, right] = d3.extent(places.flatMap(({ x, width }) => [x - width / 2, x + width / 2]));
  const [top, bottom] = d3.extent(places.flatMap(({ y, height }) => [y - height / 2, y + height / 2]));
  const scale = Math.min(1.15, (VIEW_WIDTH - 2 * MARGIN) / (right - left), (VIEW_HEIGHT - 2 * MARGIN) / (bottom - top));
  return d3.zoomIdentity.translate(VIEW_WIDTH / 2, VIEW_HEIGHT / 2).scale(scale).translate(-(left + right) / 2, -(top + bottom) / 2);
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} content @returns {Element} */
function svg(tag, attributes, ...content) {
  const element = d3.create(`svg:${tag}`).node();
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...content);
  return element;
}

/** @param {Box} box @param {Place} place @returns {Content} */
function drawBox(box, { x, y, width, height }) {
  const [top, perRow] = [y - height / 2, columns(box)];
  const dotsTop = top + 32 + LINE * box.lines.length;
  const dots = box.leaves.map(({ name, tone, label }, index) => svg("a", { href: addressOf(name), tabindex: -1 }, svg("circle", {
    class: tone,
    cx: x + ((index % perRow) - (perRow - 1) / 2) * DOT,
    cy: dotsTop + (Math.floor(index / perRow) + 0.5) * DOT,
    r: tone === "good" ? 3 : 5,
  }, svg("title", {}, `${name}: ${label}`))));
  const name = h("text.name", { x, y: top + 24 }, short(box.name));
  return h(`g.${box.tone}${box.isFound ? ".found" : ""}`, {},
    h("rect", { x: x - width / 2, y: top, width, height, rx: 10 }),
    box.isRouter ? svg("a", { href: addressOf(box.tone === "own" ? target : box.name) }, name) : name,
    box.lines.map(([tone, line], index) => h(`text.${tone}`, { x, y: top + 24 + LINE * (index + 1) }, line)),
    dots);
}

/** @param {import("./plot.js").Rates} rates @returns {{content: Content, draw: (status: NetworkStatus) => void}} */
export function map(rates) {
  const [scene, search, matches] = [h("g"), field("Find a router", "sought", { type: "search" }), h("span.soft", { role: "status" })];
  const view = h("svg.map", { viewBox: `0 0 ${VIEW_WIDTH} ${VIEW_HEIGHT}`, role: "group", "aria-label": "A map of what the tables below list" }, scene);
  let isMovedByHand = false;
  const zoom = d3.zoom().scaleExtent([0.05, 6]).extent([[0, 0], [VIEW_WIDTH, VIEW_HEIGHT]]).on("zoom", (/** @type {any} */ event) => {
    isMovedByHand ||= Boolean(event.sourceEvent);
    scene.setAttribute("transform", event.transform);
  });
  d3.select(view).call(zoom);
  /** @type {NetworkStatus | undefined} */
  let last;
  let [shape, places] = ["", /** @type {Map<string, Place>} */ (new Map())];

  /** @param {NetworkStatus | undefined} status @returns {void} */
  function draw(status) {
    if (!(last = status)) return;
    const sought = search.querySelector("input").value.trim().toLowerCase();
    const { boxes, edges, found } = topology(last, rates, sought);
    const newShape = JSON.stringify([boxes.map((box) => [box.name, sizeOf(box)]), edges.map(({ ends }) => ends.toSorted())]);
    if (newShape !== shape) [shape, places] = [newShape, layOut(boxes, edges)];
    const placeOf = (/** @type {string} */ name) => /** @type {Place} */ (places.get(name));
    const lines = edges.map(({ ends, tone }) => {
      const [from, to] = ends.map(placeOf);
      return h(`line.${tone}`, { x1: from.x, y1: from.y, x2: to.x, y2: to.y });
    });
    show(scene, lines, boxes.map((box) => drawBox(box, placeOf(box.name))));
    show(matches, sought && `Found: ${count(found)}`);
    const wanted = boxes.filter(({ isFound }) => isFound);
    if (!isMovedByHand) d3.select(view).call(zoom.transform, fitting((wanted.length ? wanted : boxes).map(({ name }) => placeOf(name))));
  }

  /** @returns {void} */
  function fit() {
    isMovedByHand = false;
    draw(last);
  }

  /** @param {string} label @param {number} factor @returns {Content} */
  function zoomButton(label, factor) {
    const onclick = () => {
      isMovedByHand = true;
      d3.select(view).call(zoom.scaleBy, factor);
    };
    return h("button", { onclick }, label);
  }

  search.oninput = fit;
  const controls = h("div.row", {}, search, matches, zoomButton("Zoom in", 1.5), zoomButton("Zoom out", 1 / 1.5), h("button", { onclick: fit }, "Fit"));
  return { content: [controls, view], draw };
}

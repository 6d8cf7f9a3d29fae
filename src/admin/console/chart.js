// A plot over time, drawn by uPlot.

import { h } from "./dom.js";

/**
 * @typedef {object} Chart
 * @property {HTMLElement} element must stay in the page, and outside anything that `show` replaces
 * @property {(timesMs: number[], ...lines: number[][]) => void} draw
 */

const HEIGHT = 180;
/** @type {any} */
const { uPlot } = globalThis;

/** @param {string} name of a colour in the style sheet @returns {string} */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

/** @param {number} value @returns {string} */
const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * @param {string[]} labels of one or two lines
 * @param {AbortSignal} leaving
 * @param {(value: number) => string} [format]
 * @returns {Chart}
 */
export function chart(labels, leaving, format = compact) {
  const element = h("div.plot", { role: "img", "aria-label": labels.join(" and ") });
  const axis = { stroke: () => colour("--soft"), grid: { stroke: () => colour("--line"), width: 1 }, ticks: { show: false } };
  /** The legend gives the value under the pointer, or else the latest. @param {(value: number) => string} write @returns {Function} */
  const legend = (write) => (/** @type {any} */ own, /** @type {number | null} */ value, /** @type {number} */ line) => {
    const shown = value ?? own.data[line].at(-1);
    return shown == null ? "–" : write(shown);
  };
  /** @param {number} ms @param {boolean} [hasSeconds] @returns {string} */
  const clock = (ms, hasSeconds = true) => new Date(ms).toLocaleTimeString("en-GB", { timeStyle: hasSeconds ? "medium" : "short" });
  const lines = labels.map((label, index) => ({
    label,
    value: legend(format),
    width: 2,
    points: { show: false },
    stroke: () => colour(index ? "--good" : "--accent"),
    ...(index ? { dash: [5, 3] } : { fill: () => `${colour("--accent")}1a` }),
  }));
  const plot = new uPlot({
    width: 400,
    height: HEIGHT,
    ms: 1,
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (/** @type {unknown[]} */ ...[, , highest]) => [0, Math.max(1, Number(highest) * 1.1)] } },
    axes: [
      { ...axis, size: 28, space: 90, values: (/** @type {any[]} */ ...[, ticks, , , stepMs]) => ticks.map((/** @type {number} */ ms) => clock(ms, stepMs < 60_000)) },
      { ...axis, size: 72, values: (/** @type {any[]} */ ...[, ticks]) => ticks.map(format) },
    ],
    series: [{ label: "At", value: legend(clock) }, ...lines],
  }, [[], ...labels.map(() => [])], element);
  const resizing = new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height: HEIGHT }));
  resizing.observe(element);
  leaving.addEventListener("abort", () => {
    resizing.disconnect();
    plot.destroy();
  });
  return { element, draw: (...data) => plot.setData(data) };
}

/** Draws points that this tab has gathered. @param {Chart} own @param {...import("./plot.js").Point[]} lines @returns {void} */
export const drawPoints = (own, ...lines) =>
  own.draw(lines[0].map(([time]) => performance.timeOrigin + time), ...lines.map((points) => points.map(([, value]) => value)));

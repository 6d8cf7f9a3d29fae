// The overview's plots, of the 24 hours that the router keeps.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { bytes, card, choice } from "./parts.js";

/** @import { Content } from "./types.js" */

const REFRESH_MS = 5000;

/** @param {AbortSignal} leaving @returns {{content: Content, refresh: () => Promise<void>}} */
export function historyPlots(leaving) {
  const length = choice("Plots of the last", "seconds", { 600: "10 minutes", 3600: "hour", 21600: "6 hours", 86400: "24 hours" });
  const [rates, depth] = [chart(["Published", "Taken from queues"], leaving), chart(["Depth"], leaving)];
  const [clients, space] = [chart(["Clients"], leaving), chart(["On disk", "In memory"], leaving, bytes)];
  let lastMs = -Infinity;

  /** @returns {Promise<void>} */
  async function load() {
    lastMs = performance.now();
    /** @type {Record<string, number[]>} */
    const past = await get("history", { seconds: length.querySelector("select").value });
    if (leaving.aborted) return;
    rates.draw(past.time_ms, past.published_per_second, past.consumed_per_second);
    depth.draw(past.time_ms, past.depth);
    clients.draw(past.time_ms, past.clients);
    space.draw(past.time_ms, past.stored_bytes, past.memory_bytes);
  }

  // The next refresh reports a router that does not answer.
  length.oninput = () => load().catch(() => {});
  const content = [
    h("div.range", {}, length),
    h("div.columns", {}, card("Messages a second", rates.element), card("Queued messages", depth.element)),
    h("div.columns", {}, card("Connected clients", clients.element), card("Space that messages take", space.element)),
  ];
  return { content, refresh: async () => (performance.now() - lastMs < REFRESH_MS ? undefined : load()) };
}

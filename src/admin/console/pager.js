// A list of messages that the router gives a page at a time, each from where the last one ended.

import { h, show } from "./dom.js";
import { refusal } from "./format.js";

/** @import { Content } from "./types.js" */

/**
 * @template T
 * @typedef {{items: T[], next: string | null}} Page
 */

/**
 * @typedef {object} Pager
 * @property {Content} content
 * @property {() => Promise<void>} restart goes to the first page
 * @property {() => Promise<void>} reload reads the present page again
 */

/**
 * @template T
 * @param {(from: string | null, stale: AbortSignal) => Promise<Page<T>>} load
 * @param {(items: T[]) => Content} draw it is also called, with no items, when `load` fails
 * @param {AbortSignal} leaving
 * @returns {Pager}
 */
export function pager(load, draw, leaving) {
  /** @type {(string | null)[]} Where each page up to the present one starts. */
  let starts = [null];
  /** @type {string | null} */
  let next = null;
  let stale = new AbortController();
  const [rows, position] = [h("div"), h("span.soft")];
  const back = h("button", { onclick: () => starts.length > 1 && go(starts.slice(0, -1)) }, "Previous");
  const forward = h("button", { onclick: () => next != null && go([...starts, next]) }, "Next");
  const controls = h("div.row.spread", { hidden: "" }, position, h("div.row", {}, back, forward));

  /** @param {(string | null)[]} wanted @returns {Promise<void>} */
  async function go(wanted) {
    stale.abort();
    stale = new AbortController();
    const signal = AbortSignal.any([stale.signal, leaving]);
    /** @type {Content} */
    let content;
    try {
      const page = await load(wanted.at(-1) ?? null, signal);
      if (signal.aborted) return;
      if (!page.items.length && wanted.length > 1) return go(wanted.slice(0, -1));
      [starts, next, content] = [wanted, page.next, draw(page.items)];
    } catch (error) {
      if (signal.aborted) return;
      draw([]);
      [starts, next, content] = [[null], null, refusal(error)];
    }
    // `show` would keep a row that looks the same, and with it the handlers for another message.
    rows.replaceChildren(h("div", {}, content));
    show(position, `Page ${starts.length}`);
    controls.hidden = starts.length === 1 && next == null;
    back.ariaDisabled = String(starts.length === 1);
    forward.ariaDisabled = String(next == null);
  }

  return { content: [rows, controls], restart: () => go([null]), reload: () => go(starts) };
}

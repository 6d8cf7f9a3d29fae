// The switch to another router's console, which is served through the router that the user has logged in to.

import { query, target } from "./api.js";
import { h, show } from "./dom.js";

/** @import { Content } from "./types.js" */

/**
 * @param {string | null} router null for the one that serves the console
 * @param {string} [page] @param {Record<string, string>} [terms]
 * @returns {string}
 */
export const addressOf = (router, page = "overview", terms = {}) =>
  `/${router ? `?${query({ router })}` : ""}#${page}?${query(terms)}`;

/** Asks the router that serves the console, wherever the switch stands. @param {string} route @returns {Promise<any>} */
async function askHome(route) {
  const response = await fetch(`${location.origin}/api/v1/${route}`);
  if (!response.ok) throw new Error(`the router answered ${response.status}`);
  return response.json();
}

/** @param {{via: HTMLElement, user: HTMLElement}} places where to say who is logged in, and through which router @returns {Content} */
export function switcher({ via, user }) {
  const names = h("datalist", { id: "router-names" });
  let home = "";
  askHome("whoami").then((who) => {
    home = who.router;
    show(user, who.user && `${who.user}, as ${who.role}`);
    via.hidden = !target;
    show(via, "through ", h("a", { href: addressOf(null) }, home));
  }, () => {});
  const onfocus = async () => {
    /** @type {{labels: {instance: string}}[]} */
    const all = await askHome("scrape-targets").catch(() => []);
    show(names, all.map(({ labels }) => h("option", { value: labels.instance })));
  };
  const input = h("input", { list: "router-names", placeholder: "Go to a router", "aria-label": "Go to a router", autocomplete: "off", onfocus });
  /** @param {Event} event @returns {void} */
  const onsubmit = (event) => {
    event.preventDefault();
    const name = input.value.trim();
    if (name) location.assign(addressOf(name === home ? null : name));
  };
  return h("form", { onsubmit }, input, names);
}

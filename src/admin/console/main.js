// Chooses the page by the address's fragment, and keeps it fresh.

import { get, target } from "./api.js";
import { audit } from "./audit.js";
import { clients } from "./clients.js";
import { diagnose } from "./diagnose.js";
import { h, show } from "./dom.js";
import { fleet } from "./fleet.js";
import { messages } from "./messages.js";
import { laneRates, network } from "./network.js";
import { overview, remember } from "./overview.js";
import { heading, refreshNow } from "./parts.js";
import { queue } from "./queue.js";
import { queues } from "./queues.js";
import { scheduled } from "./scheduled.js";
import { switcher } from "./switcher.js";
import { topics } from "./topics.js";
import { xa } from "./xa.js";

const INTERVAL_MS = 2000;
const LISTED = 8;

/** @type {Map<string, import("./parts.js").Page>} */
const PAGES = new Map(Object.entries({ fleet, overview, network, topics, queues, queue, scheduled, xa, clients, messages, diagnose, audit }));

/** @type {import("./parts.js").Page} */
const missing = () => ({ content: heading("No such page", h("a", { href: "#overview" }, "Go to the overview")) });

/** @param {string} selector @returns {HTMLElement} */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

const main = find("main");
/** @type {import("./parts.js").View} */
let view;
let leaving = new AbortController();
let [isPaused, isBusy, isWanted] = [false, false, false];

/** @returns {void} */
function open() {
  const [name, terms] = location.hash.slice(1).split("?");
  const section = name === "queue" ? "queues" : name || "overview";
  leaving.abort();
  leaving = new AbortController();
  view = (PAGES.get(name || "overview") ?? missing)(new URLSearchParams(terms), leaving.signal);
  main.replaceChildren();
  show(main, view.content);
  for (const own of document.querySelectorAll("header nav a")) {
    own.ariaCurrent = own.getAttribute("href") === `#${section}` ? "page" : null;
  }
  refreshNow();
}

/** @param {string} [problem] @returns {void} */
function report(problem) {
  find("#outage").hidden = !problem;
  show(find("#outage"), problem && `What is shown may be out of date: ${problem}. Trying again.`);
  show(find("#live"), problem ? "Offline" : isPaused ? "Paused" : "Live");
  find("#live").classList.toggle("on", !problem && !isPaused);
  main.classList.toggle("stale", Boolean(problem));
}

/** One at a time, so that a slow router is not buried and answers keep their order. @returns {Promise<void>} */
async function refresh() {
  isWanted = true;
  if (isBusy) return;
  for (isBusy = true; isWanted; ) {
    isWanted = false;
    try {
      const status = await get("status", { limit: LISTED });
      remember(status);
      laneRates.update(status.routers.map((/** @type {any} */ own) => [own.name, own.enqueued - own.depth]));
      show(find("#router"), status.router);
      show(find("#version"), `Version ${status.version}`);
      document.title = `${status.router} · ${document.querySelector("[aria-current]")?.textContent ?? "Martlet"}`;
      await view.refresh?.(status);
      report();
    } catch (error) {
      report(/** @type {Error} */ (error).message);
    }
  }
  isBusy = false;
}

addEventListener("refresh", refresh);
addEventListener("hashchange", () => {
  open();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
show(find("#router"), target ?? "…");
show(find("#switcher"), switcher({ via: find("#via"), user: find("#user") }));
find("#skip").onclick = () => main.focus();
find("#pause").onclick = () => {
  isPaused = !isPaused;
  find("#pause").ariaPressed = String(isPaused);
  refreshNow();
};
setInterval(() => isPaused || isBusy || document.hidden || refresh(), INTERVAL_MS);
open();

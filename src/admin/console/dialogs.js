// Dialogs, and the one that tries a change as a dry run before it lets the operator confirm it.

import { h, show } from "./dom.js";
import { refusal } from "./format.js";
import { valuesOf } from "./parts.js";

/** @import { Content, Values } from "./types.js" */

/** How long the fields must rest before a dry run starts. */
const TYPING_MS = 300;

/**
 * Shows a dialog until one of its buttons is pressed, or the page is left.
 * @param {string} selector as for `h`
 * @param {string} title
 * @param {HTMLFormElement} form whose method is `dialog`
 * @returns {Promise<string>} the value of the button, which is empty for Escape
 */
export function openDialog(selector, title, form) {
  /** @type {HTMLDialogElement} */
  const dialog = h(selector, { "aria-label": title }, h("h2", {}, title), form);
  const closed = new AbortController();
  addEventListener("hashchange", () => dialog.close(""), { signal: closed.signal });
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      closed.abort();
      dialog.remove();
      resolve(dialog.returnValue);
    }));
}

/** It submits nothing, so Enter in a field never presses it. @returns {HTMLButtonElement} */
export function closeButton() {
  /** @type {HTMLButtonElement} */
  const button = h("button", { type: "button", onclick: () => button.closest("dialog")?.close("") }, "Close");
  return button;
}

/**
 * Finds out what a change would do, and changes nothing. It reports as often as it likes, and stops
 * soon after `stale` is aborted.
 * @callback DryRun
 * @param {Values} values
 * @param {(finding: Content, mayGoAhead: boolean) => void} report
 * @param {AbortSignal} stale
 * @returns {Promise<void>}
 */

/**
 * @typedef {object} Question
 * @property {string} verb the title, and the label of the button that confirms
 * @property {Content} explanation
 * @property {Content} [fields]
 * @property {boolean} [discards] whether messages are lost for good
 * @property {DryRun} dryRun it runs again whenever the fields change
 */

/**
 * The change can be confirmed only with the values that the last dry run has had.
 * @param {Question} question
 * @returns {Promise<Values | null>} the fields, or null if the operator has not confirmed
 */
export async function confirmAfterDryRun({ verb, explanation, fields, discards, dryRun }) {
  const finding = h("div.notes", { role: "status" });
  /** @type {HTMLButtonElement} */
  const confirm = h(discards ? "button.bad" : "button.primary", { value: "yes", disabled: "" }, verb);
  let stale = new AbortController();
  // Dry runs go one after another, and the change itself comes after the last.
  let running = Promise.resolve();

  /** @param {number} delayMs @returns {void} */
  function tryAgain(delayMs) {
    stale.abort();
    const { signal } = (stale = new AbortController());
    /** @type {Parameters<DryRun>[1]} */
    const report = (content, mayGoAhead) => {
      if (signal.aborted) return;
      show(finding, content);
      confirm.disabled = !mayGoAhead;
    };
    if (!form.checkValidity()) return report(h("p.soft", {}, "A dry run starts once the fields are filled in."), false);
    report(h("p.soft", {}, "Dry run…"), false);
    setTimeout(() => {
      running = running
        .then(() => (signal.aborted ? undefined : dryRun(valuesOf(form), report, signal)))
        .catch((error) => report(refusal(error), false));
    }, delayMs);
  }

  /** @type {HTMLFormElement} */
  const form = h("form", { method: "dialog", oninput: () => tryAgain(TYPING_MS) },
    h("p", {}, explanation), fields, finding, h("div.row", {}, closeButton(), confirm));
  const answer = openDialog("dialog.card.question", verb, form);
  tryAgain(0);
  const isConfirmed = (await answer) === "yes";
  stale.abort();
  await running;
  return isConfirmed ? valuesOf(form) : null;
}

// Follows the long operations on a queue, and shows how far each has come and how it ended.

import { call, get, member } from "./api.js";
import { h, show } from "./dom.js";
import { messageCount, refusal } from "./format.js";
import { count, note, text } from "./parts.js";

/** @import { Content, Operation } from "./types.js" */

const POLL_MS = 300;

/** @type {Record<Operation["kind"], [running: string, ended: string]>} */
const WORDS = {
  purge: ["Purging", "purged"],
  move: ["Moving", "moved"],
  copy: ["Copying", "copied"],
  redrive: ["Redriving", "sent back"],
  export: ["Exporting", "exported"],
  import: ["Importing", "imported"],
};

/** @param {Operation} operation @returns {Promise<Operation>} */
async function poll({ id }) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  return get(member("operations", id));
}

/** @param {Operation} operation @returns {Promise<Response>} */
const stop = ({ id }) => call("DELETE", member("operations", id));

/** @param {Operation} operation @returns {Content} the selected messages that it has passed over */
const leftOut = ({ left, dry_run }) =>
  left.map((own) => note("warn", `${messageCount(own.count)} ${dry_run ? "would stay" : "stayed"}: `, text(own.reason, 500)));

/**
 * Reports on a dry run until it ends. One that is no longer wanted is stopped.
 * @param {Operation} started
 * @param {(finding: Content, mayGoAhead: boolean) => void} report
 * @param {AbortSignal} stale
 * @returns {Promise<void>}
 */
export async function followDryRun(started, report, stale) {
  let operation = started;
  while (operation.state === "running") {
    report(note("plain", `Dry run: ${messageCount(operation.count)} so far…`), operation.count > 0);
    if (stale.aborted) await stop(operation);
    operation = await poll(operation);
  }
  if (operation.error) throw new Error(operation.error);
  const finding = note("plain", `Dry run: ${messageCount(operation.count)} would be ${WORDS[operation.kind][1]}.`);
  report([finding, leftOut(operation)], operation.count > 0);
}

/**
 * @param {Content} label
 * @param {number} done
 * @param {number | null} total
 * @param {() => void} onStop
 * @returns {Content}
 */
export const progressBar = (label, done, total, onStop) =>
  h("div.note.plain.row.spread", {},
    h("span", {}, label, `: ${count(done)}`, total != null && ` of at most ${count(total)}`),
    h("progress", { "aria-label": "Progress", max: total, value: total ? done : null }),
    h("button", { onclick: onStop }, "Stop"));

/** @param {Operation} operation @returns {Content} */
function ending(operation) {
  const { kind, state, to, error } = operation;
  const done = [`Messages ${WORDS[kind][1]}`, to && [" to ", text(to)], `: ${count(operation.count)}.`];
  if (state === "failed") return [note("bad", `The ${kind} has failed: `, text(error, 2000), ". ", done), leftOut(operation)];
  return [state === "stopped" ? note("warn", "Stopped. ", done) : note("good", done), leftOut(operation)];
}

/**
 * @typedef {object} Progress
 * @property {Content} content
 * @property {(operation: Operation) => Promise<void>} follow
 * @property {() => Promise<void>} adopt follows those that began elsewhere, or before the page was opened
 * @property {(content: Content) => void} say replaces what is said of operations that have ended
 */

/**
 * @param {string} queue
 * @param {() => void} onEnd
 * @param {AbortSignal} leaving the operations themselves go on when the page is left
 * @returns {Progress}
 */
export function progress(queue, onEnd, leaving) {
  const [bars, outcome] = [h("div.notes"), h("div.notes", { role: "status" })];
  /** @type {Set<string>} */
  const followed = new Set();
  /** @type {Progress["say"]} */
  const say = (content) => show(outcome, content);

  /** @type {Progress["follow"]} */
  async function follow(started) {
    if (followed.has(started.id) && started.state === "running") return;
    followed.add(started.id);
    const bar = bars.appendChild(h("div"));
    const onStop = () => void stop(started).catch((error) => say(refusal(error)));
    let operation = started;
    try {
      while (operation.state === "running" && !leaving.aborted) {
        const label = [WORDS[operation.kind][0], operation.to && [" to ", text(operation.to)]];
        show(bar, progressBar(label, operation.count, operation.total, onStop));
        operation = await poll(operation);
      }
      say(ending(operation));
    } catch (error) {
      followed.delete(started.id);
      const cause = /** @type {Error} */ (error).message;
      say(note("warn", `The ${operation.kind} was last seen at ${messageCount(operation.count)}: `, text(cause, 500),
        ". If the router has restarted, the operation has ended and no message is lost."));
    }
    bar.remove();
    if (!leaving.aborted) onEnd();
  }

  /** @type {Progress["adopt"]} */
  async function adopt() {
    /** @type {Operation[]} */
    const all = await get("operations");
    all.filter((own) => own.queue === queue && own.state === "running" && !own.dry_run).forEach(follow);
  }

  return { content: h("div.notes.outcomes", {}, bars, outcome), follow, adopt, say };
}

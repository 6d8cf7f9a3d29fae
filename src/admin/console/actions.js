// Purging, moving, copying, redriving and exporting some of a queue's messages.

import { get, member, post } from "./api.js";
import { confirmAfterDryRun } from "./dialogs.js";
import { h } from "./dom.js";
import { exactNumber } from "./exact.js";
import { exportMessages } from "./files.js";
import { exactDuration, messageCount } from "./format.js";
import { choice, field, note, text } from "./parts.js";
import { followDryRun } from "./progress.js";

/** @import { Content, Operation, Selection, Values } from "./types.js" */
/** @import { Progress } from "./progress.js" */

/** @typedef {"redrive" | "move" | "copy" | "export" | "purge"} Action */

/** @type {Record<Action, {verb: string, effect: string, hasTarget?: boolean}>} */
export const ACTIONS = {
  redrive: { verb: "Redrive", effect: "Each goes back to the queue that it came from, with its failures reset." },
  move: { verb: "Move", effect: "Headers, properties and order are kept.", hasTarget: true },
  copy: { verb: "Copy", effect: "The originals stay.", hasTarget: true },
  export: { verb: "Export", effect: "They are saved as JSON lines, and also stay in the queue." },
  purge: { verb: "Purge", effect: "They are discarded for good." },
};

/** @param {string} queue @param {Selection} selection @returns {Content} */
function describe(queue, { sequences, selector, older_than_ms, root }) {
  const name = h("strong", {}, text(queue));
  if (sequences) return [`${messageCount(sequences.length)} that you have chosen in `, name];
  return [
    selector || older_than_ms ? "the messages in " : "all messages that wait in ", name,
    root != null && [" for the root topic ", text(root)],
    selector && [" where ", h("code", {}, text(selector, 500))],
    older_than_ms != null && ` that are older than ${exactDuration(older_than_ms)}`,
  ];
}

/** @param {Values} values @returns {number | undefined} */
const limitOf = ({ limit }) => (limit ? Number(limit) : undefined);

/**
 * Asks, with a dry run, and then carries an action out.
 * @param {Action} action
 * @param {string} queue
 * @param {Selection} selection
 * @param {Progress} progress
 * @returns {Promise<void>}
 */
export async function act(action, queue, selection, progress) {
  const [{ verb, effect, hasTarget }, route] = [ACTIONS[action], member("queues", queue)];
  const { sequences, ...filter } = selection;

  /** @param {Values} values @param {boolean} dry_run @returns {Promise<Operation>} */
  const start = (values, dry_run) =>
    post(`${route}/${action}`, {
      ...filter,
      sequences: sequences?.map(exactNumber),
      to: values.to,
      limit: limitOf(values),
      include_unconfirmed: values.unconfirmed ? true : undefined,
      dry_run,
    });

  /** @type {import("./dialogs.js").DryRun} A download cannot show the router's refusal, so this looks first. */
  const checkExport = async (_, report) => {
    const isEmpty = !(await get(`${route}/messages`, { ...filter, limit: 1 })).length;
    report(isEmpty && note("plain", "No such message is waiting."), !isEmpty);
  };

  const values = await confirmAfterDryRun({
    verb,
    explanation: [`${verb} `, describe(queue, selection), `. ${effect}`],
    fields: [
      hasTarget && field("To", "to", { required: "", placeholder: "a queue, queue@router or rt$router" }),
      action === "move" && queue.startsWith("rt$") && choice("Messages that were sent and not confirmed", "unconfirmed", {
        "": "Leave them, since the other router may have them",
        yes: "Move them too, although they may then arrive twice",
      }),
      !sequences && field("Only the first", "limit", { type: "number", min: 1, placeholder: "all" }),
    ],
    discards: action === "purge",
    dryRun: action === "export" ? checkExport : async (tried, report, stale) => followDryRun(await start(tried, true), report, stale),
  });
  if (!values) return;
  progress.say(null);
  if (action === "export") await exportMessages(queue, { ...selection, limit: limitOf(values) });
  else await progress.follow(await start(values, false));
}

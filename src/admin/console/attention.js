// The overview's notes on consumers that are stuck, and on queues that need an operator.

import { age, dateTime, messageCount } from "./format.js";
import { count, link, note, text } from "./parts.js";

/** @import { Content, Status } from "./types.js" */

/** @param {{unreachable_since_ms: number | null, unreachable_for_ms: number | null}} router @returns {string} */
export const outage = ({ unreachable_since_ms: since, unreachable_for_ms: length }) =>
  since == null ? "" : ` since ${dateTime(since)} (${age(length)})`;

/** @param {Status} status @returns {Content[]} */
export const deliveryProblems = (status) => [
  ...(status.xa.in_doubt
    ? [note("bad", link("xa", {}, "XA branches"), ` are in doubt: ${count(status.xa.in_doubt)}, the oldest for ${age(status.xa.oldest_age_ms)}.`)]
    : []),
  ...status.stuck_consumers.map(({ client_id, queue, unacknowledged, oldest_unacknowledged_ms }) =>
    note("bad", "A consumer of ", link("queue", { name: queue }, text(queue)), client_id && [", the client ", text(client_id), ","],
      ` is stuck with ${messageCount(unacknowledged)}, the oldest for ${age(oldest_unacknowledged_ms)}. `,
      link("clients", {}, "See the clients"))),
  // The lanes to one router share a name, so the link for them is to the list.
  ...Object.entries(status.paused).map(([name, depth]) =>
    note("warn", name.startsWith("rt$") ? link("queues", { contains: name }, text(name)) : link("queue", { name }, text(name)),
      ` is paused, with ${messageCount(depth)}.`)),
  ...Object.entries(status.dead_letters).map(([name, depth]) =>
    note("warn", link("queue", { name }, text(name)), ` holds dead letters: ${count(depth)}.`)),
];

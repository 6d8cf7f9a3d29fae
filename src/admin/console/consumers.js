// What each client reads and how it keeps up, and disconnecting a client.

import { post } from "./api.js";
import { closeButton, openDialog } from "./dialogs.js";
import { h, show } from "./dom.js";
import { age, messageCount, refusal } from "./format.js";
import { badge, count, field, link, note, refreshNow, text, valuesOf } from "./parts.js";

/** @import { Client, Consumer, Content } from "./types.js" */

/** One connection can have thousands. */
const MAX_CONSUMERS = 5;

/** @param {Client} client @returns {Consumer[]} those that have had a message for longest */
const notable = ({ consumers }) =>
  consumers.toSorted((a, b) => (b.oldest_unacknowledged_ms ?? -1) - (a.oldest_unacknowledged_ms ?? -1)).slice(0, MAX_CONSUMERS);

/** @param {Consumer} consumer @returns {Content} */
const describe = ({ queue, is_stuck, is_standby, unacknowledged, oldest_unacknowledged_ms: oldest, rate }) => [
  h("div", {},
    link("queue", { name: queue }, text(queue, 60)),
    is_stuck && [" ", badge("bad", "stuck")],
    is_standby && [" ", badge("plain", "standby")]),
  h("div.soft.line", {}, `${count(unacknowledged)} unacked`, oldest != null && `, oldest ${age(oldest)}`, `, ${count(rate)} a second`),
];

/** @param {Client} client @returns {Content} */
const queuesRead = (client) => [
  notable(client).map(describe),
  client.consumers.length > MAX_CONSUMERS && h("div.soft", {}, `and ${count(client.consumers.length - MAX_CONSUMERS)} more`),
];

/** @param {Client} client @returns {Promise<Content>} what has happened, if the operator has confirmed */
async function disconnect({ connection, client_id, protocol, address }) {
  const who = client_id ? h("strong", {}, text(client_id)) : "a client with no id";
  /** @type {HTMLFormElement} */
  const form = h("form", { method: "dialog" },
    h("p", {}, `End the ${protocol} connection of `, who, ` from ${address}? `,
      "Its unacknowledged messages go back, and no failure is counted. The client may connect again."),
    field("Reason, which the client is told", "reason", { maxlength: 200 }),
    h("div.row", {}, closeButton(), h("button.bad", { value: "yes" }, "Disconnect")));
  if ((await openDialog("dialog.card.question", "Disconnect", form)) !== "yes") return null;
  // With the id as well, a number from before a restart cannot end another client's connection.
  /** @type {Client[]} */
  const [ended] = await post("clients/disconnect", { connection, client_id, reason: valuesOf(form).reason });
  const held = ended.consumers.reduce((sum, consumer) => sum + consumer.unacknowledged, 0);
  return note("good", "Disconnected ", who, `, which had ${messageCount(held)} unacknowledged.`);
}

/** @returns {{columns: import("./parts.js").Column[], outcome: HTMLElement}} the last columns of the table of clients */
export function consumerColumns() {
  const outcome = h("div.outcomes", { "aria-live": "polite" });

  /** @param {Client} client @returns {Content} */
  function button(client) {
    const onclick = async () => {
      show(outcome, await disconnect(client).catch(refusal));
      refreshNow();
    };
    // A refresh keeps a button that looks the same, with its handler. These attributes tell them apart.
    return h("button.small.bad", { onclick, "data-connection": client.connection, "data-client": client.client_id }, "Disconnect");
  }

  return { columns: [["Reads", queuesRead], ["", button, true]], outcome };
}

// Who is connected.

import { part } from "./api.js";
import { consumerColumns } from "./consumers.js";
import { h } from "./dom.js";
import { badge, duration, field, heading, link, pagedList, table, text } from "./parts.js";

/** @type {import("./parts.js").Page} */
export function clients() {
  const none = () => h("span.soft", {}, "none");
  const { columns, outcome } = consumerColumns();
  const filter = field("Client id, user, address or queue", "sought", { type: "search" });
  const list = pagedList(filter, (search) => part("clients", search), (items, isFiltered) =>
    table([
      ["Client id", (own) => (own.client_id ? link("queues", { contains: own.client_id }, text(own.client_id)) : none())],
      ["User", (own) => (own.user ? text(own.user) : none())],
      ["Protocol", (own) => badge("plain", own.protocol)],
      ["Listener", (own) => text(own.listener)],
      ["Address", (own) => own.address],
      ["Connected for", (own) => duration((Date.now() - own.since_ms) / 1000), true],
      ...columns,
    ], items, isFiltered ? "No client fits that search." : "No client is connected."));
  return { ...list, content: [heading("Clients", "MQTT, AMQP and SMQP connections, and gRPC streams"), outcome, list.content] };
}

// Where a message would go, and why a client is let in or refused.

import { post } from "./api.js";
import { h } from "./dom.js";
import { badge, card, choice, field, form, heading, messageFields, messageOf, note, table, text } from "./parts.js";

/** @typedef {import("./dom.js").Content} Content */

/** @param {string} label @param {any[]} all @param {string} empty @returns {Content} */
const verdicts = (label, all, empty) =>
  table([
    [label, (own) => text(own.name)],
    ["Gets it", (own) => (own.gets_it ? badge("good", "yes") : badge("bad", "no"))],
    ["Why", (own) => text(own.explanation, 500)],
  ], all.slice(0, 100), empty, all.length);

/** @param {Record<string, string>} values @returns {Promise<Content>} */
async function trace(values) {
  const found = await post("trace", { ...messageOf(values), client_id: values.client_id, to: values.to || null });
  return [
    found.refusal && note("bad", "Refused: ", text(found.refusal, 500)),
    verdicts("Queue", found.queues, "No subscription on this router matches."),
    verdicts("Router", found.routers, "No other router is known."),
    found.notes.map((/** @type {string} */ own) => note("warn", text(own, 500))),
  ];
}

/** @param {Record<string, string>} values @returns {Promise<Content>} */
async function explain(values) {
  const [action, durable] = values.action.split(" ");
  const given = Object.fromEntries(Object.entries(values).filter(([, value]) => value));
  const answer = await post("explain", { ...given, action, durable: Boolean(durable) });
  const limits = answer.limits_from && [", with the limits of the policy ", text(answer.limits_from)];
  return [
    answer.allowed ? note("good", "Allowed for ", text(answer.client), limits) : note("bad", "Refused: ", text(answer.refusal)),
    table([["Step", (own) => own.source], ["Finding", (own) => text(own.text, 500)]], answer.steps, ""),
  ];
}

/** @type {import("./parts.js").Page} */
export function diagnose(terms) {
  const topic = terms.get("topic") ?? "";
  const actions = { pub: "Publish", sub: "Subscribe", "sub durable": "Subscribe durably", resume: "Resume" };
  const protocols = { "": "By the topic", gRPC: "gRPC", MQTT: "MQTT", AMQP: "AMQP", SMQP: "SMQP" };
  const tracing = form("Trace", [
    messageFields(topic),
    h("div.row", {}, field("Publisher's client id", "client_id"), field("Also ask about the router", "to")),
  ], trace);
  const explaining = form("Explain", [
    field("Topic, with dots or slashes", "topic", { required: "", placeholder: "sales/usa", value: topic }),
    h("div.row", {}, field("User", "user"), choice("Action", "action", actions)),
    h("div.row", {}, field("Client id", "client_id"), choice("Protocol", "protocol", protocols)),
    h("div.row", {}, field("Address", "address", { placeholder: "127.0.0.1" }), field("Certificate's name", "common_name")),
  ], explain);
  return {
    content: [
      heading("Trace and explain", "Neither publishes or changes anything"),
      h("div.columns", {}, card("Where would a message go?", tracing), card("May this client do that?", explaining)),
    ],
  };
}

// MQTT.js over WebSocket. Its arguments are the URLs of two members of one cluster.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const mqtt = require("mqtt");

const [first, second] = process.argv.slice(2);

function collect(client, count) {
  const received = [];
  return new Promise((resolve) => {
    client.on("message", (topic, payload, packet) => {
      received.push({ topic, text: payload.toString(), qos: packet.qos, properties: packet.properties });
      if (received.length === count) resolve(received);
    });
  });
}

async function everyQosCrosses(options, root) {
  const subscriber = await mqtt.connectAsync(first, options);
  const publisher = await mqtt.connectAsync(second, options);
  const arrived = collect(subscriber, 4);
  await subscriber.subscribeAsync(`${root}/+`, { qos: 2 });
  const texts = ["none", "at least once", "genau einmal: \u00e4\u20ac", "x".repeat(300_000)];
  for (const [index, text] of texts.entries()) {
    await publisher.publishAsync(`${root}/a`, text, { qos: Math.min(index, 2), properties: { userProperties: { n: "1" } } });
  }
  const received = await arrived;
  assert.deepEqual(received.map(({ text }) => text), texts);
  assert.deepEqual(received.map(({ qos }) => qos), [0, 1, 2, 2]);
  assert.equal(received[1].properties?.userProperties.n, options.protocolVersion === 5 ? "1" : undefined);
  await Promise.all([subscriber.endAsync(), publisher.endAsync()]);
}

async function aSessionFollows(options, root) {
  const lasting = { ...options, clientId: root, clean: false, properties: { sessionExpiryInterval: 60 } };
  const before = await mqtt.connectAsync(first, lasting);
  await before.subscribeAsync(`${root}/kept`, { qos: 2 });
  await before.endAsync();
  const publisher = await mqtt.connectAsync(first, options);
  await publisher.publishAsync(`${root}/kept`, "waited", { qos: 2 });
  const after = mqtt.connect(second, lasting);
  const arrived = collect(after, 1);
  const [connack] = await once(after, "connect");
  // MQTT 3.1 has no such flag.
  assert.equal(connack.sessionPresent, options.protocolVersion > 3);
  assert.equal((await arrived)[0].text, "waited");
  await Promise.all([after.endAsync(), publisher.endAsync()]);
}

async function main() {
  for (const protocolVersion of [3, 4, 5]) {
    const options = { protocolVersion, protocolId: protocolVersion === 3 ? "MQIsdp" : "MQTT", reconnectPeriod: 0 };
    await everyQosCrosses(options, `v${protocolVersion}`);
    await aSessionFollows(options, `v${protocolVersion}`);
  }
  console.log("done");
}

main();

"""Drives a router with Eclipse Paho. The argument is its host."""

import itertools
import queue
import socket
import sys
from typing import Any

from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

PATIENCE = 50


class Client:
    def __init__(self, version: Any, transport: Any, will: str | None = None) -> None:
        self.messages: queue.Queue[mqtt.MQTTMessage] = queue.Queue()
        self.answers: queue.Queue[Any] = queue.Queue()
        self.paho = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            protocol=version,
            transport=transport,
            reconnect_on_failure=False,
        )
        self.paho.on_message = lambda _client, _data, message: self.messages.put(
            message
        )
        self.paho.on_connect = self.paho.on_subscribe = lambda *answer: (
            self.answers.put(answer[3:])
        )
        if will:
            self.paho.will_set(will, b"gone", qos=1)
        self.paho.connect(sys.argv[1], 11883 if transport == "tcp" else 11884)
        self.paho.loop_start()
        code, self.connack = self.answers.get(timeout=PATIENCE)
        assert not code.is_failure

    def subscribe(self, topic: str) -> None:
        self.paho.subscribe(topic, qos=2)
        assert [code.value for code in self.answers.get(timeout=PATIENCE)[0]] == [2]

    def next(self) -> mqtt.MQTTMessage:
        return self.messages.get(timeout=PATIENCE)


def basics(version: Any, transport: str) -> None:
    root = f"{transport}{int(version)}"
    publisher, subscriber = (
        Client(version, transport, f"{root}/will"),
        Client(version, transport),
    )
    publisher.paho.publish(
        f"{root}/kept", b"value", qos=1, retain=True
    ).wait_for_publish(PATIENCE)
    subscriber.subscribe(f"{root}/#")
    kept = subscriber.next()
    assert (kept.payload, kept.retain) == (b"value", True)
    for qos, payload in itertools.product(range(3), [b"", b"\xff" * 300_000]):
        publisher.paho.publish(f"{root}//é", payload, qos=qos)
        message = subscriber.next()
        assert (message.topic, message.qos, message.payload) == (
            f"{root}//é",
            qos,
            payload,
        )
    publisher.paho.loop_stop()
    with socket.fromfd(
        publisher.paho.socket().fileno(), socket.AF_INET, socket.SOCK_STREAM
    ) as cut:
        cut.shutdown(socket.SHUT_RDWR)
    assert subscriber.next().payload == b"gone"


def request_and_response() -> None:
    asker, server = Client(mqtt.MQTTv5, "tcp"), Client(mqtt.MQTTv5, "websockets")
    assert (
        asker.connack.AssignedClientIdentifier
        != server.connack.AssignedClientIdentifier
    )
    asker.subscribe("answers/1")
    server.subscribe("questions")
    sent = Properties(PacketTypes.PUBLISH)
    sent.ResponseTopic, sent.CorrelationData = "answers/1", b"\x00\xff"
    sent.ContentType, sent.PayloadFormatIndicator = "text/plain", 1
    sent.UserProperty = [("b", "1"), ("a", "2"), ("b", "3")]
    sent.MessageExpiryInterval = 600
    asker.paho.publish("questions", "?", qos=2, properties=sent)
    got = server.next().properties
    assert 500 < got.MessageExpiryInterval <= 600
    assert got.json() == sent.json() | {
        "MessageExpiryInterval": got.MessageExpiryInterval
    }
    server.paho.publish(got.ResponseTopic, "!", properties=got)
    assert asker.next().properties.CorrelationData == b"\x00\xff"


for combination in itertools.product(
    [mqtt.MQTTv311, mqtt.MQTTv5], ["tcp", "websockets"]
):
    basics(*combination)
request_and_response()

"""Publishes to a durable and reads it back, with nothing but code generated from the proto.

pip install grpcio grpcio-tools
python -m grpc_tools.protoc -Iproto --python_out=. --grpc_python_out=. martlet/v1/broker.proto
PYTHONPATH=. python examples/python/round_trip.py 127.0.0.1:4300
"""

import queue
import sys
import uuid

import grpc
from martlet.v1 import broker_pb2 as api
from martlet.v1.broker_pb2_grpc import BrokerStub


def publish(broker: BrokerStub, orders: dict[str, int]) -> None:
    """Returns once the router has every message on disk."""
    messages = [
        api.Message(
            body=item.encode(), properties=[api.Property(name="total", integer=total)]
        )
        for item, total in orders.items()
    ]
    batch = api.PublishBatch(first_sequence=1, topic="orders.eu", messages=messages)
    requests = [
        api.PublishRequest(open=api.OpenPublisher(producer_id=uuid.uuid4().hex)),
        api.PublishRequest(batch=batch),
    ]
    for response in broker.Publish(iter(requests)):
        for refusal in response.ack.refusals:
            raise RuntimeError(refusal.reason)


def receive(broker: BrokerStub, count: int) -> None:
    """Opens the durable, and prints and acknowledges `count` messages."""
    subscription = api.OpenSubscription(
        topic="orders",
        client_id="python",
        durable_name="large",
        selector="total > 100",
        credit=count,
    )
    requests: queue.Queue[api.SubscribeRequest | None] = queue.Queue()
    requests.put(api.SubscribeRequest(open=subscription))
    for response in broker.Subscribe(iter(requests.get, None)):
        batch = response.batch
        for tag, delivery in enumerate(batch.deliveries, batch.first_tag):
            print(delivery.message.topic or batch.topic, delivery.message.body.decode())
            requests.put(api.SubscribeRequest(flow=api.Flow(ack_through=tag)))
            count -= 1
        if count == 0:
            # The half-close: the router ends the stream once the acknowledgements are on disk.
            requests.put(None)


def main(server: str) -> None:
    with grpc.insecure_channel(server) as channel:
        broker = BrokerStub(channel)
        receive(broker, 0)
        publish(broker, {"a piano": 4000, "a kettle": 20, "a bicycle": 600})
        receive(broker, 2)
        broker.Unsubscribe(
            api.UnsubscribeRequest(client_id="python", durable_name="large")
        )


if __name__ == "__main__":
    main(sys.argv[1])

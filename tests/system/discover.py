"""Prints a router's health and the services that its reflection lists."""

import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

with grpc.insecure_channel(sys.argv[1]) as channel:
    request = health_pb2.HealthCheckRequest(service="martlet.v1.Broker")
    status = health_pb2_grpc.HealthStub(channel).Check(request).status
    print(health_pb2.HealthCheckResponse.ServingStatus.Name(status))
    reflection = ProtoReflectionDescriptorDatabase(channel)
    service = reflection.FindFileContainingSymbol("martlet.v1.Broker").service[0]
    print(*(method.name for method in service.method))

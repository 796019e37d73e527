"""The health service answers gRPC's own client for it."""

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from dkde.common.rpc.address import Address
from dkde.common.rpc.server import Server


def test_check_and_watch():
    server = Server(Address("127.0.0.1", 0), None)
    server.grpc.start()
    with grpc.insecure_channel(str(server.address), [("grpc.enable_http_proxy", 0)]) as channel:
        stub = HealthStub(channel)
        assert stub.Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError) as refusal:
            stub.Check(HealthCheckRequest(service="other"))
        assert refusal.value.code() == grpc.StatusCode.NOT_FOUND
        changes = stub.Watch(HealthCheckRequest())
        assert next(changes).status == HealthCheckResponse.SERVING
        server.stop(grace=30)
        assert [change.status for change in changes] == [HealthCheckResponse.NOT_SERVING]

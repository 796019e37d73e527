"""Slow links, and proxies."""

import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

import dkde
from dkde.common.rpc.diagnosis import proxy_variable
from dkde.common.rpc.endpoint import LINK_OPTIONS
from support.cluster import wait_until
from support.link import SlowLink

WHOLE = {"method": "sample", "budget": 1.0, "bandwidth": "normal"}


def normal_rows(count):
    return {"x": np.random.default_rng(0).normal(size=count)}


def test_a_reply_that_takes_longer_than_the_timeout_is_not_silence(servers):
    federation = servers.federation(declared={"east": None})
    link = servers.enter_context(SlowLink(servers.hub.address, 400_000))
    servers.site("east", normal_rows(125_000), connect=link.address)
    assert federation.status(timeout=60).ready
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(federation.fit, "x", timeout=1, **WHOLE)
        wait_until(lambda: link.backlog > link.rate or fit.done())
        # The site's answer to this queues behind the reply.
        assert federation.status(timeout=0.8).ready
    model = fit.result()
    assert model.report.sites[0].bytes_up > 1.2 * link.rate
    assert model.n == 125_000


def test_a_download_leaves_little_for_a_ping_to_queue_behind(servers):
    federation = servers.federation(servers.site("east", normal_rows(200_000)))
    federation.fit("x", name="m", **WHOLE)
    link = servers.enter_context(SlowLink(servers.hub.address, 10_000_000))
    with dkde.connect(str(link.address), servers.tls("analyst", "ada")) as far:
        content = far.download("m")
    assert content == federation.download("m")
    # At 30 kB/s, this leaves a ping time for a piece of a query and its answer too.
    most = 30_000 * LINK_OPTIONS["grpc.http2.ping_timeout_ms"] / 1000 - 2 * 2**20
    assert link.backlog < most < len(content)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"no_proxy": "*"},
        {"no_proxy": "other, 127.0.0.1"},
        {"no_proxy": ".0.0.1"},
        {"no_proxy": "*.0.0.1"},
        {"no_proxy": "127.0.0.0/8"},
        {"no_proxy": "10.0.0.0/8"},
        {"no_proxy": "127.0.0.1:{port}"},
        {"NO_PROXY": "127.0.0.1"},
        {"no_grpc_proxy": "", "no_proxy": "127.0.0.1"},
        {"grpc_proxy": ""},
        {"https_proxy": "https://{proxy}"},
    ],
    ids=str,
)
def test_the_hint_names_a_proxy_exactly_when_grpc_uses_it(plain_servers, monkeypatch, variables):
    class Refuse(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403)

    proxy = plain_servers.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Refuse))
    threading.Thread(target=proxy.serve_forever, args=[0.005], daemon=True).start()
    plain_servers.callback(proxy.shutdown)
    address = plain_servers.site("east").address
    for name in ("grpc_proxy", "http_proxy", "no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    for name, value in ({"https_proxy": "http://{proxy}"} | variables).items():
        text = value.format(proxy=f"127.0.0.1:{proxy.server_port}", port=address.port)
        monkeypatch.setenv(name, text)
    with grpc.insecure_channel(str(address)) as channel:
        is_proxied = HealthStub(channel).Check.future(HealthCheckRequest()).exception() is not None
    assert proxy_variable(address.host) == ("https_proxy" if is_proxied else None)

"""A server's figures for Prometheus. No label takes its values from a caller or from the rows."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import grpc
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    start_http_server,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dkde.common.errors import Error
from dkde.common.protocol.node import Cancellation
from dkde.common.rpc.address import Address
from dkde.common.rpc.certificates import read_authorities, read_certificate
from dkde.common.rpc.children import Children
from dkde.common.rpc.faults import kind_of_error
from dkde.common.rpc.identity import Tls
from dkde.common.rpc.server import cannot_listen
from dkde.common.watchdog import Watchdog

# From a query at one point to a fit of an hour.
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 3600)


class Metrics:
    """Serves over HTTP from when it is made until `stop`. `address` has the port that was bound.

    Without `timed` it shows no durations, which grow with the number of rows.
    """

    def __init__(
        self, listen: Address, tls: Tls | None, children: Children, timed: bool = True
    ) -> None:
        disable_created_metrics()
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("dkde_requests", "Requests", ["request"], registry=registry)
        self._failures = Counter(
            "dkde_failures", "Requests that failed", ["request", "error"], registry=registry
        )
        self._bytes = Counter(
            "dkde_bytes", "Bytes of messages", ["request", "direction"], registry=registry
        )
        self._seconds = Histogram(
            "dkde_request_seconds",
            "Durations of requests",
            ["request"],
            buckets=_SECONDS,
            registry=registry if timed else None,
        )
        registry.register(_Sites(children))
        if tls:
            registry.register(_Certificates(tls))
        try:
            self._server, _ = start_http_server(listen.port, listen.host, registry)
        except OSError:
            raise cannot_listen(listen) from None
        self.address = Address(listen.host, self._server.server_port)

    def count_request(self, request: str, seconds: float, error: str | None) -> None:
        """Count a request of this kind, and the class of the error that ended it, if any."""
        self._requests.labels(request).inc()
        self._seconds.labels(request).observe(seconds)
        if error:
            self._failures.labels(request, error).inc()

    def count_bytes(self, request: str, received: int = 0, sent: int = 0) -> None:
        """Count the bytes of a request of this kind, or of its reply."""
        self._bytes.labels(request, "received").inc(received)
        self._bytes.labels(request, "sent").inc(sent)

    def show_epsilon(self, read: Callable[[], float]) -> None:
        """Show the budget that a private site has left, as `read` gives it at each scrape."""
        watchdog = Watchdog("reading its ledger")

        def left() -> float:
            try:
                return watchdog.run(lambda _: read(), 0, Cancellation())
            except Error:
                return math.nan

        Gauge("dkde_epsilon_left", "The budget left", registry=self._registry).set_function(left)

    def stop(self) -> None:
        """Close the port."""
        self._server.shutdown()
        self._server.server_close()


class CountCalls(grpc.ServerInterceptor):
    """Counts the calls to one gRPC service, by method."""

    def __init__(self, metrics: Metrics, service: str) -> None:
        self._metrics, self._service = metrics, service

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = continuation(handler_call_details)
        service, _, method = handler_call_details.method.lstrip("/").partition("/")
        if handler is None or service != self._service:
            return handler

        def read(content: bytes) -> object:
            self._metrics.count_bytes(method, received=len(content))
            return handler.request_deserializer(content)

        def write(message: object) -> bytes:
            content = handler.response_serializer(message)
            self._metrics.count_bytes(method, sent=len(content))
            return content

        def unary(request: object, context: grpc.ServicerContext) -> object:
            with self._counted(method, context):
                return (handler.unary_unary or handler.stream_unary)(request, context)

        def stream(request: object, context: grpc.ServicerContext) -> Iterator[object]:
            with self._counted(method, context):
                yield from (handler.unary_stream or handler.stream_stream)(request, context)

        make: Any = {
            (False, False): grpc.unary_unary_rpc_method_handler,
            (False, True): grpc.unary_stream_rpc_method_handler,
            (True, False): grpc.stream_unary_rpc_method_handler,
            (True, True): grpc.stream_stream_rpc_method_handler,
        }[handler.request_streaming, handler.response_streaming]
        return make(stream if handler.response_streaming else unary, read, write)

    @contextmanager
    def _counted(self, method: str, context: Any) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            error = kind_of_error(context.trailing_metadata())
            self._metrics.count_request(method, time.perf_counter() - started, error)


class _Sites(Collector):
    def __init__(self, children: Children) -> None:
        self._children = children

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("dkde_site_up", "1 if a site directly below is up", labels=["site"])
        traffic = CounterMetricFamily(
            "dkde_site_bytes", "Bytes to and from that site", labels=["site", "direction"]
        )
        sites = list(self._children)
        with ThreadPoolExecutor(len(sites) or 1, "dkde-probe") as pool:
            for site, is_up in zip(sites, pool.map(lambda site: site.is_up(), sites), strict=True):
                up.add_metric([site.name], is_up)
                traffic.add_metric([site.name, "sent"], site.bytes_down)
                traffic.add_metric([site.name, "received"], site.bytes_up)
        yield from (up, traffic)


class _Certificates(Collector):
    def __init__(self, tls: Tls) -> None:
        self._tls = tls

    def collect(self) -> Iterator[Metric]:
        files = self._tls.files
        ends = {
            "own": read_certificate(files.certificate).period[1],
            "authority": min(ca.not_valid_after_utc for ca in read_authorities(files.authority)),
        }
        days = GaugeMetricFamily(
            "dkde_certificate_days_left", "Days to expiry", labels=["certificate"]
        )
        for name, end in ends.items():
            days.add_metric([name], (end - datetime.now(UTC)) / timedelta(days=1))
        yield days

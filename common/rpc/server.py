"""The listening end of a connection."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc

from dkde.common.errors import Error
from dkde.common.protocol.node import Cancellation
from dkde.common.rpc.address import Address
from dkde.common.rpc.certificates import Certificate, read_certificate
from dkde.common.rpc.endpoint import LINK_OPTIONS
from dkde.common.rpc.health import Health
from dkde.common.rpc.identity import Tls

# Calls of every kind at one time. Each kind of work has a lower limit, so health checks find room.
CALLS = 512
# Children that dial out, each of which always holds a call.
DIALLING_SITES = 2048
# How long calls may go on after SIGTERM. Docker kills at 10 s.
GRACE_SECONDS = 5.0
_OPTIONS = {
    **LINK_OPTIONS,
    # By default a server drops clients that ping more often than every five minutes.
    "grpc.http2.min_ping_interval_without_data_ms": 5000,
    # By default a second server shares a taken port in silence.
    "grpc.so_reuseport": 0,
}


class Server:
    """A gRPC server with the standard health service. `address` has the port that was bound."""

    def __init__(
        self,
        listen: Address,
        tls: Tls | None,
        check_disk: Callable[[], None] = lambda: None,
        interceptors: Sequence[grpc.ServerInterceptor] = (),
    ) -> None:
        calls = CALLS + DIALLING_SITES
        self.grpc = grpc.server(
            ThreadPoolExecutor(calls, "dkde-call"),
            interceptors=list(interceptors),
            options=list(_OPTIONS.items()),
            maximum_concurrent_rpcs=calls,
        )
        self._health = Health(check_disk)
        self._health.add_to(self.grpc)
        try:
            self.address = replace(listen, port=self._bind(str(listen), tls))
        except RuntimeError:
            raise cannot_listen(listen) from None

    def stop(self, grace: float) -> None:
        """Refuse new calls, and give the running ones `grace` seconds to finish."""
        self._health.stopping.set()
        self.grpc.stop(grace).wait()

    def _bind(self, address: str, tls: Tls | None) -> int:
        if tls is None:
            return self.grpc.add_insecure_port(address)

        def certificates() -> grpc.ServerCertificateConfiguration:
            files = tls.files
            pairs = [(files.key, files.certificate)]
            return grpc.ssl_server_certificate_configuration(pairs, files.authority)

        # gRPC asks for them at each new connection, so a reload needs no new port.
        credentials = grpc.dynamic_ssl_server_credentials(
            certificates(), certificates, require_client_authentication=True
        )
        return self.grpc.add_secure_port(address, credentials)


def caller_certificate(context: grpc.ServicerContext) -> Certificate:
    """The caller's certificate. gRPC checked its signature and dates only on connecting."""
    (pem,) = context.auth_context()["x509_pem_cert"]
    return read_certificate(pem)


def cancellation_of(context: grpc.ServicerContext) -> Cancellation:
    """A cancellation that fires when the call ends, for whatever reason."""
    cancellation = Cancellation()
    if not context.add_callback(cancellation.cancel):
        cancellation.cancel()
    return cancellation


def cannot_listen(address: Address) -> Error:
    """The error for a port that could not be bound."""
    problem = "the port is taken or forbidden, or the host is not this machine"
    return Error(f"cannot listen on {address}: {problem}")

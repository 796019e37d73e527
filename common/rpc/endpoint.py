"""The calling end of a connection."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from dkde.common.errors import Error
from dkde.common.rpc.address import Address
from dkde.common.rpc.faults import error_in_status
from dkde.common.rpc.identity import Identity, Tls

# A caller sees a server's certificate only on connecting, so no call starts on an older connection.
RECHECK_SECONDS = 60.0
LINK_OPTIONS: dict[str, Any] = {
    # Both ends ping, so that a cut link or a frozen peer ends its calls, and NAT keeps the link.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 50_000,
    "grpc.http2.ping_timeout_ms": 120_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    # A ping queues behind the data in flight, which gRPC would let grow to minutes of a slow link.
    # At 30 kB/s this window takes 35 s. A piece of a query, and its answer, may each add as much.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 2**20,
}
_OPTIONS: dict[str, Any] = {
    **LINK_OPTIONS,
    # By default the wait before reconnecting grows to two minutes, and is shared between channels.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,
    # A restarted container may have a new address.
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # Room for the longest error.
    "grpc.max_metadata_size": 2**15,
    # Callers decide what to repeat. gRPC would keep a copy of all that is sent.
    "grpc.enable_retries": 0,
}


class Endpoint:
    """A lasting channel to a server, which under TLS has to prove that it is `identity`."""

    def __init__(self, address: Address, identity: Identity, tls: Tls | None) -> None:
        self.address, self.identity, self.tls = address, identity, tls
        self._lock = threading.RLock()
        self._closed = False
        # Each open channel, with a token for each call in progress on it.
        self._calls: dict[grpc.Channel, set[object]] = {}
        self._server_name = tls.server_name(identity) if tls else None
        self._open()

    def channel(self) -> grpc.Channel:
        """The channel for the next call. It is opened anew to have the certificates checked."""
        if self.tls is None:
            return self._channel
        with self._lock:
            server_name = self.tls.server_name(self.identity)
            is_revoked = server_name != self._server_name
            if is_revoked:
                self._cancel_calls()
                self._server_name = server_name
            is_old = time.monotonic() - self._opened > RECHECK_SECONDS
            if (is_revoked or is_old or self._files is not self.tls.files) and not self._closed:
                self._open()
            return self._channel

    @contextmanager
    def calling(self) -> Iterator[grpc.Channel]:
        """The channel for one call. It stays open for that call even if it is replaced."""
        with self._lock:
            channel, token = self.channel(), object()
            (calls := self._calls[channel]).add(token)
        try:
            yield channel
        finally:
            calls.remove(token)

    def explain(self, failed: grpc.RpcError, seconds: float = 2.0) -> Error:
        """Why a call failed. Finding out may take `seconds`."""
        if error := error_in_status(failed):
            return error
        from dkde.common.rpc.diagnosis import diagnose

        return diagnose(self.address, self.identity, self.tls, failed.details() or "", seconds)

    def close(self) -> None:
        """Close the channel, which cancels its calls."""
        with self._lock:
            self._closed = True
            self._cancel_calls()

    def _cancel_calls(self) -> None:
        for channel in self._calls:
            channel.close()

    def _open(self) -> None:
        target = f"dns:///{self.address}"
        # Otherwise `http_proxy` captures even 127.0.0.1.
        options = _OPTIONS | {"grpc.enable_http_proxy": int(not self.address.is_local)}
        if self.tls is None:
            self._channel = grpc.insecure_channel(target, list(options.items()))
        else:
            self._files = files = self.tls.files
            options["grpc.ssl_target_name_override"] = self._server_name
            proof = grpc.ssl_channel_credentials(files.authority, files.key, files.certificate)
            self._channel = grpc.secure_channel(target, proof, list(options.items()))
        self._opened = time.monotonic()
        for idle in [channel for channel, calls in self._calls.items() if not calls]:
            del self._calls[idle]
            idle.close()
        self._calls[self._channel] = set()

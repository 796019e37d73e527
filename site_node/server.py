"""A running site: its own node and its children, behind a port or a call to its parent."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from dkde.common.audit import AUDIT_FILE, AuditLog
from dkde.common.errors import OptionError, RefusedError
from dkde.common.protocol.group import Group
from dkde.common.protocol.node import Node
from dkde.common.rpc.address import Address
from dkde.common.rpc.certificates import own_certificate, reload_certificates, require_trusted
from dkde.common.rpc.children import Children, Declared
from dkde.common.rpc.endpoint import Endpoint
from dkde.common.rpc.faults import errors_as_status
from dkde.common.rpc.identity import COORDINATOR, Identity, Tls
from dkde.common.rpc.remote import site_in_header
from dkde.common.rpc.server import GRACE_SECONDS, Server, caller_certificate, cancellation_of
from dkde.common.storage import make_folder
from dkde.common.version import VERSION
from dkde.proto import site_pb2_grpc as stubs
from dkde.proto.site_pb2 import Chunk
from dkde.site_node.dialler import Dialler
from dkde.site_node.policy import Policy, ServedColumns
from dkde.site_node.responder import Responder

if TYPE_CHECKING:
    from dkde.common.rpc.metrics import Metrics


@dataclass(frozen=True)
class SiteConfig:
    """How a site is connected to its parent and children, and where it keeps its state."""

    state: Path
    tls: Tls | None
    listen: Address | None = None
    connect: Address | None = None  # the parent's, for a site that dials out
    parent: Identity = COORDINATOR
    children: Declared = field(default_factory=dict)
    shares_details: bool = False
    metrics: Address | None = None

    def __post_init__(self) -> None:
        if not (self.listen or self.connect):
            raise OptionError("give --listen HOST:PORT, or --connect HOST:PORT to dial out")


class Site(stubs.SiteServicer):
    """Serves `level`, the node of a level of release, from when it is made until `stop`."""

    def __init__(self, level: Node, columns: ServedColumns, config: SiteConfig) -> None:
        self.name, self._config, tls = level.name, config, config.tls
        self._require_possible(config.children)
        if tls:
            own_certificate(tls, Identity("site", self.name))
        columns.verify()
        audit = AuditLog(make_folder(config.state) / AUDIT_FILE)
        audit.append("started", version=VERSION, columns=columns.names(), tls=tls is not None)

        self._children = Children(config.children, tls)
        own = Policy(level, columns, tls, config.shares_details)
        self.metrics = self._serve_metrics(config.metrics, level) if config.metrics else None
        self._responder = Responder(Group(self.name, self._children, own), audit, self.metrics)
        self._server = self._listen(config.listen, audit) if config.listen else None
        parent = Endpoint(config.connect, config.parent, tls) if config.connect else None
        self._dialler = Dialler(self.name, parent, self._responder) if parent else None

    @property
    def address(self) -> Address | None:
        """Where the site listens, or None if it only dials out."""
        return self._server.address if self._server else None

    def reload(self, children: Declared) -> None:
        """Read the certificates again, and have these children. An error changes nothing."""
        self._require_possible(children)
        if self._config.tls:
            reload_certificates(self._config.tls)
        self._children.declare(children)

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        """Stop serving. Calls to its port get `grace` seconds to finish."""
        if self._dialler:
            self._dialler.stop()
        self._children.dismiss()
        if self._server:
            self._server.stop(grace)
        if self.metrics:
            self.metrics.stop()
        self._children.close()

    def Ask(self, chunks: Iterator[Chunk], context: grpc.ServicerContext) -> Iterator[Chunk]:
        """Answer one request from the parent."""
        with errors_as_status(context):
            caller = self._admit(context)
            yield from self._responder.respond(chunks, caller, cancellation_of(context))

    def _require_possible(self, children: Declared) -> None:
        if self.name in children:
            raise OptionError(f"site {self.name} cannot be its own child")
        if not self._config.listen and None in children.values():
            raise OptionError("a child that dials out needs this site to --listen")

    def _serve_metrics(self, address: Address, level: Node) -> "Metrics":
        from dkde.common.rpc.metrics import Metrics
        from dkde.site_node.private import ReleasePrivate
        from dkde.site_node.release_rows import ReleaseRows

        # The stricter levels withhold the number of rows, which durations would suggest.
        timed = isinstance(level, ReleaseRows)
        metrics = Metrics(address, self._config.tls, self._children, timed)
        if isinstance(level, ReleasePrivate):
            metrics.show_epsilon(level.ledger.epsilon_left)
        return metrics

    def _listen(self, address: Address, audit: AuditLog) -> Server:
        server = Server(address, self._config.tls, audit.check)
        stubs.add_SiteServicer_to_server(self, server.grpc)
        stubs.add_ParentServicer_to_server(self._children, server.grpc)
        server.grpc.start()
        return server

    def _admit(self, context: grpc.ServicerContext) -> str:
        """Refuse all but the parent, and say who called."""
        tls, parent = self._config.tls, self._config.parent
        certificate = caller_certificate(context) if tls else None
        caller = str(certificate.identity) if certificate else context.peer()
        try:
            if tls and certificate:
                require_trusted(certificate, tls)
                if certificate.identity != parent:
                    raise RefusedError(f"it answers only {parent} (its --parent), not {caller}")
            wanted = site_in_header(context)
            if wanted != self.name:
                raise RefusedError(f"the site at that address is {self.name}, not {wanted}")
        except RefusedError as refusal:
            self._responder.record_refusal(caller, refusal)
            raise
        return caller

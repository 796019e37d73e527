"""The coordinator's line to the sites of one fit or exact query."""

import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from dkde.common.errors import Error
from dkde.common.protocol.coded_rows import RowsWanted
from dkde.common.protocol.messages import Contribution, Question, Reply, Request
from dkde.common.protocol.node import Cancellation, Node
from dkde.common.protocol.status import Describe
from dkde.coordinator.attendance import Attendance

# A site that misses the word lets go by itself, some minutes later.
_CLOSE_SECONDS = 2.0


@dataclass
class Sites:
    """Sends questions, and counts the rounds and each site's bytes."""

    node: Node
    attendance: Attendance
    timeout: float
    analyst: str = ""
    cancellation: Cancellation = field(default_factory=Cancellation)
    progress: Callable[[str], None] | None = None
    fresh: bool = False
    reuse: bool = False
    count_reasons: bool = False  # whether all masked sites can say why they leave rows out
    snapshot: bytes = field(default_factory=lambda: secrets.token_bytes(8))  # its name
    has_masked_run: bool = False  # after which the snapshot has the name that the run gave it

    rounds: int = 0
    bytes_up: Counter[str] = field(default_factory=Counter)
    bytes_down: Counter[str] = field(default_factory=Counter)
    _holders: set[str] = field(default_factory=set)  # the sites that hold the snapshot open

    def start_round(self, purpose: str) -> None:
        """Count a round, and tell the analyst what it is for."""
        self.rounds += 1
        if self.progress:
            self.progress(f"round {self.rounds}: {purpose}")

    def ask(
        self,
        question: Question,
        rows_wanted: RowsWanted | None = None,
        held: tuple[Contribution, ...] = (),
    ) -> Reply:
        """The merged answer. Raises the sites' failures, or `Dropout`.

        The sites whose rows are `held` count as present, and are not asked.
        """
        names = {site.name for site in held}
        others = tuple(name for name in self.attendance.expected if name not in names)
        reply = Reply(sites=held).merge(self.send(question, rows_wanted, others))
        self.attendance.record(reply)
        return reply

    def send(
        self, question: Question, rows_wanted: RowsWanted | None = None, only: tuple[str, ...] = ()
    ) -> Reply:
        """The merged answer of all the sites or `only` some, with the failures still in it."""
        expected, down = only or self.attendance.expected, self.attendance.down
        request = Request(
            question,
            self.analyst,
            (),
            expected,
            down,
            self.timeout,
            self.fresh,
            self.reuse,
            self.snapshot,
            rows_wanted=rows_wanted,
        )
        reply = self.node.ask(request, self.cancellation)
        for link in reply.links:
            self.bytes_up[link.name] += link.bytes_up
            self.bytes_down[link.name] += link.bytes_down
        self._holders.update(site.name for site in reply.sites if site.holds_snapshot)
        return reply

    def close(self) -> None:
        """Tell the sites that hold a snapshot open that the work has ended, or was cancelled."""
        if not self._holders:
            return
        request = Request(
            Describe(count_rows=False),
            self.analyst,
            sites=tuple(sorted(self._holders)),
            skip=self.attendance.down,
            timeout=_CLOSE_SECONDS,
            snapshot=self.snapshot,
            ends_fit=True,
        )
        with suppress(Error):
            self.node.ask(request, Cancellation())

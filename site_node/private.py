"""The level `private`: only differentially private counts leave, within a budget."""

import hashlib
import logging
from dataclasses import dataclass, replace

from dkde.common.errors import CancelledError, DataError, RefusedError, UnreachableError
from dkde.common.privacy.counts import TERMS, CountNoisily, NoisyCounts
from dkde.common.privacy.declared import require_declared
from dkde.common.privacy.receipt import Receipt
from dkde.common.protocol import wire
from dkde.common.protocol.messages import ALL, Contribution, Reply, Request
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.status import Describe, SiteStatus, describing
from dkde.common.tables.reading.raw_rows import position_of
from dkde.common.tables.shard import Shard
from dkde.site_node.ledger import Ledger
from dkde.site_node.noisy import count_noisily
from dkde.site_node.people import PeopleShard

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReleasePrivate:
    """The node of a site at the level `private`."""

    name: str
    shard: Shard
    ledger: Ledger

    @property
    def rows_per_person(self) -> int | None:
        """The most rows that one person adds to an answer. None if the unit is a row."""
        return self.shard.cap if isinstance(self.shard, PeopleShard) else None

    def ask(self, request: Request, cancellation: Cancellation) -> Reply:
        """Answer `Describe`, `CountNoisily` or its `Receipt`, and refuse any other question."""
        match request.question:
            case Describe():
                left, delta = self.ledger.epsilon_left(), self.ledger.delta
                status = SiteStatus(self.name, release="private", epsilon_left=left, delta=delta)
                own = self.ledger.epsilon_left_for(request.analyst)
                return describing(
                    replace(status, rows_per_person=self.rows_per_person, own_epsilon_left=own)
                )
            case Receipt(CountNoisily() as question):
                self.ledger.mark_received(_key(question))
                return Reply(sites=(Contribution(self.name),))
            case CountNoisily() as question:
                require_declared(question.selection, TERMS)
                counts, stored = self._answer(question, request, cancellation)
                return Reply({ALL: counts}, (self.contribution(counts.nodes.nbytes, stored),))
        raise RefusedError(TERMS)

    def contribution(self, size: int, stored: str | None) -> Contribution:
        """What a reply says of this site, given its payload and the date of a stored answer."""
        return Contribution(self.name, size, stored=stored, rows_per_person=self.rows_per_person)

    def _answer(
        self, question: CountNoisily, request: Request, cancellation: Cancellation
    ) -> tuple[NoisyCounts, str | None]:
        """The counts, and their date if they were stored."""
        key, epsilon = _key(question), question.epsilon
        answer = self.ledger.look_up(
            key, epsilon, request.analyst, reuse=request.reuse, fresh=request.fresh
        )
        if question.dry_run:
            return self.count(question, cancellation), answer.stored if answer else None
        if answer is None:
            content = wire.encode(self.count(question, cancellation))
            cancellation.check()
            answer = self.ledger.buy(key, epsilon, request.analyst, content, fresh=request.fresh)
        return wire.decode(NoisyCounts, answer.content), answer.stored

    def count(
        self, question: CountNoisily, cancellation: Cancellation, variance: float | None = None
    ) -> NoisyCounts:
        """A new answer, or a share with this `variance`. It must be paid for before it leaves."""
        present = self.shard.columns()
        for column in question.selection.used_columns:
            position_of(column, present)
        try:
            delta, rows = self.ledger.delta, self.rows_per_person or 1
            return count_noisily(self.shard, question, cancellation, delta, rows, variance)
        except (CancelledError, UnreachableError):
            raise
        except Exception as error:
            log.warning("cannot count: %s (%s)", error, getattr(error, "detail", None))
            raise DataError("it cannot read its data; its log says why") from None


def _key(question: CountNoisily) -> bytes:
    """What the ledger knows a question by."""
    return hashlib.sha256(wire.encode(replace(question, dry_run=False))).digest()

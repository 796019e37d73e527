"""The level `private` with a roster: only masked shares of a noisy total leave."""

import hashlib
import struct
from dataclasses import dataclass, replace

from dkde.common.errors import RefusedError
from dkde.common.privacy.counts import TERMS, CountNoisily, NoisyCounts, ShareTerms
from dkde.common.privacy.declared import require_declared
from dkde.common.privacy.mask_protocol import Offers
from dkde.common.privacy.masks import Member
from dkde.common.privacy.noise import share_of_variance
from dkde.common.privacy.receipt import Receipt
from dkde.common.privacy.shared_noise import Draw, OfferDrawKey, SendDrawShare, as_share
from dkde.common.protocol import wire
from dkde.common.protocol.messages import ALL, Reply, Request
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.status import Describe, Descriptions, Masking, describing
from dkde.site_node.ledger import Answer
from dkde.site_node.private import ReleasePrivate

# After the question's hash, a key of the ledger holds the draw's number and variance.
_DRAW = struct.Struct(">Id")


@dataclass(frozen=True)
class ReleaseShared(ReleasePrivate):
    """The node of a private site that shares the noise with its roster."""

    member: Member

    def ask(self, request: Request, cancellation: Cancellation) -> Reply:
        """Answer `Describe`, a dry run or a step of a draw, and refuse any other question."""
        roster = self.member.roster
        match request.question:
            case Describe():
                (status,) = super().ask(request, cancellation).total(Descriptions).sites
                masking = Masking(roster.names, roster.digest.hex(), 0, ())
                return describing(replace(status, masking=masking))
            case CountNoisily(dry_run=True) as question:
                return self._propose(question, request, cancellation)
            case CountNoisily():
                raise RefusedError("it answers only under masks, with its whole roster")
            case OfferDrawKey(run):
                self._admit(run.draw, request, cancellation)
                offers = Offers((self.member.offer(run, request.analyst),))
                return Reply({ALL: offers}, (self.contribution(0, None),))
            case SendDrawShare(run, offered):
                masks = self.member.masks(run, request.analyst, offered)
                answer = self._share(run.draw, request, cancellation)
                sums = wire.decode(NoisyCounts, answer.content).nodes
                own = self.contribution(sums.nbytes, answer.stored)
                return Reply({ALL: masks.hide(as_share(sums))}, (own,))
            case Receipt(OfferDrawKey(run)):
                self.ledger.mark_received(self._key(run.draw))
                return Reply(sites=(self.contribution(0, None),))
        raise RefusedError(TERMS)

    def _propose(
        self, question: CountNoisily, request: Request, cancellation: Cancellation
    ) -> Reply:
        """Say what noise it needs of each member, and whether to repeat its last draw."""
        alone, variance = self._needs(question, cancellation)
        prefix, roster = self._prefix(question), self.member.roster
        keys = self.ledger.questions(prefix)
        answer = self.ledger.look_up(
            max(keys, default=prefix),
            question.epsilon,
            request.analyst,
            reuse=request.reuse,
            fresh=request.fresh,
        )
        number = 0
        if keys:
            last, _ = _DRAW.unpack(max(keys).removeprefix(prefix))
            number = last if answer else last + 1
        terms = ShareTerms(roster.names, roster.digest, variance, number)
        own = self.contribution(0, answer.stored if answer else None)
        return Reply({ALL: replace(alone, sharing=(terms,))}, (own,))

    def _needs(
        self, question: CountNoisily, cancellation: Cancellation
    ) -> tuple[NoisyCounts, float]:
        """Its answer to a dry run, and the least variance that each member must add."""
        require_declared(question.selection, TERMS)
        alone = self.count(replace(question, dry_run=True), cancellation)
        members = len(self.member.roster.names)
        return alone, share_of_variance(alone.node_variance, members, question.bumps.norm)

    def _admit(self, draw: Draw, request: Request, cancellation: Cancellation) -> Answer | None:
        """Refuse too little noise, or a draw that it cannot afford. Gives any stored share."""
        if draw.variance < self._needs(draw.question, cancellation)[1]:
            raise RefusedError("the draw has less noise than its ε and δ call for")
        key = self._key(draw)
        reuse = request.reuse or bool(self.ledger.questions(key))
        return self.ledger.look_up(key, draw.question.epsilon, request.analyst, reuse=reuse)

    def _share(self, draw: Draw, request: Request, cancellation: Cancellation) -> Answer:
        if stored := self._admit(draw, request, cancellation):
            return stored
        content = wire.encode(self.count(draw.question, cancellation, draw.variance))
        cancellation.check()
        # Never as fresh, so the ledger holds one share for a draw, whoever else is writing.
        return self.ledger.buy(self._key(draw), draw.question.epsilon, request.analyst, content)

    def _key(self, draw: Draw) -> bytes:
        """Longer than the key of a whole answer, so a share is never sent as one."""
        return self._prefix(draw.question) + _DRAW.pack(draw.number, draw.variance)

    def _prefix(self, question: CountNoisily) -> bytes:
        asked = wire.encode(replace(question, dry_run=False))
        return hashlib.sha256(asked).digest() + self.member.roster.digest

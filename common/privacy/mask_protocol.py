"""A masked summation takes two exchanges: each site offers a key, and then sends its share."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from dkde.common.errors import expect
from dkde.common.privacy.shares import Layout, Share
from dkde.common.protocol.messages import ALL, Question, Summarise
from dkde.common.protocol.selection import Selection
from dkde.common.summaries.summary import Summary, expect_kind

METHODS = ("auto", "linear", "spline")
# A coordinator of any version knows a masked site's refusal by these words, so they never change.
TERMS = (
    "it releases only masked totals, and accepts a fit over its whole roster with a --range for "
    "every column, the method linear or spline, and no --weights, --counts or --epsilon"
)


@dataclass(frozen=True)
class Run:
    """A question whose answers are to be summed under masks."""

    question: Summarise
    nonce: bytes  # so that a key from an earlier run is refused
    snapshot: bytes = b""  # empty in a fit's first run, which takes it; 0.1.0 refuses any other


@dataclass(frozen=True)
class Offer:
    """A site's public X25519 key for one run, signed together with its roster and the run."""

    name: str
    key: bytes
    signature: bytes


@dataclass(frozen=True)
class Offers(Summary):
    """The sites' offers for one run."""

    offers: tuple[Offer, ...]

    def merge(self, other: Self) -> Self:
        return type(self)(self.offers + other.offers)


def check_offers(summaries: Mapping[str, Summary]) -> None:
    """Refuse a reply to a first exchange that holds anything but offers."""
    for key, summary in summaries.items():
        expect(key == ALL and isinstance(summary, Offers), "it offers no key")


@dataclass(frozen=True)
class Step(Question):
    """One of a run's two exchanges."""

    run: Run

    @property
    def selection(self) -> Selection:
        """The rows and columns that the run is about."""
        return self.run.question.selection


@dataclass(frozen=True)
class OfferKey(Step):
    """The first exchange: each site makes a key for the run."""

    def check(self, summaries: Mapping[str, Summary]) -> None:
        check_offers(summaries)


@dataclass(frozen=True)
class SendShare(Step):
    """The second exchange: given all the offers, each site sends its masked share."""

    offers: tuple[Offer, ...]

    @property
    def snapshot(self) -> bytes:
        """The name of the snapshot to read, which follows from the keys of the run that took it.

        So the coordinator cannot sum one site's early rows with another's later ones.
        """
        keys = b"".join(sorted(offer.key for offer in self.offers))
        return self.run.snapshot or hashlib.sha256(keys).digest()[:16]

    def check(self, summaries: Mapping[str, Summary]) -> None:
        for key, summary in summaries.items():
            share, layout = expect_kind(summary, Share), Layout.of(self.run.question)
            sizes = share.words.shape, len(share.wide)
            expect(key == ALL and sizes == layout.sizes, "its share has the wrong size")

"""A site's answer as integers, laid out by the question alone, and what their total says.

A site that must refuse because of its rows does not say so. It casts a `Veto` instead, under its
masks, and fills the rest of its share with random bytes.
"""

import secrets
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dkde.common import limits
from dkde.common.arrays import Floats
from dkde.common.columns import Kind
from dkde.common.errors import DataError, Error, FormatError, LimitError, RefusedError
from dkde.common.left_out import LeftOut
from dkde.common.privacy.declared import declared_classes
from dkde.common.privacy.integer_moments import IntegerMoments
from dkde.common.protocol.messages import Summarise
from dkde.common.summaries.bins import Bins
from dkde.common.summaries.moments import Measure
from dkde.common.summaries.summary import Summary, expect_kind

WORD_BYTES = 8
# The weight of one row. Of a word's 63 bits, that leaves 33 for the rows of all sites.
_ROW = 2**30
QUANTUM = 1 / _ROW
_MOST_ROWS = 2**33
# A share takes up to 256 MB, and a parent holds one from each child.
_MOST_NODES = 2**25
# Each sum of powers is a field of the wide integer. The bias keeps it positive.
_FIELD_BYTES, _BIAS = 20, 2**120


class Veto(IntEnum):
    """Each is the position of a word, which is zero at the sites that do not cast it."""

    TOO_FEW_ROWS = 0
    BAD_ROWS = 1
    OVERFLOW = 2

    @property
    def reason(self) -> str:
        """Why a site casts it."""
        return _VETOES[self][1]

    def error(self) -> Error:
        """What the analyst is told."""
        kind = _VETOES[self][0]
        return kind(f"a site refuses: {self.reason}; only its own log says which site")


_VETOES = {
    Veto.TOO_FEW_ROWS: (
        RefusedError,
        "it, or one of the classes there, has fewer complete rows than its --min-rows",
    ),
    Veto.BAD_ROWS: (
        DataError,
        "it has a row that cannot be read, or a column that the range or condition does not suit",
    ),
    Veto.OVERFLOW: (LimitError, "it has so many rows that the total could overflow"),
}
# The words after the vetoes. The checksum makes the words of a share add up to zero.
_CHECKSUM, _STAMP, _DROPPED, _KINDS = range(len(Veto), len(Veto) + 4)
# What a site adds to a column's two words. The second word holds four counts of 16 bits.
_KIND_WORDS: Mapping[Kind, tuple[int, int]] = {
    "number": (0, 0),
    "date": (1, 0),
    "timestamp": (1, 1),
    "clock": (0, 2**16),
    "time_of_day": (0, 2**32),
    "duration": (0, 2**48),
}


@dataclass(frozen=True)
class Share(Summary):
    """Integers whose merge is addition modulo their width."""

    words: NDArray[np.uint64]
    wide: bytes  # one long integer, little-endian

    def merge(self, other: Self) -> Self:
        return type(self)(self.words + other.words, add_wide(self.wide, other.wide))


def add_wide(first: bytes, second: bytes, sign: int = 1) -> bytes:
    """Add or subtract two little-endian integers, modulo their width."""
    total = int.from_bytes(first, "little") + sign * int.from_bytes(second, "little")
    return (total & ((1 << 8 * len(first)) - 1)).to_bytes(len(first), "little")


@dataclass(frozen=True)
class Sums:
    """What a share holds, and what the total holds for the whole roster."""

    summaries: Mapping[str, Summary]  # `IntegerMoments` or `Bins`, for each class that has rows
    dropped: int
    stamp: int  # changes with the rows, and says nothing else about them
    kinds: tuple[Kind, ...]
    left_out: LeftOut | None = None


@dataclass(frozen=True)
class Layout:
    """Where each number of a share lies."""

    columns: tuple[str, ...]
    measured: tuple[str, ...]  # the classes whose powers are in the wide integer
    binned: Mapping[str, slice]  # the words that hold each other class's weights
    words: int
    reasons: slice | None = None  # the words that hold a `LeftOut`

    @classmethod
    def of(cls, question: Summarise) -> Self:
        """The layout of the answer. Raises `RefusedError` if it cannot be masked."""
        columns = question.selection.columns
        limits.require("columns under masks", len(columns), limits.NARROW)
        measured = []
        binned = {}
        end = start = _KINDS + 2 * len(columns)
        classes = declared_classes(question.selection)
        for label in (key for each in classes for key in question.keys_of(each)):
            aggregator = question.aggregator_for(label)
            if isinstance(aggregator, Measure):
                measured.append(label)
            elif aggregator and aggregator.grid_nodes:
                binned[label] = slice(end, end + aggregator.grid_nodes)
                end += aggregator.grid_nodes
            else:
                raise RefusedError("it sends only moments and the weights of a whole grid")
        advice = "narrow the ranges, or give a larger tolerance or a budget"
        limits.require("masked grid nodes", end - start, _MOST_NODES, advice)
        if not question.count_reasons:
            return cls(columns, tuple(measured), binned, end)
        reasons = slice(end, end + len(astuple(LeftOut())))
        return cls(columns, tuple(measured), binned, reasons.stop, reasons)

    @property
    def sizes(self) -> tuple[tuple[int], int]:
        """The shape of a share's words and the length of its wide integer, with a check field."""
        fields = len(self.measured) * (len(self.columns) + 1) ** 2
        return (self.words,), (fields + 1) * _FIELD_BYTES

    @property
    def payload_bytes(self) -> int:
        """What a budget is charged for a share."""
        return WORD_BYTES * sum(part.stop - part.start for part in self.binned.values())

    def pack(self, sums: Sums) -> Share:
        """A site's share, before it is masked."""
        words = np.zeros(self.words, np.uint64)
        words[_STAMP], words[_DROPPED] = sums.stamp, sums.dropped
        self._kinds(words)[:] = [_KIND_WORDS[kind] for kind in sums.kinds]
        if self.reasons and sums.left_out:
            words[self.reasons] = astuple(sums.left_out)
        for label, part in self.binned.items():
            if label in sums.summaries:
                bins = expect_kind(sums.summaries[label], Bins)
                words[part][bins.ids] = np.rint(bins.weights * _ROW)
        nothing = IntegerMoments(np.zeros((len(self.columns) + 1,) * 2, object))
        found = (sums.summaries.get(label, nothing) for label in self.measured)
        powers = (expect_kind(each, IntegerMoments) for each in found)
        fields = [value + _BIAS for each in powers for value in each.sums.ravel().tolist()]
        wide = (value.to_bytes(_FIELD_BYTES, "little") for value in (*fields, sum(fields)))
        return _with_checksum(words, b"".join(wide))

    def pack_veto(self, veto: Veto) -> Share:
        """A share that casts a veto, and is otherwise random."""
        words = np.frombuffer(bytearray(secrets.token_bytes(WORD_BYTES * self.words)), np.uint64)
        words[[other for other in Veto if other != veto]] = 0
        return _with_checksum(words, secrets.token_bytes(self.sizes[1]))

    def unpack(self, total: Share, sites: int) -> Sums:
        """What the total of so many sites' shares says. Raises any veto's error."""
        words, side = total.words, len(self.columns) + 1
        if words.sum():
            raise _not_cancelled()
        for veto in Veto:
            if words[veto]:
                raise veto.error()
        *fields, check = (
            int.from_bytes(total.wide[start : start + _FIELD_BYTES], "little")
            for start in range(0, len(total.wide), _FIELD_BYTES)
        )
        if check != sum(fields):
            raise _not_cancelled()
        powers = (np.array(fields, object) - sites * _BIAS).reshape(-1, side, side)
        measured = zip(self.measured, map(IntegerMoments, powers), strict=True)
        summaries: dict[str, Summary] = {key: each for key, each in measured if each.count}
        summaries |= {key: _bins(words[at]) for key, at in self.binned.items() if words[at].any()}
        kinds = tuple(map(_kind_of_total, self.columns, self._kinds(words).tolist()))
        left_out = LeftOut(*words[self.reasons].tolist()) if self.reasons else None
        return Sums(summaries, int(words[_DROPPED]), int(words[_STAMP]), kinds, left_out)

    def _kinds(self, words: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """For each column, the two words that count the sites at which it holds each kind."""
        return words[_KINDS : _KINDS + 2 * len(self.columns)].reshape(-1, 2)


def could_overflow(rows: int, sites: int) -> bool:
    """Whether the total could, were every site as large as this one."""
    return rows * sites >= _MOST_ROWS


def _kind_of_total(column: str, words: list[int]) -> Kind:
    """Each site has checked its column's family against the declared range."""
    dates, counts = words
    held = [kind for kind, (_, unit) in _KIND_WORDS.items() if unit and counts // unit % 2**16]
    if "time_of_day" in held and "duration" in held:
        raise DataError(
            f"column {column!r} holds times of day at one site but durations at another"
        )
    if held:
        return held[-1]
    return "date" if dates else "number"


def _with_checksum(words: NDArray[np.uint64], wide: bytes) -> Share:
    words[_CHECKSUM] = 0
    words[_CHECKSUM] = -int(words.sum()) % 2**64
    return Share(words, wide)


def _bins(words: NDArray[np.uint64]) -> Bins:
    ids = np.flatnonzero(words)
    weights: Floats = words[ids] / _ROW
    firsts = np.flatnonzero(np.diff(ids, prepend=-2) > 1)
    return Bins(ids[firsts], np.diff(firsts, append=len(ids)), weights)


def _not_cancelled() -> Error:
    return FormatError("the masks do not cancel: a share is missing, damaged or from another run")

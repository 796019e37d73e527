"""A small shard's rows, which it sends once in place of summaries that would be larger.

Every value becomes a small whole number, its code. Decimals and tied values are kept exactly.
Other floats lose the bits that the coordinator does not need.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self, TypeVar

import numpy as np

from dkde.common.arrays import Floats, Integers
from dkde.common.errors import expect
from dkde.common.planes import Planes
from dkde.common.summaries.precision import (
    EXACT,
    MAGNITUDE,
    SINGLE,
    Precision,
    has_heavy_tie,
    keys_of,
    values_of,
)
from dkde.common.summaries.summary import Rows
from dkde.common.threads import slices

Columns = TypeVar("Columns", Floats, Integers)

# The copies of the values that exist at one time, while they are coded or decoded.
COPIES = 4
_POWERS = 10.0 ** np.arange(10)
# Decimals are tried on so many values before they are tried on all.
_PROBES = 16
# So many values show a heavy tie, and so many a column of few distinct values.
_TIE_PROBES, _FEW_PROBES = 2**13, 2**9
# Decimals that span fewer steps take no more bytes than rounded floats.
_MOST_STEPS = 2**26
# About what a value's sign and exponent take when they are deflated.
_SIGN_AND_EXPONENT_BITS = 3
# The automatic rule reads so few values exactly, as they cannot show whether they have a grain.
_HANDFUL = 8
# Short columns are packed together, because each piece has a header.
_PIECE_VALUES = 256
_DAMAGED = "its rows are damaged"


@dataclass(frozen=True)
class RowsWanted:
    """Lets a site with few enough rows send those."""

    each: int  # the most rows of one child, with all the sites below it
    total: int  # and of all the children together
    bits: tuple[int, ...]  # to keep of each column, as `Precision.of` counts them
    # While the kernels are unknown: keep all the bits of a column with a heavy tie, and a few more
    # of one that saves them on its signs or exponents.
    cautious: bool = False

    @property
    def most_rows(self) -> int:
        """What the node that receives this may send."""
        return min(self.each, self.total)

    def shared_by(self, members: int) -> Self:
        """What each of so many nodes is told. So a relay sends no more rows than one site would."""
        share = min(self.each, self.total // max(members, 1))
        return replace(self, each=share, total=share)


@dataclass(frozen=True)
class Coding:
    """How one column's values become codes: by a table, as decimals, or else as floats."""

    low: float
    high: float
    table: Planes | None = None  # the gaps between the keys of the distinct values
    decimals: int | None = None
    dropped: int = 0  # of a float's last bits
    is_rounded: bool = False  # whether any of those was set

    @classmethod
    def suiting(cls, values: Floats, low: float, high: float, dropped: int, cautious: bool) -> Self:
        """The coding for a column that may lose so many bits, unless it is decimal or tied."""
        if cautious and (low >= 0 or high <= 0):
            is_narrow = high - low < min(abs(low), abs(high))
            dropped = max(dropped - (_SIGN_AND_EXPONENT_BITS if is_narrow else 1), 0)
        decimals = _decimals(values, max(-low, high))
        if decimals is not None and (high - low) * _POWERS[decimals] < _MOST_STEPS:
            return cls(low, high, decimals=decimals)
        sample = np.sort(values[:: len(values) // (_TIE_PROBES if cautious else _FEW_PROBES) + 1])
        distinct = 1 + np.count_nonzero(sample[1:] != sample[:-1])
        must_be_exact = not dropped or (cautious and len(values) < _HANDFUL)
        if cautious and distinct < len(sample):
            must_be_exact |= has_heavy_tie(*np.unique(sample, return_counts=True), len(sample))
        if decimals is not None and must_be_exact:
            return cls(low, high, decimals=decimals)
        if distinct < len(sample) * (0.8 if must_be_exact else 0.25):
            return cls(low, high, Planes.of(np.diff(keys_of(np.unique(values)), prepend=0)))
        used = int(np.bitwise_or.reduce(values.view(np.int64))) | 1 << EXACT
        spare = (used & -used).bit_length() - 1
        # A value that was stored in single precision may have been recorded in steps.
        if must_be_exact or spare >= min(dropped, EXACT - SINGLE):
            return cls(low, high, dropped=spare)
        return cls(low, high, dropped=dropped, is_rounded=True)

    def encode(self, values: Floats) -> Integers:
        """The codes of the column's values."""
        if self.table:
            return self._distinct(len(values)).searchsorted(values)
        if self.decimals is not None:
            return (np.rint(values * _POWERS[self.decimals]) - self._first_step).astype(np.int64)
        # Counted down from the largest magnitude, near which most values lie.
        codes = values.view(np.int64) & MAGNITUDE
        codes >>= self.dropped
        np.subtract(self._largest, codes, out=codes)
        if self.low < 0:
            codes <<= 1
            codes |= values < 0
        # Walls lie at the extremes, and so do codes for missing values. So those stay exact.
        codes += 2
        codes[values == self.low], codes[values == self.high] = 0, 1
        return codes

    def decode(self, codes: Integers) -> Floats:
        """The values. Raises `FormatError` if they are damaged."""
        expect((self.decimals or 0) < len(_POWERS) and self.dropped <= EXACT, _DAMAGED)
        if self.table:
            values = self._distinct(len(codes)).take(codes, mode="clip")
        elif self.decimals is not None:
            values = (codes + self._first_step) / _POWERS[self.decimals]
        else:
            values = self._floats(codes - 2)
            values[codes == 0], values[codes == 1] = self.low, self.high
        values.clip(self.low, self.high, out=values)
        expect(-np.inf < self.low <= self.high < np.inf and not np.isnan(values).any(), _DAMAGED)
        return values

    def _floats(self, codes: Integers) -> Floats:
        """A rounded value is put in the middle of its cell."""
        bits = (self._largest - (codes >> 1 & MAGNITUDE if self.low < 0 else codes)) << self.dropped
        if self.is_rounded:
            bits |= 1 << self.dropped >> 1
        if self.low < 0:
            bits |= codes << 63
        return bits.view(np.float64)

    @property
    def _first_step(self) -> float:
        return float(np.rint(self.low * _POWERS[self.decimals]))

    @property
    def _largest(self) -> int:
        return int(np.float64(max(abs(self.low), abs(self.high))).view(np.int64)) >> self.dropped

    def _distinct(self, most: int) -> Floats:
        assert self.table is not None
        expect(self.table.count > 0, _DAMAGED)
        return values_of(self.table.values(most).cumsum())


@dataclass(frozen=True)
class CodedRows:
    """Rows by class, and then in the order of their first codes, which are sent as differences."""

    sizes: Mapping[str, int]
    codings: tuple[Coding, ...]  # of the columns, and then of any weights and counts
    pieces: tuple[Planes, ...]  # the codes, column after column

    @classmethod
    def of(cls, classes: Mapping[str, Rows], wanted: RowsWanted) -> Self:
        """Code the rows. Nothing is left of their order."""
        sizes = {label: len(classes[label].values) for label in sorted(classes)}
        tables = [_with_amounts(classes[label]) for label in sizes]
        table = np.concatenate(tables, axis=1) if len(tables) > 1 else tables[0]
        columns = np.add(table, 0.0, order="C")  # without minus zero
        low, high = columns.min(axis=1), columns.max(axis=1)
        dropped = Precision.of(low, high, [*wanted.bits, EXACT, EXACT][: len(columns)]).dropped
        described = zip(columns, low.tolist(), high.tolist(), dropped.tolist(), strict=True)
        codings = tuple(Coding.suiting(*each, wanted.cautious) for each in described)
        codes: Integers = np.array(list(map(Coding.encode, codings, columns)))
        for part in _by_class(codes, sizes).values():
            part[:] = part.take(_order(part), axis=1)
            part[0, 1:] -= part[0, :-1].copy()
        together = max(_PIECE_VALUES // codes.shape[1], 1)
        pieces = [codes[:1], *(codes[1:][part] for part in slices(len(codes) - 1, together))]
        return cls(sizes, codings, tuple(Planes.of(piece.ravel()) for piece in pieces))

    @property
    def count(self) -> int:
        """The number of rows."""
        return sum(self.sizes.values())

    @property
    def payload_bytes(self) -> int:
        """The size of the codes and their tables."""
        tables = [coding.table for coding in self.codings if coding.table]
        return sum(planes.size for planes in (*self.pieces, *tables))

    @property
    def lost(self) -> Integers:
        """For each coding, how many of the values' last bits are lost."""
        return np.array([coding.dropped if coding.is_rounded else 0 for coding in self.codings])

    def decode(self, dimensions: int, has_weights: bool, has_counts: bool) -> dict[str, Rows]:
        """The rows of each class. Raises `FormatError` if they are damaged."""
        has_weights |= has_counts
        width = dimensions + has_weights + has_counts
        expect(len(self.codings) == width and min(self.sizes.values(), default=0) > 0, _DAMAGED)
        total = width * self.count
        expect(sum(piece.count for piece in self.pieces) == total, _DAMAGED)
        codes = np.concatenate([piece.values(total) for piece in self.pieces]).reshape(width, -1)
        for part in _by_class(codes, self.sizes).values():
            part[0] = part[0].cumsum()
        columns = np.array(list(map(Coding.decode, self.codings, codes)))
        expect((columns[dimensions:] > 0).all(), _DAMAGED)
        return {
            label: Rows(
                np.asfortranarray(part[:dimensions].T),
                part[dimensions] if has_weights else None,
                counts=part[-1] if has_counts else None,
            )
            for label, part in _by_class(columns, self.sizes).items()
        }


def _decimals(values: Floats, largest: float) -> int | None:
    """The fewest decimals in which every value can be written, if there are few."""
    if largest >= 2**EXACT:
        return None
    powers = _POWERS[_POWERS * largest < 2**EXACT, None]
    probes = values[:: len(values) // _PROBES + 1]
    for decimals in np.flatnonzero((np.rint(probes * powers) / powers == probes).all(axis=1)):
        if np.array_equal(np.rint(values * powers[decimals]) / powers[decimals], values):
            return int(decimals)
    return None


def _with_amounts(rows: Rows) -> Floats:
    """The rows as (d, n), with any weights and counts below."""
    amounts = [each for each in (rows.weights, rows.counts) if each is not None]
    return np.vstack((rows.values.T, *amounts)) if amounts else rows.values.T


def _by_class(columns: Columns, sizes: Mapping[str, int]) -> dict[str, Columns]:
    ends = accumulate(sizes.values())
    return {
        label: columns[:, end - size : end]
        for (label, size), end in zip(sizes.items(), ends, strict=True)
    }


def _order(codes: Integers) -> Integers:
    """By the first code, and then by a hash of all, which is far faster than by each in turn."""
    if len(codes) == 1:
        return codes[0].argsort()
    room = 63 - int(codes[0].view(np.uint64).max()).bit_length()
    if room < 16:
        return np.lexsort(codes[::-1])
    factors = np.cumprod(np.full(len(codes), 0x5851F42D4C957F2D))
    hashes = (codes * factors[:, None]).sum(axis=0) >> 63 - room & (1 << room) - 1
    return np.argsort(codes[0] << room | hashes)

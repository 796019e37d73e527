"""Cutting delimited text into rows and cells, as RFC 4180 says.

Arrow does the splitting. It would let an unclosed quotation mark swallow the rows below, and it
stops at a row of another length, so the patterns here decide which rows it gets. Like Arrow, they
take CR LF for a line end and then an empty line.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dkde.common.cells import is_missing
from dkde.common.errors import DataError
from dkde.common.tables.reading.lenient import leave_out
from dkde.common.tables.text.lines import LONGEST_ROW, Block

_LONG_LINE = re.compile(rb"[^\r\n]{%d,}" % (LONGEST_ROW + 1))
# Stands for a line that is too long. It is bad too, as its quotation mark is not closed.
_BAD_LINE = b'"...'
# What a crash leaves in place of rows. Some databases write a single NUL for empty text.
_HOLE = bytes(16)
# Arrow drops these usual spellings of a missing value, so that a column with gaps stays plain.
_NULLS = list(filter(is_missing, ("", "NA", "N/A", "NaN", "nan", "NULL", "null", r"\N")))

NOT_UTF8 = "a file is not UTF-8 text; save it as CSV in UTF-8, or as Parquet"
BAD_QUOTES = "a row has a quotation mark that is not closed or not doubled; correct the row"
TOO_LONG = "a row is longer than 2 MB; the file is damaged, or is not a table"
_ZEROS = "a file has a run of NUL bytes, as a crash leaves in place of rows; copy it again"
_TOO_FEW = "a row is ragged: it has fewer cells than the header; correct the row"
_TOO_MANY = (
    "a row is ragged: it has more cells than the header; correct the row, or quote the cells that"
    " hold the delimiter"
)


@dataclass(frozen=True)
class Splitter:
    """Splits text whose rows have `width` cells.

    If `lenient`, no line can change how another is read, as differential privacy needs: each line
    is one row, and a bad one is logged and has only missing values. With `skip_empty`, a line of
    nothing but delimiters is no row.
    """

    delimiter: str
    width: int
    lenient: bool = False
    skip_empty: bool = False

    def whole_rows(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The blocks, cut again so that no quoted cell goes on in the next one."""
        rest = None
        for block in map(self._without_damage, blocks):
            if rest:
                block = replace(rest, data=rest.data + block.data)
            rest = None
            if not (self.lenient or self._is_neatly_quoted(block)):
                block = self._unpadded(block)
                end = next(re.finditer(b"(?>%b)*" % self._row, block.data)).end()
                if end < len(block.data):
                    block, rest = replace(block, data=block.data[:end]), block.after(end)
            yield block
            if rest and len(rest.data) > LONGEST_ROW:
                break
        if rest:
            raise DataError(BAD_QUOTES, rest.quote(0))

    def split(self, block: Block, positions: Collection[int]) -> pa.Table:
        """The columns at these positions, as text. Each is named by its position."""
        if self._suits_arrow(block):
            with suppress(pa.ArrowInvalid):
                return self._parse(block.data, positions)
        try:
            return self._parse(self._tidied(block), positions)
        except pa.ArrowInvalid as error:
            raise DataError(NOT_UTF8, f"{block.place(0)} or below: {error}") from None

    def count(self, block: Block) -> int:
        """The number of rows, with those that are ragged."""
        try:
            return len(self.split(block, ()))
        except DataError:
            return sum(1 for _ in self.rows(block))

    def rows(self, block: Block) -> Iterator[re.Match[bytes]]:
        """Each row. If it fits the header, its group `cells` is the text of its cells."""
        cell, gap, blank = self._cell, self._gap, self._blank + b"\r\n"
        cells = b"%b(?:%b%b){%d}" % (cell, gap, cell, self.width - 1)
        fitting = rb"(?P<cells>%b)(?:%b[ %b]*)?[\r\n]+" % (cells, gap, gap)
        rows = re.finditer(rb"%b|%b|[^\r\n]+" % (fitting, self._row), block.data)
        return (row for row in rows if row[0].strip(blank))

    @property
    def _gap(self) -> bytes:
        return re.escape(self.delimiter).encode()

    @property
    def _quoted(self) -> bytes:
        inside = rb'[^"\r\n]*' if self.lenient else b'[^"]*'
        return b'"%b(?:""%b)*"' % (inside, inside)

    @property
    def _cell(self) -> bytes:
        """The pattern of a cell, in which a quotation mark is text unless it comes first."""
        return rb'(?:%b *| *(?:[^" \r\n%b][^\r\n%b]*)?)' % (self._quoted, self._gap, self._gap)

    @property
    def _row(self) -> bytes:
        return rb"%b(?:%b%b)*[\r\n]" % (self._cell, self._gap, self._cell)

    @property
    def _blank(self) -> bytes:
        """The characters of a line that is no row. DOS ends a file with 1A."""
        spaces = " \t\x1a".replace(self.delimiter, "")
        return (f'{spaces}{self.delimiter}"' if self.skip_empty else spaces).encode()

    def _without_damage(self, block: Block) -> Block:
        data = block.data
        long = _LONG_LINE.match(data)
        if self.lenient:
            return replace(block, data=_BAD_LINE + data[long.end() :]) if long else block
        if b"\0" in data and _HOLE in data:
            raise DataError(_ZEROS, block.place(data.index(_HOLE)))
        if long:
            raise DataError(TOO_LONG, block.place(0))
        return block

    def _is_neatly_quoted(self, block: Block) -> bool:
        """Whether quotation marks only enclose whole cells, or are doubled within those.

        Most blocks pass this quick test, and the patterns judge the others.
        """
        if b'"' not in block.data:
            return True
        codes = np.frombuffer(block.data, np.uint8)
        quotes = np.flatnonzero(codes == ord('"'))
        opening, closing = quotes[::2], quotes[1::2]
        # Before a block's first byte comes its last, which ends a line.
        outside = codes[opening - 1].tobytes() + codes[closing + 1].tobytes()
        if len(quotes) % 2 or outside.translate(None, f'"\r\n{self.delimiter}'.encode()):
            return False
        # At a private site, each line must close what it opens.
        return not (self.lenient and (quotes.searchsorted(block.line_starts) % 2).any())

    def _unpadded(self, block: Block) -> Block:
        """Without the spaces before quoted cells, as in `1, "a"`."""
        if b' "' not in block.data:
            return block
        padded = rb"(?<![^\r\n%b]) *(%b)" % (self._gap, self._quoted)
        return replace(block, data=re.sub(padded, rb"\1", block.data))

    def _suits_arrow(self, block: Block) -> bool:
        """False if Arrow could take a bad or blank line for a row, and not fail."""
        if self.lenient and not self._is_neatly_quoted(block):
            return False
        if self.width > 1 and not self.skip_empty:
            return True
        lines = b"\n" + block.data.replace(b"\r", b"\n")
        return not re.search(b"\n[%b]+\n" % re.escape(self._blank), lines)

    def _tidied(self, block: Block) -> bytes:
        """The block's rows, each with as many cells as the header."""
        block = self._unpadded(block)
        empty = b'""' + self.delimiter.encode() * (self.width - 1)
        tidy, bad = [], []
        for row in self.rows(block):
            tidy.append(row["cells"] or empty)
            if not row["cells"] and row[0].strip(b" \t\r\n,;|"):
                bad.append(row)
        if bad:
            others = f", and {len(bad) - 1:,} more rows" if len(bad) > 1 else ""
            detail = block.quote(bad[0].start()) + others
            if not self.lenient:
                cells = cells_of(bad[0][0].decode(errors="replace"), self.delimiter)
                raise DataError(_TOO_MANY if len(cells) > self.width else _TOO_FEW, detail)
            leave_out("a row is ragged, badly quoted or too long", detail)
        return b"\n".join(tidy)

    def _parse(self, data: bytes, positions: Collection[int]) -> pa.Table:
        # Arrow's threads may free its own memory while Python exits, but not Python's.
        copy = pa.allocate_buffer(1 + len(data))
        with pa.FixedSizeBufferWriter(copy) as writer:
            # After a line end, the start of a row is not taken for a byte-order mark.
            writer.write(b"\n")
            writer.write(data)
        return pyarrow.csv.read_csv(pa.BufferReader(copy), *_options(self, frozenset(positions)))


def cells_of(row: str, delimiter: str) -> list[str]:
    """The cells of one row, of any length. It has none if its quotation marks are astray."""
    if '"' not in row:
        return row.rstrip("\r\n").split(delimiter)
    try:
        return next(csv.reader([row], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []


@lru_cache(maxsize=16)
def _options(
    splitter: Splitter, positions: frozenset[int]
) -> tuple[pyarrow.csv.ReadOptions, pyarrow.csv.ParseOptions, pyarrow.csv.ConvertOptions]:
    names = list(map(str, range(splitter.width)))
    # To Arrow, no columns means all, so one that is not there stands in.
    wanted = list(map(str, positions)) or ["none"]
    return (
        pyarrow.csv.ReadOptions(use_threads=False, block_size=2**30, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=splitter.delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            check_utf8=not splitter.lenient,
            column_types=dict.fromkeys(wanted, pa.string()),
            null_values=_NULLS,
            strings_can_be_null=True,
            include_columns=wanted,
            include_missing_columns=True,
        ),
    )

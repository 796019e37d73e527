"""The delimiter and the header of a text file, from its first lines.

The libraries' sniffers are not used, because they explain a ragged row away: they take all the
rows above for a title, or the whole file for one column.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from pathlib import Path

from dkde.common.cells import Content, family, read_cell
from dkde.common.errors import DataError
from dkde.common.tables.sources.source import File
from dkde.common.tables.text.lines import LONGEST_ROW
from dkde.common.tables.text.splitting import BAD_QUOTES, NOT_UTF8, TOO_LONG, cells_of

Row = list[str]

# In order of preference: a comma is the likeliest to be there for another reason.
_DELIMITERS = "\t;|,"
NO_DELIMITER = "\x1f"
# A quoted cell, whatever the delimiter. The first lines may end within one.
_QUOTED = re.compile(
    r'"(?:(?<![^\n\t;|,]")|(?<=[\t;|,] "))[^"]*(?:""[^"]*)*(?:" *(?![^\n\t;|,])|\Z)'
)
_ROW = re.compile(rf'(?:[^"\n]+|{_QUOTED.pattern}|")*\n?')
# A row number and a value. No value starts with 05, as the decimals of 2,05 do.
_ROW_NAME = re.compile(r'("?)([1-9][0-9]{0,8})\1(?: \S|,(?!0[0-9])\S)')
_ROW_NAMES = (
    "each row has a cell more than the header, as if R had saved its row names; save the table"
    " with row.names = FALSE"
)


@dataclass(frozen=True)
class CsvLayout:
    """How a text file is split into a header and rows of cells."""

    delimiter: str
    names: list[str]
    header_lines: range  # counted from 1. A quoted name may span lines.


# A layout, and the first cells of each column.
Sample = tuple[CsvLayout, Sequence[Sequence[str]]]


def find_layout(file: File, lines: list[bytes]) -> Sample:
    """What a file's first lines show. Below a declared header line, no row has a say."""
    start = b"".join(lines[(file.header_line or 1) - 1 :]).decode("utf-8-sig", "replace")
    start = start.replace("\r\n", "\n").replace("\r", "\n")
    if not start.strip(' \t\n,;|"'):
        raise DataError("a file is empty; it needs at least a header", str(file.path))
    if b"\0" in lines[0]:
        raise DataError(NOT_UTF8, str(file.path))
    if len(lines[0]) == LONGEST_ROW:
        raise DataError(TOO_LONG, f"{file.path}, line 1")
    if file.header_line:
        return _header_layout(start, file.path, file.header_line), []
    return _regular_table(start) or _likeliest_table(start, file.path)


def _regular_table(start: str) -> Sample | None:
    """The table, if each line has a cell for each name in the first. It is quick to find."""
    header, _, below = start.removesuffix("\n").partition("\n")
    layout = None if header.count('"') % 2 else _layout_of_names(header)
    if layout is None:
        return None
    delimiter, width, lines = layout.delimiter, len(layout.names), below.split("\n")
    if width == 1 and ("" in lines or any(each in below for each in _DELIMITERS + " ")):
        return None
    if set(map(str.count, lines, repeat(delimiter))) != {width - 1}:
        return None
    cells = below.replace('"', "").replace("\n", delimiter).split(delimiter)
    return layout, [cells[position::width] for position in range(width)]


def _likeliest_table(start: str, path: Path) -> Sample:
    """The table of which most of the lines are rows."""
    texts = _row_texts(start)
    _, delimiter, width = max(_candidates(texts), key=lambda candidate: candidate[0])
    rows = [cells_of(text, delimiter) for text in texts]
    at = _header(rows, width)
    sample = [row for row in rows[at + 1 :] if len(row) == width or _fits(row, width)]
    above = [index for index in range(at) if _filled(rows[index])]
    line = 1 + "".join(texts[:at]).count("\n")
    place = f"{path}, line {line}: {texts[at].strip()[:200]!r}"
    if not _is_header(rows[at], sample):
        if not above:
            problem = "a file has no header; add a first line that names the columns"
            raise DataError(problem, place)
        if _filled(rows[above[-1]]) == width - 1:
            raise DataError(_ROW_NAMES, place)
        problem = "a file has no header, or its rows are ragged; name each column once"
        raise DataError(problem, place)
    if delimiter == NO_DELIMITER and _are_numbered(texts[at + 1 :]):
        advice = ", or put quotation marks around cells that are whole values"
        raise DataError(_ROW_NAMES + advice, place)
    names, lines = _read_header(texts[at], delimiter, path, line)
    layout = CsvLayout(delimiter, (names + [""] * width)[:width], lines)
    return layout, list(zip(*sample, strict=False))[:width]


@lru_cache(maxsize=16)
def _layout_of_names(line: str) -> CsvLayout | None:
    """The layout that a first line shows, if it has nothing but names."""
    with suppress(DataError):
        layout = _header_layout(line, Path(), 1)
        cells = cells_of(line, layout.delimiter)
        if all(map(_may_be_name, cells)) and not cells[0].startswith("#"):
            return layout
    return None


def _header_layout(start: str, path: Path, line: int) -> CsvLayout:
    """The layout that the header at the `start` of a text shows, whatever the rows below hold."""
    header = _row_texts(start)[0]
    unquoted = _QUOTED.sub("", header)
    delimiter = next((each for each in _DELIMITERS if each in unquoted), NO_DELIMITER)
    return CsvLayout(delimiter, *_read_header(header, delimiter, path, line))


def _row_texts(text: str) -> list[str]:
    """The lines, except that those of one quoted cell stay together."""
    return _ROW.findall(text) if '"' in text else re.findall(".*\n?", text)


def _read_header(header: str, delimiter: str, path: Path, line: int) -> tuple[list[str], range]:
    """The names up to the last that is not blank, and the numbers of their lines."""
    cells = [cell.strip() for cell in cells_of(header, delimiter)]
    breaks = header.count("\n", 0, -1)
    if not cells or (breaks and header.count('"') % 2):
        raise DataError(BAD_QUOTES, f"{path}, line {line}")
    if "\0" in header or "\ufffd" in header:
        raise DataError(NOT_UTF8, str(path))
    # numpy writes its header as a comment.
    names = [cells[0].removeprefix("# "), *cells[1 : _filled(cells)]]
    return names, range(line, line + breaks + 1)


def _candidates(texts: Sequence[str]) -> Iterator[tuple[int, str, int]]:
    """Each way to split the rows, as (the number that it explains, delimiter, width)."""
    bare = _QUOTED.sub(lambda cell: "q" if cell[0].strip('" ') else " ", "".join(texts))
    lines = bare.split("\n")
    best = 0
    for delimiter in filter(bare.__contains__, _DELIMITERS):
        # For each line, the cells up to the last that is filled, and all of them.
        shapes = Counter(
            (filled.count(delimiter) + 1, line.count(delimiter) + 1)
            for line in lines
            if delimiter in line and (filled := line.rstrip(f" \t{delimiter}"))
        )
        for width, _ in shapes:
            count = sum(
                rows for (filled, cells), rows in shapes.items() if filled <= width <= cells
            )
            best = max(best, count)
            yield count, delimiter, width
    if best < len(lines) - lines.count(""):
        _, *others = [text.strip().strip('"') for text in texts if text.strip()]
        is_name = set(bare.lstrip().partition("\n")[0]).isdisjoint(_DELIMITERS)
        yield is_name + sum(map(is_value, others)), NO_DELIMITER, 1


def _header(rows: list[Row], width: int) -> int:
    """The index of the first row of names that is not a comment or set apart as a title."""
    first, titles = None, []
    for index, row in enumerate(rows):
        if not (_filled(row) and _fits(row, width)):
            continue
        cells = row[:width]
        # A frame's index is saved without a name.
        if all(map(_may_be_name, cells if cells[0] else cells[1:])):
            apart = index + 1 < len(rows) and not _filled(rows[index + 1])
            if not (apart or cells[0].startswith("#")):
                return index
            titles.append(index)
        elif first is not None and any(map(is_value, cells)) and (titles or all(cells)):
            titles = titles[-1:]
            break
        first = index if first is None else first
    return titles[0] if titles else first or 0


def _is_header(row: Row, below: Sequence[Row]) -> bool:
    """False if the row has values, and no name above any column of values."""
    if not any(map(is_value, row)):
        return True
    for cell, *cells in zip(row, *below, strict=False):
        above = family(_content(cell))
        values = {family(_content(each)) for each in cells} - {"text", None}
        # Above numbers, 24h or 08:00 is a name too.
        if values and above in ("text", "duration") and above not in values:
            return True
    return False


def _are_numbered(texts: Sequence[str]) -> bool:
    """Whether lines such as `1 160` or `1,40` start with row numbers, and are not one value each.

    Row numbers all differ. Those of a subset rise, with gaps. Shuffled ones lie in so short a range
    that values there would not all differ.
    """
    matches = [_ROW_NAME.match(text) for text in texts if text.strip()]
    numbers = [int(match[2]) for match in matches if match]
    count = len(matches)
    if count < 2 or len(set(numbers)) < count:
        return False
    if numbers == sorted(numbers):
        return count > 2 or numbers == [1, 2]
    return max(numbers) <= count**2 / 10


def _fits(row: Row, width: int) -> bool:
    """True if the row has `width` cells, apart from empty ones after the last column."""
    return _filled(row) <= width <= len(row)


def _filled(row: Row) -> int:
    """The number of cells up to the last that is not blank."""
    count = len(row)
    while count and not row[count - 1].strip():
        count -= 1
    return count


def _content(cell: str) -> Content:
    return read_cell(cell, None)[0]


def _may_be_name(cell: str) -> bool:
    """Text, or an amount of time such as 24h."""
    return _content(cell) == "text" or (_content(cell) == "duration" and ":" not in cell)


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a time."""
    return _content(cell) not in ("text", None)

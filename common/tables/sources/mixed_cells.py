"""The text of a cell, for sources in which each cell has its own type.

A column of such cells is read as text, so that no cell decides how another is read.
"""

import pyarrow as pa

from dkde.common.tables.reading.column import Column
from dkde.common.tables.reading.plain import text_column
from dkde.common.tables.sources.source import Scan


def needs_text(name: str, scan: Scan) -> bool:
    """Whether to spell even a column of nothing but numbers."""
    _, use = scan.columns[name]
    return scan.lenient or use == "text"


def spelled_column(cells: list[str | None], name: str, scan: Scan) -> Column:
    """The column of these cells, in which None is a missing value."""
    _, use = scan.columns[name]
    return text_column(pa.array(cells, pa.string()), use, scan.marks.get(name, "."))


def spell_float(number: float) -> str:
    """The number's exact text, in which the point cannot be taken to mark thousands."""
    text = repr(number)
    return f"{text}0" if text[-4:-3] == "." else text

"""Text with so many distinct cells that Python would be slow to read them one by one."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkde.common.dates import needs_order
from dkde.common.tables.column import Text, Typed
from dkde.common.tables.plain import values_from_text

# Arrow's patterns cannot refer back to a separator, so each has its own groups.
_DAY_AND_MONTH = r"^(?:(\d\d)/(\d\d)/|(\d\d)\.(\d\d)\.|(\d\d)-(\d\d)-)(\d{4})"
_AS_ISO = {"dmy": r"\7-\2\4\6-\1\3\5", "mdy": r"\7-\1\3\5-\2\4\6"}


def converted(column: Text) -> Text:
    """The same column, with its plain numbers or times among those that are `parsed`."""
    # A marker such as 01/02/1900 is known only by its text.
    if column.parsed is not None or any(map(needs_order, column.markers)):
        return column
    cells = pa.array([cell if cell.isascii() else None for cell in column.cells], pa.string())
    if column.order:
        cells = pc.replace_substring_regex(cells, _DAY_AND_MONTH, _AS_ISO[column.order])
    read = values_from_text(cells, column.mark or None)
    plain = read if isinstance(read, Typed) else read.parsed
    if plain is None:
        return column
    codes = np.where(np.isnan(plain.numbers())[column.codes], column.codes, -1)
    rest = replace(column, codes=codes, parsed=plain.take(column.codes))
    return rest.take(np.arange(len(codes))).without(column.markers)

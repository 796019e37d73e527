"""A file of Stata, SPSS or SAS, read by pyreadstat. Its header gives each column's type."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dkde.common.errors import DataError
from dkde.common.extras import import_extra
from dkde.common.tables.reading.arrow import from_arrow
from dkde.common.tables.reading.column import Column, Typed
from dkde.common.tables.reading.raw_rows import RawRows
from dkde.common.tables.sources import readstat_times
from dkde.common.tables.sources.source import File, Scan, Table

pyreadstat = import_extra("pyreadstat", "readstat", "reading a Stata, SPSS or SAS file")

# Turns each byte into the character of the same number, so it cannot fail.
_BYTES_AS_TEXT = "latin1"


def open_stata(file: File) -> Table:
    """Open a .dta file. Those of Stata 14 and later are in UTF-8."""
    with file.path.open("rb") as stream:
        is_utf8 = re.search(rb"<release>1(1[89]|2)", stream.read(64))
    encoding = "utf-8" if is_utf8 else "cp1252"
    return ReadstatTable(file.path, pyreadstat.read_dta, readstat_times.STATA, encoding)


def open_spss(file: File) -> Table:
    """Open a .sav or .zsav file."""
    return ReadstatTable(file.path, pyreadstat.read_sav, readstat_times.SPSS)


def open_sas_transport(file: File) -> Table:
    """Open a .xpt file."""
    return ReadstatTable(file.path, pyreadstat.read_xport, readstat_times.SAS)


def open_sas(file: File) -> Table:
    """Open a .sas7bdat file, with the value labels of a catalog beside it."""
    table = ReadstatTable(file.path, pyreadstat.read_sas7bdat, readstat_times.SAS)
    for catalog in (file.path.with_name("formats.sas7bcat"), file.path.with_suffix(".sas7bcat")):
        if catalog.exists():
            table.use_catalog(catalog)
    return table


class ReadstatTable(Table):
    """A file that `read` reads. The `encoding` is that of a file whose header names none."""

    def __init__(
        self,
        path: Path,
        read: Callable[..., Any],
        times: readstat_times.TimeFormats,
        encoding: str = "utf-8",
    ) -> None:
        self.place, self._reader, self._times = str(path), read, times
        _, self._header = self._read(metadataonly=True)
        self._encoding = self._header.file_encoding or encoding
        self._labels = dict(self._header.variable_value_labels)
        self.names = self._header.column_names

    def use_catalog(self, path: Path) -> None:
        """Take value labels from a SAS catalog, which has them by the name of a format."""
        with _errors(path):
            _, catalog = pyreadstat.read_sas7bcat(path, output_format="dict")
        for name, display in self._header.variable_to_label.items():
            if labels := catalog.value_labels.get(display.rstrip("0123456789.")):
                self._labels[name] = labels

    def count_rows(self, skip_empty: bool) -> int:
        if self._header.number_rows is not None:
            return self._header.number_rows
        return sum(len(rows.positions) for rows in self.scan(Scan({}, 2**20, True, skip_empty)))

    def scan(self, scan: Scan) -> Iterator[RawRows]:
        # ReadStat fails at a cell that is not valid in the encoding, which a lenient read may not.
        encoding = _BYTES_AS_TEXT if scan.lenient else None
        stored = self._read(metadataonly=True, encoding=encoding)[1].column_names
        wanted = list({stored[position] for position in scan.positions}) or stored[:1]
        for start in count(0, scan.batch_rows):
            cells, _ = self._read(
                usecols=wanted,
                row_offset=start,
                row_limit=scan.batch_rows,
                encoding=encoding,
                disable_datetime_conversion=True,
            )
            columns = {
                name: self._column(self.names[position], cells[stored[position]], scan.lenient)
                for name, (position, _) in scan.columns.items()
            }
            if length := len(cells[wanted[0]]):
                yield RawRows(columns, range(start, start + length), self.row_place)
            if length < scan.batch_rows:
                return

    def _column(self, name: str, cells: list[Any], undecoded: bool) -> Column:
        held, labels = self._header.readstat_variable_types[name], self._labels.get(name, {})
        if held == "string":
            texts = map(self._decode, cells) if undecoded else cells
            return from_arrow(name, pa.array([labels.get(t, t) for t in texts], pa.large_string()))
        numbers = np.array(cells, np.float64)
        display = self._header.original_variable_types[name] or ""
        if (times := readstat_times.as_times(numbers, display, self._times)) is not None:
            return from_arrow(name, times)
        # Stata and SAS also label their missing codes, which are letters.
        coded = {float(code): text for code, text in labels.items() if not isinstance(code, str)}
        return Typed(numbers.astype(np.float32) if held == "float" else numbers, labels=coded)

    def _decode(self, cell: str | None) -> str | None:
        return cell and cell.encode(_BYTES_AS_TEXT).decode(self._encoding, errors="replace")

    def _read(self, **options: Any) -> Any:
        with _errors(self.place):
            return self._reader(self.place, output_format="dict", **options)


@contextmanager
def _errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise DataError(
            "a Stata, SPSS or SAS file is cut off, damaged or in an unknown encoding; "
            "export it again, in UTF-8",
            f"{path}: {error}",
        ) from None

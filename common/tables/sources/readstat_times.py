"""The dates and times of Stata, SPSS and SAS: numbers that only a display format marks as such.

pyreadstat's own conversion misses many formats, and fails for a whole file at one far-off date.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from dkde.common.arrays import Floats
from dkde.common.durations import clock_text

# A conversion for each pattern of display formats. The first that matches in full is used.
TimeFormats = Mapping[str, Callable[[Floats], pa.Array]]

_DAY = 86_400
_FIRST, _LAST = np.array(["0001-01-01", "9999-12-31T23:59:59"], "M8[s]").astype(float)


def _timestamps(origin: str, unit: float, numbers: Floats) -> pa.Array:
    """From `unit`s of seconds since `origin`. One outside the years 1 to 9999 is missing."""
    seconds = numbers * unit + np.datetime64(origin, "s").astype(float)
    known = (seconds >= _FIRST) & (seconds <= _LAST)
    microseconds = np.rint(np.where(known, seconds, 0) * 1e6).astype(np.int64)
    return pa.array(microseconds, pa.timestamp("us"), mask=~known)


def _dates(origin: str, unit: float, numbers: Floats) -> pa.Array:
    return _timestamps(origin, unit, numbers).cast(pa.date32(), safe=False)


def _periods(months: int, numbers: Floats) -> pa.Array:
    """The first days of periods of so many months, counted from 1960."""
    known = np.abs(numbers) < 1e6
    starts = np.datetime64("1960-01") + np.where(known, numbers, 0).astype(np.int64) * months
    return _dates("1970", _DAY, np.where(known, starts.astype("M8[D]").astype(float), np.nan))


def _weeks(numbers: Floats) -> pa.Array:
    """Stata's year has 52 weeks, of which the first starts on 1 January."""
    years, weeks = np.divmod(numbers, 52)
    starts = _periods(12, years).cast(pa.int32()).to_numpy(zero_copy_only=False)
    return _dates("1970", _DAY, starts + 7 * weeks)


def _clock(unit: float, numbers: Floats) -> pa.Array:
    """As text, so that the rules for cells tell times of day from durations."""
    distinct, codes = np.unique(numbers * unit / _DAY, return_inverse=True)
    texts = [clock_text(days) if abs(days) < 1e6 else None for days in distinct.tolist()]
    return pa.array(texts, pa.string()).take(codes)


def _time_of_day(unit: float, numbers: Floats) -> pa.Array:
    return _clock(unit, numbers % (_DAY / unit))


def _named(*names: str) -> str:
    """A pattern for these formats of SPSS or SAS, with any width."""
    return rf"(?i:{'|'.join(names)})\d*\.?\d*"


STATA: TimeFormats = {
    r"%-?t[cC][Hh][HhMmSsAaPp:._]*": partial(_time_of_day, 1e-3),
    r"%-?t[cC].*": partial(_timestamps, "1960", 1e-3),
    r"%-?t?d.*": partial(_dates, "1960", _DAY),
    r"%-?tw.*": _weeks,
    r"%-?tm.*": partial(_periods, 1),
    r"%-?tq.*": partial(_periods, 3),
    r"%-?th.*": partial(_periods, 6),
}
SPSS: TimeFormats = {
    _named("[AEJS]?DATE", "QYR", "MOYR", "WKYR"): partial(_dates, "1582-10-14", 1),
    _named("DATETIME", "YMDHMS"): partial(_timestamps, "1582-10-14", 1),
    _named("[DM]?TIME"): partial(_clock, 1),
}
SAS: TimeFormats = {
    _named(
        "DATE", "(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?", "MONYY", "YYMON",
        "(WEEK|WORD)DAT[EX]", "JULIAN", "(B|E|IS)8601DA", "NLDATE[A-Z]*", "EURDFD[DE]",
        "YEAR", "QTRR?", "MONTH", "MONNAME", "DAY", "WEEKDAY", "DOWNAME",
    ): partial(_dates, "1960", _DAY),
    _named(
        "DATETIME", "DATEAMPM", "MDYAMPM", "DT(DATE|MONYY|WKDATX|YEAR|YYQC)",
        "(B|E|IS)8601D[NTXZ]", "NLDATM[A-Z]*", "EURDFDT",
    ): partial(_timestamps, "1960", 1),
    _named("TOD", "TIMEAMPM"): partial(_time_of_day, 1),
    _named("TIME", "HHMM", "HOUR", "MMSS", "(B|E|IS)8601TM"): partial(_clock, 1),
}  # fmt: skip


@np.errstate(over="ignore", invalid="ignore")
def as_times(numbers: Floats, display: str, formats: TimeFormats) -> pa.Array | None:
    """The times that the numbers stand for, or None if their display format is not of times."""
    for pattern, convert in formats.items():
        if re.fullmatch(pattern, display):
            return convert(numbers)
    return None

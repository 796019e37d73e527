"""The names of classes. With several labels, a name is their values as a line of CSV.

Names that differ only in case or Unicode form are spellings of one class.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from unicodedata import normalize

from dkde.common.columns import class_name
from dkde.common.errors import OptionError

# Letters of full or half width, and spaces that are wide or do not break. Other compatibility forms
# carry a meaning: 10⁵ is not 105.
_OTHER_WIDTHS = re.compile("[\u00a0\u202f\u3000\uff01-\uffee]+")


def class_key(value: object, labels: int) -> str:
    """The name of a class of so many labels. Several values come as a tuple, or as `a,F`."""
    if isinstance(value, tuple | list) and len(value) == labels:
        parts = list(value)
    else:
        parts = split_key(value, labels) if isinstance(value, str) else [value]
    if len(parts) != labels:
        raise OptionError(f"a class has a value for each of the {labels} labels, unlike {value!r}")
    return join_key(map(class_name, parts))


def join_key(names: Iterable[str]) -> str:
    """The name of the class that has these values. A single one is the name as it is."""
    parts = list(names)
    if len(parts) == 1:
        return parts[0]
    line = io.StringIO()
    csv.writer(line).writerow(parts)
    return line.getvalue().removesuffix("\r\n")


def split_key(key: str, labels: int) -> list[str]:
    """The value of each label, from a class's name."""
    if labels == 1:
        return [key]
    try:
        return next(csv.reader([key], skipinitialspace=True), [])
    except csv.Error:
        raise OptionError(f"{key!r:.80} is not a list of values such as a,F") from None


def class_title(key: str, labels: tuple[str, ...]) -> str:
    """A class in words, as in `arm = a, sex = F`."""
    values = split_key(key, len(labels))
    return ", ".join(f"{label} = {value}" for label, value in zip(labels, values, strict=False))


def folded(name: str) -> str:
    """What all spellings of a name share."""
    name = _OTHER_WIDTHS.sub(lambda found: normalize("NFKC", found[0]), name)
    return normalize("NFC", normalize("NFD", name).casefold())


def spelt_as(names: Iterable[str], known: Collection[str]) -> list[str]:
    """Each name in its `known` spelling, if it has one.

    A name that is itself known stays, since a model of version 0.1.0 may have both a and A.
    """
    spellings = {folded(name): name for name in known}
    exact = set(known)
    return [name if name in exact else spellings.get(folded(name), name) for name in names]


def commonest_spellings(rows: Mapping[str, int], labels: int = 1) -> dict[str, str]:
    """For each class, its name with each label's value as most rows spell it, or else the first."""
    counts = [Counter[str]() for _ in range(labels)]
    for key, count in rows.items():
        for own, value in zip(counts, split_key(key, labels), strict=False):
            own[value] += count
    best = [{folded(value): value for value, _ in reversed(own.most_common())} for own in counts]
    return {
        key: join_key(own[folded(v)] for own, v in zip(best, split_key(key, labels), strict=False))
        for key in rows
    }

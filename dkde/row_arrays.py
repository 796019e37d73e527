"""Weights, counts and labels that `dkde.fit` is given as arrays, in place of columns' names."""

from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

from dkde.common.columns import find_column
from dkde.common.errors import OptionError
from dkde.common.protocol.selection import ROW_OPTIONS
from dkde.common.tables.memory import ExtendedShard, MemoryShard
from dkde.common.tables.opening import open_shard
from dkde.common.tables.raw_shard import RawShard


def with_arrays(
    sources: Mapping[str, Any], shards: Mapping[str, RawShard], options: Mapping[str, Any]
) -> tuple[dict[str, RawShard], dict[str, Any]]:
    """The shards with each array as one more column, and the options that name those columns."""
    added, named = _AddedColumns(sources, shards), dict(options)
    for keyword in ROW_OPTIONS:
        if options.get(keyword) is not None:
            names = added.names_for(keyword, options[keyword])
            if len(names) != 1 and keyword != "label":
                raise OptionError(f"{keyword} must be one column's name, or a value for each row")
            named[keyword] = names if keyword == "label" else names[0]
    extended = {site: ExtendedShard(shards[site], own) for site, own in added.arrays.items() if own}
    return {**shards, **extended}, named


def is_sequence(item: Any) -> bool:
    """Whether `item` holds many values, as opposed to being one."""
    is_sized = hasattr(item, "__len__") and getattr(item, "ndim", 1) > 0
    return is_sized and not isinstance(item, str | bytes)


class _AddedColumns:
    """Collects the arrays of each site, under names that none of its columns has."""

    def __init__(self, sources: Mapping[str, Any], shards: Mapping[str, RawShard]) -> None:
        self._sources, self._shards = sources, shards
        self.arrays: dict[str, dict[str, Any]] = {site: {} for site in shards}

    def names_for(self, keyword: str, given: Any) -> list[Any]:
        """The columns that an option's value stands for."""
        if not is_sequence(given):
            return [given]
        if self._are_names(given):
            return list(given)
        if isinstance(given, Mapping):
            by_site = {str(site): values for site, values in given.items()}
            if by_site.keys() != self._shards.keys():
                raise OptionError(f"give {keyword} for each of {', '.join(self._shards)}")
            return self._add_by_site(keyword, by_site)
        if isinstance(given, list | tuple) and len(given) == len(self._shards):
            by_site = dict(zip(self._shards, given, strict=True))
            if all(is_sequence(v) and len(v) == self._lengths[site] for site, v in by_site.items()):
                return self._add_by_site(keyword, by_site)
        if len(given) == sum(self._lengths.values()):
            return self._add_whole(keyword, given)
        if isinstance(given, list | tuple) and keyword == "label" and any(map(is_sequence, given)):
            return [name for each in given for name in self.names_for(keyword, each)]
        raise self._wrong_length(keyword, given)

    @cached_property
    def _lengths(self) -> dict[str, int]:
        return {site: shard.count_rows() for site, shard in self._shards.items()}

    @cached_property
    def _columns(self) -> list[str]:
        return list(dict.fromkeys(c for shard in self._shards.values() for c in shard.columns()))

    def _are_names(self, given: Any) -> bool:
        """A list of texts names columns, unless it has as many as there are rows."""
        if not isinstance(given, list | tuple) or not all(isinstance(v, str) for v in given):
            return False
        if len(set(given)) < len(given):
            return False
        is_known = all(find_column(name, self._columns) for name in given)
        return is_known or len(given) != sum(self._lengths.values())

    def _add_by_site(self, keyword: str, given: Mapping[str, Any]) -> list[str]:
        for site, values in given.items():
            if not is_sequence(values) or len(values) != self._lengths[site]:
                rows = self._lengths[site]
                raise OptionError(
                    f"{keyword} needs a value for each of the {rows:,} rows of {site}"
                )
        first = next(iter(given.values()))
        are_own = all(_is_own_column(self._sources[site], own) for site, own in given.items())
        if are_own and all(values.name == first.name for values in given.values()):
            return [str(first.name)]
        arrays = {site: _table(values).arrays() for site, values in given.items()}
        if len(set(map(len, arrays.values()))) > 1:
            raise OptionError(f"{keyword} must have the same number of columns for each shard")
        return self._add(keyword, first, arrays)

    def _add_whole(self, keyword: str, given: Any) -> list[str]:
        if len(self._shards) == 1:
            return self._add_by_site(keyword, dict.fromkeys(self._shards, given))
        whole, ends = _table(given).arrays(), accumulate(self._lengths.values())
        arrays = {
            site: [array[end - length : end] for array in whole]
            for (site, length), end in zip(self._lengths.items(), ends, strict=True)
        }
        return self._add(keyword, given, arrays)

    def _add(self, keyword: str, given: Any, arrays: Mapping[str, list[Any]]) -> list[str]:
        """A series or a frame lends its names. Other arrays are called after the option."""
        lent, names = getattr(given, "columns", [getattr(given, "name", None)]), []
        for position in range(len(next(iter(arrays.values())))):
            name = lent[position] if position < len(lent) else None
            if not (name and isinstance(name, str)) or find_column(name, self._columns):
                name = keyword
            stem, number = name, 1
            while find_column(name, self._columns):
                number += 1
                name = f"{stem}{number}"
            self._columns.append(name)
            names.append(name)
            for site, own in arrays.items():
                self.arrays[site][name] = own[position]
        return names

    def _wrong_length(self, keyword: str, given: Any) -> OptionError:
        rows = " + ".join(f"{length:,}" for length in self._lengths.values())
        each = ", or an array for each shard" if len(self._shards) > 1 else ""
        return OptionError(
            f"{keyword} has {len(given):,} values, and there are {rows} rows; "
            f"give a value for each row{each}"
        )


def _table(values: Any) -> MemoryShard:
    table = open_shard(values)
    assert isinstance(table, MemoryShard)
    return table


def _is_own_column(source: Any, values: Any) -> bool:
    """Whether `values` is `source[name]`, which is then no axis of the density by default."""
    name = getattr(values, "name", None)
    if not (hasattr(values, "equals") and isinstance(name, str)):
        return False
    is_there = name in list(getattr(source, "columns", ()))
    return is_there and type(source[name]) is type(values) and bool(values.equals(source[name]))

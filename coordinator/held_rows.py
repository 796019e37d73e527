"""The rows that small sites have sent, from which the coordinator answers for them.

They last as long as the fit. The model is made from their summaries, as from any site's.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from dkde.common import memory
from dkde.common.arrays import Floats, Integers
from dkde.common.errors import Error, expect
from dkde.common.protocol.answers import finished, summarise_classes, with_shape
from dkde.common.protocol.coded_rows import COPIES, RowsWanted
from dkde.common.protocol.messages import ALL, Contribution, Reply, Summarise, merge_by_class
from dkde.common.protocol.node import Cancellation
from dkde.common.summaries.summary import Rows, Summary, joined_by_class, merge_all
from dkde.common.threads import parallel_map

# Sites are summarised together while they have no more values than this.
_BATCH_VALUES = 2**17


@dataclass(frozen=True)
class _Held:
    site: Contribution  # without its rows
    classes: Mapping[str, Rows]
    lost: Integers  # of each column's last bits


@dataclass
class HeldRows:
    """Those of one fit."""

    cancellation: Cancellation
    wanted: RowsWanted | None = None  # in the next round only
    payloads: Counter[str] = field(default_factory=Counter)  # the rows' bytes, by site
    _held: dict[str, _Held] = field(default_factory=dict)

    @property
    def sites(self) -> tuple[Contribution, ...]:
        """The sites that need not be asked again."""
        return tuple(each.site for each in self._held.values())

    @property
    def are_rounded(self) -> bool:
        """Whether any value is not exact."""
        return any(each.lost.any() for each in self._held.values())

    def want(self, wanted: RowsWanted) -> None:
        """Let sites send rows in the next round, as far as those that are held leave room."""
        held = sum(len(rows.values) for own in self._held.values() for rows in own.classes.values())
        self.wanted = replace(wanted, total=max(wanted.total - held, 0))

    def rounded_range(self) -> tuple[Floats, Floats]:
        """Each column's least and greatest value, apart from each site's own, which are exact."""
        lows, highs = [], []
        for held in self._held.values():
            values = np.concatenate([rows.values.T for rows in held.classes.values()], axis=1)
            low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
            lows.append(np.where(values > low, values, high).min(axis=1))
            highs.append(np.where(values < high, values, low).max(axis=1))
        return np.min(lows + highs, axis=0), np.max(lows + highs, axis=0)

    def keep_if(self, is_fine: Callable[[Integers], bool]) -> bool:
        """Judge each site's rows by the bits that each column has lost. True if all pass.

        The others are forgotten, so that their sites are asked again.
        """
        before, held = len(self._held), self._held.items()
        self._held = {name: own for name, own in held if is_fine(own.lost)}
        return len(self._held) == before

    def complete(self, question: Summarise, reply: Reply, *, is_first: bool) -> Reply:
        """Keep any rows in the reply, and add the summaries of all that are held."""
        sites = {site.name: self._keep(site, question) for site in reply.sites}
        self.wanted = None
        if not self._held:
            return reply

        def summarise(batch: list[_Held]) -> Mapping[str, Summary]:
            classes = joined_by_class(held.classes for held in batch)
            try:
                found = summarise_classes(question, classes, self.cancellation)
            except Error as error:
                if len(batch) > 1:
                    # One at a time, to name the site.
                    for held in batch:
                        summarise([held])
                    raise
                raise _at(batch[0].site, error) from None
            if is_first:
                sites[batch[0].site.name] = with_shape(batch[0].site, question, found)
            return found

        # The first reply describes each site's own columns.
        batches = self._batches(0 if is_first else _BATCH_VALUES)
        total = merge_all(parallel_map(summarise, batches), merge_by_class) or {}
        summaries = merge_by_class(reply.summaries, finished(question, total, self.cancellation))
        return replace(reply, summaries=summaries, sites=tuple(sites.values()))

    def _keep(self, site: Contribution, question: Summarise) -> Contribution:
        if (coded := site.coded_rows) is None:
            return site
        selection, dimensions = question.selection, len(question.selection.columns)
        try:
            most = self.wanted.each if self.wanted else 0
            expect(coded.count <= most, "it sent rows that were not asked for")
            memory.require(COPIES * 8 * coded.count * dimensions, "hold a site's rows")
            classes = coded.decode(dimensions, bool(selection.weights), bool(selection.counts))
            counts = {label: rows.count for label, rows in classes.items()}
            is_labelled = ALL not in counts if selection.labels else list(counts) == [ALL]
            expect(is_labelled, "it holds a class that was not asked for")
            expect(counts == dict(site.rows), "its rows are not those that it counts")
        except Error as error:
            raise _at(site, error) from None
        self.payloads[site.name] += coded.payload_bytes
        site = replace(site, coded_rows=None, payload_bytes=0)
        self._held[site.name] = _Held(site, classes, coded.lost[:dimensions])
        return site

    def _batches(self, most_values: int) -> list[list[_Held]]:
        batches: list[list[_Held]] = []
        room = 0
        for held in self._held.values():
            values = sum(rows.values.size for rows in held.classes.values())
            if values > room:
                batches.append([])
                room = most_values
            batches[-1].append(held)
            room -= values
        return batches


def _at(site: Contribution, error: Error) -> Error:
    return type(error)(f"site {site.name}: {error}")

"""What a parent asks of a node, and what comes back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from dkde.common import errors, limits, memory
from dkde.common.arrays import Floats
from dkde.common.axes import Axis, corners_on_scales
from dkde.common.beyond_limits import BeyondLimit
from dkde.common.columns import PLURALS, Kind, joint_kind
from dkde.common.errors import expect
from dkde.common.left_out import LeftOut
from dkde.common.protocol.coded_rows import CodedRows, RowsWanted
from dkde.common.protocol.selection import Selection
from dkde.common.strata import Strata, part_keys
from dkde.common.summaries.precision import Precision
from dkde.common.summaries.summary import Aggregator, Summary, expect_kind

T = TypeVar("T")

# The key of a summary of all rows. No class has this name, as an empty label is a missing value.
ALL = ""
DEFAULT_TIMEOUT = 30.0
# A site's own quantiles of a column. They place any share of its rows to about 3%.
QUANTILES = 32


class Question(ABC):
    """What every site is to answer with summaries."""

    @abstractmethod
    def check(self, summaries: Mapping[str, Summary]) -> None:
        """Raise `FormatError` unless these summaries answer the question."""


@dataclass(frozen=True)
class Summarise(Question):
    """Summarise each class of the selected rows by its aggregator, or by the one under `ALL`.

    Rows are first mapped to the scales of the `axes`. With `strata`, each class's rows are then
    divided among them, and every stratum has its own key, aggregator and summary.
    """

    selection: Selection
    aggregators: Mapping[str, Aggregator]
    seed: int = 0
    axes: tuple[Axis, ...] = ()
    strata: Strata | None = None
    count_reasons: bool = False  # whether a masked share holds a `LeftOut`; 0.1.0 refuses this
    precision: Precision | None = None  # to which the values are rounded before all else

    def __post_init__(self) -> None:
        columns = len(self.selection.columns)
        expect(len(self.axes) in (0, columns), "the request is for another number of columns")

    @property
    def range_box(self) -> tuple[Floats, Floats]:
        """The corners of the declared ranges, on the axes' scales."""
        return corners_on_scales(self.axes, *self.selection.range_box)

    def keys_of(self, label: str) -> list[str]:
        """The keys of one class's summaries."""
        return part_keys(label, len(self.strata or ()))

    def aggregator_for(self, label: str) -> Aggregator | None:
        """The aggregator for a class, or None if that class is not wanted."""
        return self.aggregators.get(label) or self.aggregators.get(ALL)

    def check(self, summaries: Mapping[str, Summary]) -> None:
        for label, summary in summaries.items():
            aggregator = self.aggregator_for(label)
            is_expected = self.strata or (label == ALL) == (not self.selection.labels)
            if aggregator is None or not is_expected:
                raise errors.FormatError("it holds a class that was not asked for")
            aggregator.check(summary, len(self.selection.columns))


@dataclass(frozen=True)
class Request:
    """A question, with whom it is for and how long to wait for them."""

    question: Question
    analyst: str = ""  # who asked, for the audit logs
    route: tuple[str, ...] = ()  # the sites that passed this on, so that a cycle shows
    sites: tuple[str, ...] = ()  # only these answer, though others relay; all do if it is empty
    skip: tuple[str, ...] = ()  # known to be down, and not worth another wait
    timeout: float = DEFAULT_TIMEOUT  # seconds for which a site may be unreachable or silent
    # For a private site that has answered the question before: pay again, or repeat that answer.
    fresh: bool = False
    reuse: bool = False
    snapshot: bytes = b""  # the name under which a site keeps the rows as it first read them
    ends_fit: bool = False  # with `Describe`: the snapshot need no longer be held open
    rows_wanted: RowsWanted | None = None  # lets a small site at the level `rows` send its rows

    def __post_init__(self) -> None:
        if self.rows_wanted and isinstance(self.question, Summarise):
            is_valid = len(self.rows_wanted.bits) == len(self.question.selection.columns)
            expect(is_valid, "the request is for another number of columns")


@dataclass(frozen=True)
class Contribution:
    """One site's part in a reply. What its level of release withholds stays empty."""

    name: str
    payload_bytes: int = 0
    rows: Mapping[str, int] = field(default_factory=dict)  # used, by class
    dropped: int | None = None
    fingerprint: int | None = None
    kinds: tuple[Kind, ...] = ()  # by axis; empty if the site has no rows
    means: tuple[float, ...] = ()  # with `deviations`, in the first round only
    deviations: tuple[float, ...] = ()
    stored: str | None = None  # the date of a private site's answer, if it is not new
    rows_per_person: int | None = None  # if a private site protects people
    left_out: LeftOut | None = None  # also None from a site of 0.1.0
    # After a survey: each column's values at the middles of `QUANTILES` equal shares of its rows.
    quantiles: tuple[float, ...] = ()
    holds_snapshot: bool = False  # whether it wants to be told when the fit ends
    rows_before: int | None = None  # of its whole shard at its last fit, if most are gone
    beyond_limits: tuple[BeyondLimit, ...] = ()
    coded_rows: CodedRows | None = None  # in place of its share of the summaries
    effective_rows: float | None = None  # by Kish's formula; with `means`, if there are weights

    def __post_init__(self) -> None:
        expect(all(count > 0 for count in self.rows.values()), "a count of rows is not positive")

    @property
    def shard_rows(self) -> int:
        """All the site's rows, whether used, left out or filtered, as far as it says."""
        filtered = self.left_out.filtered if self.left_out else 0
        return sum(self.rows.values()) + (self.dropped or 0) + filtered


@dataclass(frozen=True)
class Link:
    """The bytes between a site and its parent, as the parent measured them."""

    name: str
    bytes_down: int
    bytes_up: int


@dataclass(frozen=True)
class Failure:
    """Why a site gave no answer. `kind` names a class in `dkde.common.errors`."""

    name: str
    kind: str
    message: str

    @classmethod
    def of(cls, name: str, error: errors.Error) -> "Failure":
        """The failure of site `name` with this error."""
        return cls(name, type(error).__name__, str(error))

    @property
    def is_outage(self) -> bool:
        """True if the site could not be reached, as opposed to answering with an error."""
        return self.kind == errors.UnreachableError.__name__


@dataclass(frozen=True)
class Reply:
    """The merged answer of a site and all below it."""

    summaries: Mapping[str, Summary] = field(default_factory=dict)
    sites: tuple[Contribution, ...] = ()
    links: tuple[Link, ...] = ()
    failures: tuple[Failure, ...] = ()

    def merge(self, other: "Reply") -> "Reply":
        """The reply of both sets of sites."""
        return Reply(
            merge_by_class(self.summaries, other.summaries),
            self.sites + other.sites,
            self.links + other.links,
            self.failures + other.failures,
        )

    def total(self, kind: type[T]) -> T:
        """The summary of a question that is not asked by class."""
        expect(ALL in self.summaries, "the sites sent nothing")
        return expect_kind(self.summaries[ALL], kind)

    def failures_affecting(self, wanted: tuple[str, ...]) -> tuple[Failure, ...]:
        """The failures that matter to a request for the `wanted` sites.

        Such a request goes down every branch, so other sites may fail without harm. But if a wanted
        site is missing from the reply, it may be below any that failed, and then all failures
        matter.
        """
        heard = {site.name for site in self.sites} | {each.name for each in self.failures}
        if wanted and heard.issuperset(wanted):
            return tuple(each for each in self.failures if each.name in wanted)
        return self.failures


def require_room(size: int) -> None:
    """Raise `LimitError` if the summaries of all classes would not fit in one message."""
    advice = "fit fewer classes or columns, or give a budget or a larger tolerance"
    limits.require("bytes over all classes", size, limits.MESSAGE_BYTES, advice)


def merge_by_class(
    first: Mapping[str, Summary], second: Mapping[str, Summary]
) -> dict[str, Summary]:
    """Merge the summaries of each class. A class may be on one side only."""
    merged = dict(first)
    for label, summary in second.items():
        if label in merged:
            size = summary.merging_copies * memory.held_by((merged[label], summary))
            with memory.reserved(int(size), "merge the summaries"):
                summary = merged[label].merge(summary)
        merged[label] = summary
    return merged


def common_kinds(
    columns: tuple[str, ...], found: Mapping[str, tuple[Kind, ...]]
) -> tuple[Kind, ...]:
    """What each column holds, given what it holds in each of several places that have rows."""
    agreed: list[Kind] = []
    found = {place: kinds for place, kinds in found.items() if kinds}
    expect(all(len(kinds) == len(columns) for kinds in found.values()), "a reply is malformed")
    if not found:
        return ()
    for axis, column in enumerate(columns):
        places = {kinds[axis]: place for place, kinds in found.items()}
        # In the order of `Kind`, so that the message does not depend on the places' order.
        held, *others = sorted(places, key=list(PLURALS).index)
        for other in others:
            if (joint := joint_kind(held, other)) is None:
                raise errors.DataError(
                    f"column {column!r} holds {PLURALS[held]} in {places[held]} "
                    f"but {PLURALS[other]} in {places[other]}"
                )
            held = joint
        agreed.append(held)
    return tuple(agreed)

"""`--release` and the options of each level."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dkde.cli.arguments import assignments, listed, ranges
from dkde.cli.connection import Command
from dkde.cli.serving import repeated_option
from dkde.common.columns import class_name, find_column
from dkde.common.declarations import interval
from dkde.common.errors import OptionError
from dkde.common.labels import split_key
from dkde.common.protocol.published import Published

if TYPE_CHECKING:
    from dkde.common.protocol.node import Node
    from dkde.common.tables.reading.lenient import Reading
    from dkde.common.tables.shard import Shard
    from dkde.common.tables.source_shard import SourceShard
    from dkde.site_node.policy import ServedColumns

# Each level's options, of which the first is required.
_LEVELS = {
    "rows": (),
    "masked": ("roster", "min_rows", "labels", "range", "classes"),
    "private": (
        "epsilon_total",
        "epsilon_per_analyst",
        "roster",
        "delta",
        "new_ledger",
        "range",
        "classes",
        "read",
        "header_line",
        "person",
        "rows_per_person",
    ),
}


@dataclass(frozen=True)
class Release:
    """A level of release, with the options that the operator gave for it."""

    level: str
    roster: Path | None
    min_rows: int | None
    labels: str | None
    epsilon_total: float | None
    epsilon_per_analyst: tuple[str, ...]
    delta: float | None
    new_ledger: bool
    range: tuple[str, ...]
    classes: tuple[str, ...]
    read: tuple[str, ...]
    header_line: int | None
    person: str | None
    rows_per_person: int | None

    def __post_init__(self) -> None:
        # An operator who gives another level's option believes in a protection that is not there.
        for level, names in _LEVELS.items():
            for name in names:
                value, option = getattr(self, name), f"--{name.replace('_', '-')}"
                given = value is not None and value is not False and value != ()
                if given and name not in _LEVELS[self.level]:
                    levels = " or ".join(each for each in _LEVELS if name in _LEVELS[each])
                    raise OptionError(f"{option} is for --release {levels}, not {self.level}")
                if not given and level == self.level and name == names[0]:
                    raise OptionError(f"--release {level} needs {option}")
        if self.rows_per_person and self.person is None:
            raise OptionError("--rows-per-person needs --person")

    def reading(self) -> "Reading | None":
        """How a private site reads its files."""
        from dkde.common.tables.reading.lenient import Reading

        if self.level != "private":
            return None
        return Reading(assignments(self.read, "dose=decimal-comma"), self.header_line or 1)

    def described(self, columns: "ServedColumns", files: "SourceShard") -> "ServedColumns":
        """The columns with what the operator declares of them, which is checked here."""
        from dkde.common.tables.reading_check import check_lines, check_reading

        if reading := files.reading:
            check_lines(files)
            columns.verify()
            for name in (*reading.forms, *([] if self.person is None else [self.person])):
                if find_column(name, files.columns()) is None:
                    raise OptionError(f"the data has no column {name!r}")
            check_reading(files, columns.names())
            columns = replace(columns, holds={name: reading.of(name)[0] for name in reading.forms})
        return replace(columns, published=self._published(columns))

    def _published(self, columns: "ServedColumns") -> tuple[Published, ...]:
        published = []
        for name, ends in ranges(self.range).items():
            (column,), span = columns.among_served([name]), interval(ends)
            if not math.isfinite(span.high - span.low):
                raise OptionError("a range needs both of its ends")
            published.append(Published(column, span))
        for text in self.classes:
            name, _, values = text.partition("=")
            classes = tuple(dict.fromkeys(map(class_name, split_key(values, 0))))
            if not (classes and all(classes)):
                raise OptionError(f"expected something like sex=F,M, not {text!r}")
            (column,) = columns.among_served([name])
            if any(each.classes and each.column == column for each in published):
                raise OptionError(f"the classes of {column!r} are given twice")
            published.append(Published(column, classes=classes))
        return tuple(published)

    def _capped(self, shard: "Shard") -> "Shard":
        """The shard, with a cap on each person's rows if the operator asks for one."""
        from dkde.common.tables.raw_shard import RawShard
        from dkde.site_node.people import PeopleShard

        if self.person is None:
            return shard
        if not isinstance(shard, RawShard):
            raise OptionError("--person counts a person's rows in all files, so leave out --dask")
        return PeopleShard(shard, self.person, self.rows_per_person or 1)

    def node(self, name: str, columns: "ServedColumns", state: Path) -> "Node":
        """The node that answers for a shard at this level."""
        from dkde.common.audit import AUDIT_FILE, AuditLog
        from dkde.common.privacy.masks import Member
        from dkde.common.privacy.noise import DEFAULT_DELTA
        from dkde.common.privacy.roster import Roster, read_key
        from dkde.site_node.ledger import Caps, Ledger
        from dkde.site_node.masked import MIN_ROWS, ReleaseMasked
        from dkde.site_node.private import ReleasePrivate
        from dkde.site_node.release_rows import ReleaseRows
        from dkde.site_node.shared import ReleaseShared
        from dkde.site_node.snapshots import Snapshots

        shard = columns.shard
        member = Member(name, read_key(state), Roster.read(self.roster)) if self.roster else None
        if self.level == "masked":
            assert member is not None
            labels = columns.among_served(listed(self.labels))
            audit = AuditLog(state / AUDIT_FILE)
            return ReleaseMasked(name, shard, member, labels, self.min_rows or MIN_ROWS, audit)
        if self.level == "private":
            assert self.epsilon_total is not None
            delta = DEFAULT_DELTA if self.delta is None else self.delta
            shard, unit = self._capped(shard), "row" if self.person is None else "person"
            caps = Caps.parse(self.epsilon_per_analyst)
            ledger = Ledger.open(
                state, self.epsilon_total, delta, new=self.new_ledger, unit=unit, caps=caps
            )
            if member:
                return ReleaseShared(name, shard, ledger, member)
            return ReleasePrivate(name, shard, ledger)
        return ReleaseRows(name, shard, Snapshots(state))


def release_options(command: Callable[..., None]) -> Command:
    """Pass the command a `release`."""

    @click.option(
        "--release",
        type=click.Choice(list(_LEVELS)),
        required=True,
        help="What may leave: anything asked, only totals over a roster, or only noisy counts. "
        "Masks hide whose a row is, not the row. If rows are the secret, choose private, and give "
        "a --roster for less noise.",
    )
    @click.option(
        "--roster",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="masked, private: a line from `dkde site key` for each of three or more sites. "
        "Private sites then share the noise, and trust that at most one helps the coordinator.",
    )
    @click.option(
        "--min-rows",
        metavar="N",
        type=click.IntRange(1),
        help="masked: refuse a fit with fewer rows here in any class.  [default: 10]",
    )
    @click.option("--labels", metavar="A,B", help="masked: the columns that may be a label.")
    @click.option("--epsilon-total", type=float, help="private: what all fits together may spend.")
    @repeated_option(
        "--epsilon-per-analyst",
        metavar="[NAME=]ε",
        help="private: what each analyst, or the one named, may spend of that.",
    )
    @click.option("--delta", type=float, help="private: the δ of that budget.  [default: 1e-6]")
    @click.option(
        "--new-ledger", is_flag=True, help="private: make the ledger, at the first start."
    )
    @repeated_option(
        "--range", metavar="A=LOW:HIGH", help="masked, private: publish a column's range."
    )
    @repeated_option(
        "--classes", metavar="A=X,Y", help="masked, private: publish a column's classes."
    )
    @repeated_option(
        "--read",
        metavar="A=FORM",
        help="private: read a column as decimal-point, decimal-comma, date, duration or text.",
    )
    @click.option(
        "--header-line",
        metavar="N",
        type=click.IntRange(1),
        help="private: the line of a text file that names the columns.  [default: 1]",
    )
    @click.option(
        "--person", metavar="COLUMN", help="private: protect all the rows that share this value."
    )
    @click.option(
        "--rows-per-person",
        metavar="K",
        type=click.IntRange(1, 1000),
        help="private: count a person's first K rows, with K times the noise.  [default: 1]",
    )
    @functools.wraps(command)
    def with_release(release: str, **others: Any) -> None:
        own = {field.name: others.pop(field.name) for field in fields(Release)[1:]}
        command(release=Release(release, **own), **others)

    return with_release

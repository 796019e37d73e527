"""What a site lets its parent ask, and what it says of itself."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from dkde.common import limits
from dkde.common.cells import Content
from dkde.common.columns import column_key, find_column
from dkde.common.errors import Error, OptionError, RefusedError
from dkde.common.limits import Slots
from dkde.common.protocol.messages import ALL, Reply, Request
from dkde.common.protocol.node import Cancellation, Node
from dkde.common.protocol.published import Published, require_kind, require_published
from dkde.common.protocol.selection import Selection
from dkde.common.protocol.status import Describe, Descriptions, describing
from dkde.common.rpc.certificates import expiry_of
from dkde.common.rpc.faults import public_error
from dkde.common.rpc.identity import Tls
from dkde.common.tables.shard import Shard
from dkde.common.version import VERSION
from dkde.common.watchdog import Watchdog
from dkde.site_node.admission import admitted


@dataclass(frozen=True)
class ServedColumns:
    """The columns of a shard that its operator lists. None lists them all."""

    shard: Shard
    listed: tuple[str, ...] | None
    published: tuple[Published, ...] = ()
    holds: Mapping[str, Content] = field(default_factory=dict)  # as the operator declares

    def verify(self) -> None:
        """Tell the operator of a shard that cannot be read, or of a misspelt column."""
        present = self.shard.columns()
        for name in self.listed or ():
            if find_column(name, present) is None:
                raise OptionError(f"the data has no column {name!r}, only {', '.join(present)}")

    def names(self) -> tuple[str, ...]:
        """The served columns, as the shard spells them."""
        return self._among(self.shard.columns())

    def among_served(self, names: Iterable[str]) -> tuple[str, ...]:
        """The served spellings of columns that the operator has named for a purpose."""
        served, found = self.names(), []
        for name in names:
            if (column := find_column(name, served)) is None:
                raise OptionError(f"the site serves no column {name!r}, only {', '.join(served)}")
            found.append(column)
        return tuple(found)

    def require(self, used: tuple[str, ...]) -> None:
        """Refuse in the same words whether a column is unlisted or absent."""
        if self.listed is None:
            return
        present = self.shard.columns()
        served = self._among(present)
        for name in used:
            # The shard decides what a name means, and may hold both `age` and an unlisted `Age`.
            alike = {each for each in present if column_key(each) == column_key(name)}
            if name not in served and not (alike and alike <= set(served)):
                raise RefusedError(f"it serves no column {name!r}, only {', '.join(served)}")

    def require_as_described(self, selection: Selection) -> None:
        """Refuse what the operator's description of the columns shows to be a mistake."""
        require_published(selection, self.published)
        for column, holds in self.holds.items():
            require_kind(selection, column, holds)

    def _among(self, present: tuple[str, ...]) -> tuple[str, ...]:
        if self.listed is None:
            return present
        return tuple(dict.fromkeys(filter(None, (find_column(c, present) for c in self.listed))))


@dataclass(frozen=True)
class Policy:
    """Stands before a level of release, with the rules that hold at every level.

    The level answers `Describe` with what it chooses to show, and the rest is added here.
    """

    level: Node
    columns: ServedColumns
    tls: Tls | None = None
    shares_details: bool = False  # only if whoever asks also owns the files
    slots: Slots = field(default_factory=lambda: Slots(limits.CONCURRENT_FITS, "requests"))
    watchdog: Watchdog = field(default_factory=lambda: Watchdog("reading its data"))

    @property
    def name(self) -> str:
        """The site's name."""
        return self.level.name

    def ask(self, request: Request, cancellation: Cancellation) -> Reply:
        """Pass an allowed request to the level. If that stalls, its slot is free again."""
        work = partial(self._answer_publicly, request)
        slot = nullcontext() if isinstance(request.question, Describe) else self.slots
        with slot, admitted(request.question):
            return self.watchdog.run(work, request.timeout, cancellation)

    def _answer_publicly(self, request: Request, cancellation: Cancellation) -> Reply:
        """Any error is made fit to leave the site."""
        try:
            return self._answer(request, cancellation)
        except Exception as raised:
            error = public_error(raised)
            raise error.with_detail() if self.shares_details else error from None

    def _answer(self, request: Request, cancellation: Cancellation) -> Reply:
        question = request.question
        if isinstance(question, Describe):
            return self._describe(request, cancellation)
        if (selection := getattr(question, "selection", None)) is None:
            raise RefusedError(f"it does not answer {type(question).__name__}")
        self.columns.require(selection.used_columns)
        self.columns.require_as_described(selection)
        return self.level.ask(request, cancellation)

    def _describe(self, request: Request, cancellation: Cancellation) -> Reply:
        if self.watchdog.has_stalled:
            # A strict level reads only the header, and would seem ready while its fits stall.
            with suppress(Error):
                self.columns.shard.count_rows()
        shown = self.level.ask(request, cancellation).summaries[ALL]
        assert isinstance(shown, Descriptions)
        status = replace(
            shown.sites[0],
            parent=request.route[-2] if len(request.route) > 1 else None,
            version=VERSION,
            columns=self.columns.names(),
            expires=expiry_of(self.tls),
            published=self.columns.published,
        )
        return describing(status)

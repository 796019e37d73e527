"""What `dkde status` asks, and what it learns of each site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from dkde.common.columns import column_key
from dkde.common.errors import FormatError, expect
from dkde.common.protocol.messages import ALL, Contribution, Question, Reply
from dkde.common.protocol.published import Published
from dkde.common.summaries.summary import Summary, expect_kind


@dataclass(frozen=True)
class Masking:
    """The terms of a site that releases masked totals."""

    roster: tuple[str, ...]
    digest: str  # of the roster's names and keys
    min_rows: int
    labels: tuple[str, ...]
    counts_reasons: bool = True  # for leaving rows out; read as False from a site of 0.1.0


@dataclass(frozen=True)
class SiteStatus:
    """What a site says of itself. What is unknown or withheld is None or empty.

    Attributes
    ----------
    name : str
        The site's name.
    reachable : bool
        False if it is down or silent.
    problem : str or None
        Why a fit would fail at this site.
    parent : str or None
        The relay above it. None if it is directly below the coordinator.
    version : str or None
        Its version of dkde.
    release : str or None
        Its level of release: `rows`, `masked` or `private`.
    columns : tuple of str
        The columns that it serves.
    rows : int or None
        The number of its rows.
    expires : str or None
        When its certificate expires, as an ISO time in UTC.
    epsilon_left, delta : float or None
        A private site's remaining budget, and its δ.
    masking : Masking or None
        A site's `roster` and the roster's `digest`, with a masked site's `min_rows` and `labels`.
    published : tuple of Published
        For each `column` that its operator describes, the `range` and the `classes`.
    rows_per_person : int or None
        If a private site protects people, the most rows of each that it counts.
    own_epsilon_left : float or None
        If a private site caps the ε of the analyst who asks, what that analyst can still spend.

    Examples
    --------
    >>> site = fed.status().sites[0]
    >>> site.name, site.release, site.rows, site.problem
    ('east', 'rows', 600, None)
    """

    name: str
    reachable: bool = True
    problem: str | None = None
    parent: str | None = None
    version: str | None = None
    release: str | None = None
    columns: tuple[str, ...] = ()
    rows: int | None = None
    expires: str | None = None
    epsilon_left: float | None = None
    delta: float | None = None
    masking: Masking | None = None
    published: tuple[Published, ...] = ()
    rows_per_person: int | None = None
    own_epsilon_left: float | None = None

    def serves(self, column: str) -> bool:
        """Tell whether the site serves a column.

        Parameters
        ----------
        column : str
            Its name. Case does not matter, and a space matches an underscore.

        Returns
        -------
        bool

        Examples
        --------
        >>> fed.status().sites[0].serves("Age")
        True
        """
        return column_key(column) in map(column_key, self.columns)


@dataclass(frozen=True)
class Status:
    """The state of a federation, as `Federation.status` found it.

    Attributes
    ----------
    version : str
        The coordinator's version of dkde.
    expires : str or None
        When the coordinator's certificate expires, as an ISO time in UTC.
    sites : tuple of SiteStatus
        Every site that the coordinator knows of.

    Examples
    --------
    >>> [site.name for site in fed.status().sites]
    ['east', 'west']
    """

    version: str
    expires: str | None
    sites: tuple[SiteStatus, ...]

    @property
    def ready(self) -> bool:
        """Whether every site can take part in a fit.

        Returns
        -------
        bool

        Examples
        --------
        >>> fed.status().ready
        True
        """
        return not any(site.problem for site in self.sites)


@dataclass(frozen=True)
class Descriptions(Summary):
    """The statuses of one or more sites."""

    sites: tuple[SiteStatus, ...]

    def merge(self, other: "Descriptions") -> "Descriptions":
        return Descriptions(self.sites + other.sites)


@dataclass(frozen=True)
class Describe(Question):
    """Asks each site for its `SiteStatus`."""

    count_rows: bool = True  # which may take a pass over the shard

    def check(self, summaries: Mapping[str, Summary]) -> None:
        for key, summary in summaries.items():
            sites = expect_kind(summary, Descriptions).sites
            expect(key == ALL and sites, "it describes no site")
            try:
                ends = [datetime.fromisoformat(site.expires) for site in sites if site.expires]
            except ValueError:
                raise FormatError("an expiry is not a time") from None
            expect(all(end.tzinfo for end in ends), "an expiry has no time zone")


def describing(status: SiteStatus) -> Reply:
    """One site's reply to `Describe`."""
    return Reply({ALL: Descriptions((status,))}, (Contribution(status.name),))


def site_statuses(
    reply: Reply, columns: Sequence[str], wanted: tuple[str, ...] = ()
) -> tuple[SiteStatus, ...]:
    """Every site in a reply to `Describe`. One that lacks any of `columns` gets a problem."""
    described = reply.summaries.get(ALL)
    sites = described.sites if isinstance(described, Descriptions) else ()
    failures = reply.failures_affecting(wanted)
    failed = [SiteStatus(each.name, not each.is_outage, each.message) for each in failures]
    known = {site.name: site for site in (*sites, *failed)}
    return (*(_requiring(columns, _with_roster(known, site)) for site in sites), *failed)


def _with_roster(known: Mapping[str, SiteStatus], site: SiteStatus) -> SiteStatus:
    """The status, with a problem if a member of the site's roster is down or disagrees."""
    if site.masking is None:
        return site
    for name in site.masking.roster:
        member = known.get(name)
        if member is None or member.problem:
            return replace(site, problem=f"site {name}, of its roster, does not answer")
        if member.masking is None or member.masking.digest != site.masking.digest:
            return replace(site, problem=f"site {name} does not have the same roster")
    return site


def _requiring(columns: Sequence[str], site: SiteStatus) -> SiteStatus:
    if lacking := [column for column in columns if not site.serves(column)]:
        return replace(site, problem=f"it serves no column {', '.join(map(repr, lacking))}")
    return site

"""What a fit did and what it cost."""

from dataclasses import dataclass

# The paper prices a value at four bytes.
BYTES_PER_VALUE = 4


@dataclass(frozen=True)
class SiteReport:
    name: str
    rows: int | None  # None where the site's level of release withholds it
    dropped: int | None
    payload_bytes: int  # its own local model, which is what a budget is charged
    bytes_up: int  # everything on the link to its parent, in all rounds
    bytes_down: int


@dataclass(frozen=True)
class Report:
    method: str  # the one that was used, never `auto`
    resolution: str  # in words: the grid, the sample or the frequencies chosen
    rule: str  # where the bandwidth came from
    rows: int
    rounds: int
    seconds: float
    centralised_bytes: int  # what sending every row would have cost
    sites: tuple[SiteReport, ...]
    tolerance: float | None = None  # what the model holds; None when only a budget was set
    holds_rows: bool = False
    missing_sites: tuple[str, ...] = ()  # left out of a partial fit
    notes: tuple[str, ...] = ()
    release: str = "rows"
    epsilon: float | None = None
    noise: float | None = None  # its standard deviation at a node, in rows

    @property
    def payload_bytes(self) -> int:
        return sum(site.payload_bytes for site in self.sites)

    @property
    def bytes_up(self) -> int:
        return sum(site.bytes_up for site in self.sites)

    @property
    def bytes_down(self) -> int:
        return sum(site.bytes_down for site in self.sites)

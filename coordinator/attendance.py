"""Which sites take part in a fit, and whether it can go on when some fail."""

from collections.abc import Sequence
from dataclasses import dataclass

from dkde.common.errors import Error, OptionError, UnreachableError, error_named
from dkde.common.protocol.messages import Failure, Reply


class Dropout(Exception):
    """A site that answered an earlier round is gone, so the fit must start again without it."""


@dataclass
class Attendance:
    """The sites of one fit or exact query, from round to round."""

    wanted: tuple[str, ...] = ()  # all, if empty
    min_sites: int | None = None  # None unless a partial fit is allowed
    is_roster: bool = False  # masked sites, of which none may be left out

    members: tuple[str, ...] = ()  # those that answered the last round
    missing: tuple[str, ...] = ()  # wanted, and left out of a partial fit
    down: tuple[str, ...] = ()  # wanted or not, and not waited for again

    @property
    def expected(self) -> tuple[str, ...]:
        """The sites that the next round asks. Empty for all."""
        return self.members or self.wanted

    def record(self, reply: Reply) -> None:
        """Note who answered. Raises the sites' failures, unless a partial fit may go on."""
        # A relay that cannot reach its own shard still passes requests on.
        reached = {link.name for link in reply.links}
        self.down += tuple(f.name for f in reply.failures if f.is_outage and f.name not in reached)

        answered = tuple(site.name for site in reply.sites)
        absent = [name for name in self.expected if name not in answered]
        failures = reply.failures_affecting(self.expected)
        if absent and not failures and not self.wanted:
            # An operator has removed a site from the federation since the last round.
            self.members = ()
            raise Dropout
        if absent and not failures:
            raise OptionError(f"there is no site named {', '.join(absent)}")
        if absent or (failures and not self.expected):
            self._leave_out(absent or [failure.name for failure in failures], failures, answered)
        self._require_enough(answered, ())
        self.members = answered

    def _leave_out(
        self, absent: list[str], failures: Sequence[Failure], answered: tuple[str, ...]
    ) -> None:
        if refusals := [failure for failure in failures if not failure.is_outage]:
            raise _error(refusals)
        if self.is_roster:
            # The totals with and without a site would give that site away.
            raise UnreachableError(f"{_error(failures)}; a masked fit needs its whole roster")
        if self.min_sites is None:
            raise _error(failures)
        self._require_enough(answered, failures)
        self.missing += tuple(dict.fromkeys(absent))
        if self.members:
            self.members, self.wanted = (), answered
            raise Dropout

    def _require_enough(self, answered: tuple[str, ...], failures: Sequence[Failure]) -> None:
        if self.min_sites is not None and len(answered) < self.min_sites:
            shortfall = f"{self.min_sites} sites are needed and {len(answered)} answered"
            raise UnreachableError(f"{shortfall}: {_error(failures)}" if failures else shortfall)


def _error(failures: Sequence[Failure]) -> Error:
    """One line for all, naming together the sites that failed alike."""
    names: dict[str, list[str]] = {}
    for failure in failures:
        names.setdefault(failure.message, []).append(failure.name)
    lines = (
        f"{'sites' if len(sites) > 1 else 'site'} {', '.join(sites)}: {message}"
        for message, sites in names.items()
    )
    return error_named(failures[0].kind, "; ".join(lines))

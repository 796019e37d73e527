"""Who asks something of the coordinator."""

from dataclasses import dataclass, field

from dkde.common.protocol.node import Cancellation

# Everyone's name without TLS.
ANONYMOUS = "anonymous"


@dataclass(frozen=True)
class Caller:
    """Who asks, and the signal that they have stopped waiting."""

    name: str = ANONYMOUS
    role: str | None = None  # in the certificate; None without TLS
    cancellation: Cancellation = field(default_factory=Cancellation)

    @property
    def is_anonymous(self) -> bool:
        """True without TLS, where callers cannot be told apart."""
        return self.role is None

    @property
    def is_operator(self) -> bool:
        """True for the coordinator's own certificate, and for everyone if there are none."""
        return self.is_anonymous or self.role == "coordinator"

    @property
    def as_owner(self) -> str | None:
        """The owner that the caller's new models get."""
        return None if self.is_anonymous else self.name

    def may_change(self, owner: str | None) -> bool:
        """Whether the caller may replace, remove or cancel what has this owner, or none."""
        return self.is_operator or owner in (None, self.name)

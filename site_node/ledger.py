"""What a private site has spent, and the answers that it bought."""

import math
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from dkde.common.errors import OptionError, RefusedError, StorageError
from dkde.common.privacy.counts import check_epsilon
from dkde.common.privacy.noise import DEFAULT_DELTA, check_delta, rho_for
from dkde.common.rpc.logs import log
from dkde.site_node.ledger_file import (
    LEDGER_FILE,
    LOST,
    WITNESS_FILE,
    Debit,
    add_debit,
    checked_answer,
    checked_debits,
    now,
    prepare,
    read_witness,
    seal,
    total_spent,
    transaction,
    write_witness,
)

# For so long, the answer to a fit that failed counts as fresh, so that a retry does not pay twice.
_STILL_FRESH = timedelta(days=1)


class Answer(NamedTuple):
    """An answer that has been paid for."""

    content: bytes
    stored: str | None  # the date on which it was bought, in UTC; None if it is new


@dataclass(frozen=True)
class Caps:
    """The most ε that an analyst may spend: that given for the name, or else the `default`."""

    default: float | None = None
    by_name: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def parse(cls, texts: Sequence[str]) -> "Caps":
        """Read caps such as `1`, for everyone, and `ada=2`."""
        caps: dict[str, float] = {}
        for text in texts:
            name, _, number = text.rpartition("=")
            try:
                cap = float(number)
            except ValueError:
                cap = math.nan
            if not 0 <= cap < math.inf:
                raise OptionError(f"expected a cap such as 1 or ada=2, not {text!r}")
            if name in caps:
                raise OptionError(f"the cap for {name or 'each analyst'} is given twice")
            caps[name] = cap
        default = caps.pop("", None)
        return cls(default, caps)

    def of(self, analyst: str) -> float | None:
        """One analyst's cap, or None if there is none."""
        return self.by_name.get(analyst, self.default)


@dataclass(frozen=True)
class Ledger:
    """All answers together are (`epsilon_total`, `delta`)-differentially private for a `unit`."""

    path: Path
    epsilon_total: float
    delta: float
    unit: str = "row"  # or "person"
    caps: Caps = field(default_factory=Caps)

    @classmethod
    def open(
        cls,
        state: Path,
        epsilon_total: float,
        delta: float = DEFAULT_DELTA,
        *,
        new: bool = False,
        unit: str = "row",
        caps: Caps | None = None,
    ) -> "Ledger":
        """Open and check the ledger in `state`. With `new`, make it; it must be unused."""
        check_epsilon(epsilon_total)
        check_delta(delta)
        rho_for(epsilon_total, delta)  # Fails at start-up if OpenDP is not installed.
        ledger = cls(state.absolute() / LEDGER_FILE, epsilon_total, delta, unit, caps or Caps())
        if not (new or ledger.path.exists()):
            raise StorageError(
                f"there is no ledger at {ledger.path}; restore it, or give --new-ledger "
                "if nothing has ever been released from this data"
            )
        with transaction(ledger.path, "rwc" if new else "rw") as database:
            if prepare(database, new) and not (state / WITNESS_FILE).exists():
                write_witness(ledger.path, checked_debits(database))
            debits = ledger._current_debits(database)
            for debit in debits:
                checked_answer(database, debit)
        # Left in a service's settings, --new-ledger would reset the budget if the file were lost.
        if debits and new:
            raise OptionError(f"the ledger at {ledger.path} is in use; leave out --new-ledger")
        if other := next((debit.unit for debit in debits if debit.unit not in (unit, "")), None):
            raise OptionError(
                f"the answers in the ledger at {ledger.path} protect a {other}, not a {unit}; "
                "keep --person as it was, or begin another budget in a new --state"
            )
        return ledger

    def epsilon_left(self) -> float:
        """The part of `epsilon_total` that has not been spent."""
        with transaction(self.path) as database:
            return float(self._left(self._current_debits(database))[0])

    def epsilon_left_for(self, analyst: str) -> float | None:
        """What an analyst can still spend. None if the analyst has no cap."""
        with transaction(self.path) as database:
            debits = self._current_debits(database)
        own = self._left_of_cap(debits, analyst)
        return None if own is None else float(min(own, self._left(debits)[0]))

    def questions(self, prefix: bytes) -> list[bytes]:
        """The questions that have been paid for and begin with `prefix`, sorted."""
        with transaction(self.path) as database:
            asked = {debit.question for debit in checked_debits(database)}
        return sorted(question for question in asked if question.startswith(prefix))

    def look_up(
        self,
        question: bytes,
        epsilon: float,
        analyst: str,
        *,
        reuse: bool = False,
        fresh: bool = False,
    ) -> Answer | None:
        """The stored answer that is to be sent, or None if a new one is to be bought.

        Raises `RefusedError` if that costs too much, or if the analyst must choose between them.
        """
        with transaction(self.path) as database:
            return self._look_up(database, question, epsilon, analyst, reuse, fresh)

    def buy(
        self, question: bytes, epsilon: float, analyst: str, answer: bytes, *, fresh: bool = False
    ) -> Answer:
        """Pay for `answer` and return it, unless another to the same question came first."""
        with transaction(self.path) as database:
            if stored := self._look_up(database, question, epsilon, analyst, False, fresh):
                return stored
            rho = rho_for(epsilon, self.delta)
            add_debit(database, (question, str(epsilon), rho, analyst, now(), self.unit, 0), answer)
            seal(database)
        # Only now, as a witness that ran ahead of the ledger would stop the site after a crash.
        with transaction(self.path) as database:
            debits = self._current_debits(database)
        log("spent", analyst=analyst, epsilon=epsilon, total=float(total_spent(debits)))
        return Answer(answer, None)

    def mark_received(self, question: bytes) -> None:
        """Record that a fit has had its answer, which is then no longer sent unasked."""
        with transaction(self.path) as database:
            # Damage must not be sealed in.
            checked_debits(database)
            database.execute("UPDATE debits SET received = 1 WHERE question = ?", (question,))
            seal(database)

    def _look_up(
        self,
        database: sqlite3.Connection,
        question: bytes,
        epsilon: float,
        analyst: str,
        reuse: bool,
        fresh: bool,
    ) -> Answer | None:
        debits = self._current_debits(database)
        if last := next((each for each in reversed(debits) if each.question == question), None):
            is_recent = datetime.now(UTC) - datetime.fromisoformat(last.time) < _STILL_FRESH
            if reuse or (not last.received and (is_recent or not fresh)):
                return Answer(checked_answer(database, last), last.time[:10])
            if not fresh:
                raise RefusedError(
                    f"it answered the same question on {last.time[:10]}; give --reuse for that "
                    f"answer, which is free, or --fresh to spend ε = {epsilon:g} on today's rows "
                    "(in Python, reuse=True or fresh=True)"
                )
        elif reuse:
            raise RefusedError("it has no stored answer to this question, so leave out --reuse")
        left, rho_left = self._left(debits)
        if Decimal(str(epsilon)) > left:
            raise RefusedError(f"it has only ε = {float(left):g} left, not {epsilon:g}")
        own = self._left_of_cap(debits, analyst)
        if own is not None and Decimal(str(epsilon)) > own:
            raise RefusedError(
                f"it has only ε = {float(own):g} left for {analyst}, not {epsilon:g}, "
                f"under a cap of {self.caps.of(analyst):g}"
            )
        if rho_for(epsilon, self.delta) > rho_left:
            raise RefusedError(
                f"at its δ of {self.delta:g}, it can no longer afford ε = {epsilon:g}"
            )
        return None

    def _left(self, debits: Sequence[Debit]) -> tuple[Decimal, float]:
        """The ε and ρ that are left. The guarantee rests on ρ, and people read ε."""
        epsilon = Decimal(str(self.epsilon_total)) - total_spent(debits)
        rho = rho_for(self.epsilon_total, self.delta) - math.fsum(each.rho for each in debits)
        return max(epsilon, Decimal(0)), rho

    def _left_of_cap(self, debits: Sequence[Debit], analyst: str) -> Decimal | None:
        """No one knows whose the lost debits were, so they count against every cap."""
        cap = self.caps.of(analyst)
        if cap is None:
            return None
        own = [each for each in debits if each.analyst == analyst or each.question == LOST]
        return max(Decimal(str(cap)) - total_spent(own), Decimal(0))

    def _current_debits(self, database: sqlite3.Connection) -> list[Debit]:
        """Every debit, unless the ledger may be an old copy. Brings the witness up to date."""
        debits, witnessed = checked_debits(database), read_witness(self.path)
        if witnessed is None or witnessed > total_spent(debits):
            known = "is missing or damaged" if witnessed is None else f"says {witnessed}"
            raise StorageError(
                "its ledger is an old copy, or may be, so nothing may leave",
                f"{self.path} has spent ε = {total_spent(debits)}, and {WITNESS_FILE} {known}; "
                "say what has been spent with `dkde ledger settle`",
            )
        if witnessed < total_spent(debits):
            write_witness(self.path, debits)
        return debits

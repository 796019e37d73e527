"""A weighted average of densities."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, reduce

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.density.density import NO_MASS, Density, Footprint
from dkde.common.errors import DataError

# A term whose logarithm is this far below another's is lost in rounding.
_NEGLIGIBLE = 40.0
# A guess stands if it adds less to an estimate than this share of the error that is allowed.
_GUESSED = 0.05
# Where the whole is this many times what its parts trust, their tails add no error to speak of.
_MARGIN = 10.0


class Mixture(Density):
    """Parts with shares of any scale, such as the classes of a model. They have one kernel."""

    def __init__(self, parts: Sequence[Density], shares: Sequence[float] | Floats) -> None:
        given = np.asarray(shares, np.float64)
        self.parts = [part for part, share in zip(parts, given, strict=True) if share > 0]
        self.shares = given[given > 0] / given.sum()

    @property
    def dimensions(self) -> int:
        return self.parts[0].dimensions

    @property
    def footprint(self) -> Footprint:
        parts = [part.footprint for part in self.parts]
        return Footprint(
            parts[0].kernel,
            np.min([part.first for part in parts], axis=0),
            np.max([part.last for part in parts], axis=0),
            np.max([part.widest for part in parts], axis=0),
            np.min([part.narrowest for part in parts], axis=0),
            max(part.reach for part in parts),
            min(part.precision for part in parts),
            any(part.correlated for part in parts),
        )

    def pdf(self, points: Floats) -> Floats:
        return self._average(lambda part: part.pdf(points))

    def logpdf(self, points: Floats) -> Floats:
        if len(self.parts) == 1:
            return self.parts[0].logpdf(points)
        # Most points are near one part and far from others, whose tails then do not matter.
        logs = self._log_average(lambda part: part.rough_logpdf(points))
        if len(faint := np.flatnonzero(logs < self.log_faint)):
            own = points.take(faint, axis=0)
            logs[faint] = self._log_average(lambda part: part.logpdf(own))
        return logs

    @cached_property
    @np.errstate(divide="ignore")
    def log_faint(self) -> float:
        """The log density below which the errors of the parts' `rough_logpdf` could show."""
        least = np.array([part.least_trusted for part in self.parts])
        return float(np.log(_MARGIN * self.shares @ np.where(least < np.inf, least, 0)))

    def estimated(self, error: float) -> Density:
        estimated = _Estimated(self, error)
        return self if all(map(operator.is_, estimated.parts, self.parts)) else estimated

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        return self._average(lambda part: part.on_grid(axes))

    def cdf(self, points: Floats) -> Floats:
        return np.minimum(self._average(lambda part: part.cdf(points)), 1)

    def probability(self, low: Floats, high: Floats) -> float:
        return min(float(self.shares @ [part.probability(low, high) for part in self.parts]), 1.0)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        counts = rng.multinomial(count, self.shares)
        draws = [part.sample(int(own), rng) for part, own in zip(self.parts, counts, strict=True)]
        return np.concatenate(draws).take(rng.permutation(count), axis=0)

    def marginal(self, axes: Sequence[int]) -> Density:
        return Mixture([part.marginal(axes) for part in self.parts], self.shares)

    def conditional(self, given: Mapping[int, float]) -> Density:
        return given_any(self, list(given), np.array([list(given.values())], np.float64))

    def extent(self) -> tuple[Floats, Floats]:
        lows, highs = zip(*(part.extent() for part in self.parts), strict=True)
        return np.min(lows, axis=0), np.max(highs, axis=0)

    def _average(self, query: Callable[[Density], Floats]) -> Floats:
        total = self.shares[0] * query(self.parts[0])
        for part, share in zip(self.parts[1:], self.shares[1:], strict=True):
            total += share * query(part)
        return total

    def _log_average(self, query: Callable[[Density], Floats]) -> Floats:
        pairs = zip(self.parts, self.shares, strict=True)
        return reduce(log_add, (query(part) + np.log(share) for part, share in pairs))


class _Estimated(Mixture):
    """Parts that are estimated where they matter, and only guessed elsewhere."""

    def __init__(self, exact: Mixture, error: float) -> None:
        super().__init__([part.estimated(error) for part in exact.parts], exact.shares)
        self._guesses, self._error = [part.estimated(math.inf) for part in exact.parts], error

    def pdf(self, points: Floats) -> Floats:
        return np.exp(self.logpdf(points))

    def logpdf(self, points: Floats) -> Floats:
        if len(self.parts) == 1:
            return self.parts[0].logpdf(points)
        log_shares = np.log(self.shares)
        logs = np.array([guess.logpdf(points) for guess in self._guesses]) + log_shares[:, None]
        least = logs.max(axis=0) + math.log(_GUESSED * self._error)
        for number, (part, guess) in enumerate(zip(self.parts, self._guesses, strict=True)):
            if part is not guess and len(own := np.flatnonzero(logs[number] > least)):
                logs[number, own] = part.logpdf(points[own]) + log_shares[number]
        return reduce(log_add, logs)


def given_any(mixture: Mixture, axes: Sequence[int], points: Floats) -> Mixture:
    """The density of the other axes, given that these are at one of the points."""
    parts, logs = [], []
    for part, share in zip(mixture.parts, mixture.shares, strict=True):
        with suppress(DataError):
            heights = np.log(share) + part.marginal(axes).logpdf(points)
            for i in np.flatnonzero((heights > -np.inf) & (heights >= heights.max() - _NEGLIGIBLE)):
                parts.append(part.conditional(dict(zip(axes, points[i], strict=True))))
                logs.append(heights[i])
    if not parts:
        raise DataError(NO_MASS)
    return Mixture(parts, np.exp(np.subtract(logs, max(logs))))


@np.errstate(invalid="ignore")
def log_add(first: Floats, second: Floats) -> Floats:
    """As `np.logaddexp`, from functions that numpy vectorises."""
    return np.maximum(first, second) + np.log1p(np.exp(np.fmax(-np.abs(first - second), -700)))

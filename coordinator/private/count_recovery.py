"""From one class's noisy sums of bumps to the likeliest counts of its rows.

First a *pilot*, a mixture of normals, is fitted to the sums by least squares. It gains a normal
only where the sums clear the noise, so it has no mass where there are no rows. The rows are then
taken for a sample of the pilot, and their counts are found by maximum entropy. These follow the
sums in all the detail that clears the noise, and the pilot in the rest. None is negative, and
nothing is clipped.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.privacy.bumps import Bumps, along_axes, starts_near_zero
from dkde.common.scales import Power, Scale, to_scale

# In deviations of the noise. Pure noise reaches this in under one class in a million.
_CLEAR = 7.0
# The fall in χ² that earns a normal its place, beyond 2 for each of its parameters.
# One that lies apart from the others would be a new mode or tail, and must earn more.
_EARNED, _EARNED_APART = 4.0, 20.0
_MOST_NORMALS = 8
# The widths, in cells, at which the sums are searched for rows grow by this factor.
_WIDTH_STEP = 2.0
# Rows that the pilot allows for anywhere, so that it rules nothing out.
_STRAY_ROWS = 1e-3
_STEPS = 30


def log_like_scales(edges: Floats, units: Sequence[float]) -> list[Scale]:
    """Scales for a column that is skewed away from zero, each linear below its unit."""
    if not starts_near_zero(edges[0], edges[-1]):
        return []
    return [Power(0.0, float(f"{unit:.1g}"), 0.0) for unit in units]


@dataclass(frozen=True)
class _Normals:
    """Normals on the cells. Each is exp(a − |Az − b|²/2), with a line of parameters (a, b, A)."""

    places: Floats  # (d, cells): z, at the cells' middles
    log_volumes: Floats

    @classmethod
    def on(cls, edges: Sequence[Floats], scales: Sequence[Scale | None]) -> "_Normals":
        mapped = [to_scale(scale, own) for own, scale in zip(edges, scales, strict=True)]
        mapped = [(own - own[0]) / (own[-1] - own[0]) for own in mapped]
        middles = np.meshgrid(*((own[1:] + own[:-1]) / 2 for own in mapped), indexing="ij")
        widths = np.meshgrid(*map(np.diff, mapped), indexing="ij")
        return cls(np.reshape(middles, (len(edges), -1)), np.log(widths).sum(axis=0).ravel())

    def like(self, counts: Floats) -> Floats:
        """The parameters of a normal with the mass, means and deviations of these counts."""
        shares = counts / counts.sum()
        mean = self.places @ shares
        deviation = np.sqrt((self.places - mean[:, None]) ** 2 @ shares + 1e-12)
        line = np.r_[0, mean / deviation, np.diag(1 / deviation)[self._triangle]]
        line[0] = math.log(counts.sum() / self.counts(line[None]).sum())
        return line

    def counts(self, parameters: Floats) -> Floats:
        """The mixture's rows in each cell."""
        return np.sum([self._normal(line)[0] for line in parameters], axis=0)

    def slopes(self, parameters: Floats) -> Floats:
        """The derivative of `counts` by each parameter."""
        rows, columns = self._triangle
        slopes = []
        for counts, standard in map(self._normal, parameters):
            pull = counts * standard
            slopes += [counts[None], pull, -pull[rows] * self.places[columns]]
        return np.concatenate(slopes)

    @cached_property
    def _triangle(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(len(self.places))

    def _normal(self, line: Floats) -> tuple[Floats, Floats]:
        d = len(self.places)
        matrix = np.zeros((d, d))
        matrix[self._triangle] = line[1 + d :]
        standard = matrix @ self.places - line[1 : 1 + d, None]
        logs = line[0] + self.log_volumes - (standard**2).sum(axis=0) / 2
        return np.exp(np.clip(logs, -60, 60)), standard


@dataclass(frozen=True)
class _Pilot:
    normals: _Normals
    parameters: Floats
    residual: Floats

    @property
    def chi_square(self) -> float:
        return float(self.residual @ self.residual)

    @property
    def counts(self) -> Floats:
        return self.normals.counts(self.parameters)

    def improves_on(self, smaller: "_Pilot") -> bool:
        """Whether the one more normal fits better than it would by chance."""
        counts, before = self.counts, smaller.counts
        gained = np.maximum(counts - before, 0)
        is_apart = gained[counts > 10 * before].sum() > gained.sum() / 4
        needed = (_EARNED_APART if is_apart else _EARNED) + 2 * self.parameters.shape[1]
        return smaller.chi_square - self.chi_square > needed


class Recovery:
    """Recovers counts from sums of these bumps, whose noise has this deviation."""

    def __init__(self, bumps: Bumps, deviation: float) -> None:
        self._bumps, self._deviation = bumps, deviation
        self._d = len(bumps.shape)
        # Sums are held in deviations of the noise.
        self._matrix = bumps.matrix / deviation ** (1 / self._d)
        cells = np.arange(bumps.side)
        widths = np.geomspace(1, bumps.side, round(math.log(bumps.side, _WIDTH_STEP)) + 1)
        self._blobs = [np.exp(-0.5 * ((cells[:, None] - cells) / width) ** 2) for width in widths]
        self._blob_sums = [blobs @ self._matrix.T for blobs in self._blobs]

    @property
    def rows_error(self) -> float:
        """The deviation of the noise in a count of rows that are spread over the whole grid."""
        even = np.linalg.norm(self._matrix.mean(axis=1))
        return float(even**-self._d)

    @property
    def fewest_rows(self) -> float:
        """About the fewest rows that clear the noise, if they are spread over the whole grid."""
        return _CLEAR * self.rows_error

    def counts(self, sums: Floats) -> Floats | None:
        """The rows in each cell, flattened. None if the sums cannot be told from noise."""
        sums = sums / self._deviation
        clearance, blob = self._clearest_blob(sums)
        if clearance < _CLEAR:
            return None
        pilot = self._first_normal(sums, blob)
        while len(pilot.parameters) < _MOST_NORMALS:
            clearance, blob = self._clearest_blob(pilot.residual)
            if clearance <= 0:
                break
            more = np.vstack((pilot.parameters, pilot.normals.like(blob)))
            larger = self._fit(sums, pilot.normals, more)
            if not larger.improves_on(pilot):
                break
            pilot = larger
        expected = self._pruned(sums, pilot).counts + _STRAY_ROWS / len(sums)
        return self._likeliest_sample(sums, expected)

    def _sums_of(self, counts: Floats) -> Floats:
        return along_axes([self._matrix] * self._d, counts)

    def _transposed(self, sums: Floats) -> Floats:
        return along_axes([self._matrix.T] * self._d, sums)

    def _clearest_blob(self, sums: Floats) -> tuple[float, Floats]:
        """Of round heaps of rows at every cell and width, the one that most clears the noise."""
        best, counts = -math.inf, sums
        for blobs, blob_sums in zip(self._blobs, self._blob_sums, strict=True):
            norms = np.linalg.norm(blob_sums, axis=1)
            clearances = along_axes([blob_sums / norms[:, None]] * self._d, sums)
            if clearances.max() > best:
                best = clearances.max()
                cell = np.unravel_index(clearances.argmax(), self._bumps.shape)
                counts = along_axes([blobs[:, [i]] / norms[i] for i in cell], np.array([best]))
        return float(best), counts

    def _first_normal(self, sums: Floats, blob: Floats) -> _Pilot:
        """One normal, with each column on the scale that fits best."""
        edges = self._bumps.edges

        def fit_on(scales: list[Scale | None]) -> _Pilot:
            normals = _Normals.on(edges, scales)
            return self._fit(sums, normals, normals.like(blob)[None])

        scales: list[Scale | None] = [None] * self._d
        best = fit_on(scales)
        for axis in range(self._d):
            for scale in log_like_scales(edges[axis], edges[axis][-1] / np.array([16, 128, 1024])):
                trial = [*scales[:axis], scale, *scales[axis + 1 :]]
                pilot = fit_on(trial)
                if pilot.chi_square > best.chi_square:
                    break
                best, scales = pilot, trial
        return best

    def _pruned(self, sums: Floats, pilot: _Pilot) -> _Pilot:
        """The pilot without any normal that has drifted off, or that later ones made needless."""
        for position in reversed(range(len(pilot.parameters))):
            if len(pilot.parameters) > 1:
                smaller = self._fit(sums, pilot.normals, np.delete(pilot.parameters, position, 0))
                if not pilot.improves_on(smaller):
                    pilot = smaller
        return pilot

    def _fit(self, sums: Floats, normals: _Normals, parameters: Floats) -> _Pilot:
        """Least squares by Levenberg and Marquardt's method, from these parameters."""

        def pilot_at(parameters: Floats) -> _Pilot:
            return _Pilot(normals, parameters, sums - self._sums_of(normals.counts(parameters)))

        pilot, damping = pilot_at(parameters), 1e-3
        for _ in range(_STEPS):
            slopes = self._sums_of(normals.slopes(pilot.parameters))
            curvature, descent = slopes @ slopes.T, slopes @ pilot.residual
            diagonal = np.diag(np.diag(curvature) + 1e-9)
            while True:
                step = np.linalg.solve(curvature + damping * diagonal, descent)
                trial = pilot_at(pilot.parameters + step.reshape(parameters.shape))
                if trial.chi_square < pilot.chi_square:
                    break
                if (damping := damping * 8) > 1e6:
                    return pilot
            gain = pilot.chi_square - trial.chi_square
            pilot, damping = trial, max(damping / 8, 1e-9)
            if gain < 0.05 * max(pilot.chi_square / len(sums), 1):
                break
        return pilot

    def _likeliest_sample(self, sums: Floats, expected: Floats) -> Floats:
        """The counts that minimise χ²/2 plus their relative entropy to those `expected`.

        This is Newton's method on the dual, whose variable ends as the residual.
        """
        from scipy.sparse.linalg import LinearOperator, cg

        def counts_at(dual: Floats) -> Floats:
            return expected * np.exp(np.minimum(self._transposed(dual), 100))

        def cost(dual: Floats) -> float:
            return float(counts_at(dual).sum() + dual @ (dual / 2 - sums))

        dual = np.zeros(len(sums))
        for _ in range(_STEPS):
            counts = counts_at(dual)

            def curvature(v: Floats, counts: Floats = counts) -> Floats:
                return v + self._sums_of(counts * self._transposed(v))

            descent = sums - self._sums_of(counts) - dual
            operator = LinearOperator((len(sums),) * 2, curvature, dtype=float)
            step, _ = cg(operator, descent, rtol=1e-2, maxiter=200)
            before = cost(dual)
            if step @ descent < 1e-2:
                break
            while cost(dual + step) > before:
                step /= 2
            dual += step
        return counts_at(dual)

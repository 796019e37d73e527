"""The log density of a model at a point, with or without the row that lies there."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.density.mixture import Mixture
from dkde.common.density.on_axes import to_scales
from dkde.common.density.splines import Function
from dkde.common.outliers.influence import Influence, influences
from dkde.common.outliers.parts import Part, squared_lengths
from dkde.common.outliers.shells import sum_by_shell
from dkde.common.threads import slices

# A row's kernel is subtracted from the density only if it is at most this share of it.
_SAFE_SHARE = 0.2
# A row's effect on its kernels' shape is ignored if it is worth fewer nats than this.
_LEAST_EFFECT = 0.03
# The weights that stand for one row may exceed its own by this factor, through rounding.
_SLACK = 1.002
_BLOCK = 2**14


@dataclass(frozen=True)
class Scorer:
    """Scores points by the density of some parts together."""

    parts: Sequence[Part]
    axes: Sequence[Axis]

    def scores(self, points: Floats, left_out: float, fitted: Floats | None = None) -> Floats:
        """The log density without the `left_out` rows that are nearest to each point.

        `fitted` is each point's share of the weight to which the kernels' shapes were fitted,
        if it is to be taken out of those too.
        """
        places, logs = to_scales(points, self.axes)
        fitted = np.zeros(len(points)) if fitted is None else fitted
        for block in slices(len(points), _BLOCK):
            with np.errstate(all="ignore"):
                logs[block] += self._on_scales(places[block], left_out, fitted[block])
        # A point so far away that its distances overflow has no density.
        return np.where(np.isnan(logs), -np.inf, logs)

    def _on_scales(self, places: Floats, left_out: float, fitted: Floats) -> Floats:
        """Arrays are (parts, points)."""
        totals = self._log_totals(places)
        walls = np.transpose([(-np.inf, np.inf) if a.period else a.walls for a in self.axes])
        gains = np.array([part.log_gain_from_walls(places, walls) for part in self.parts])
        logs: Floats = logsumexp(totals + gains, axis=0)
        if not left_out:
            return logs

        memberships = softmax(totals + gains, axis=0)
        own = np.exp(
            np.array([_log_own_kernel(part, places) for part in self.parts]) + gains - logs
        )
        is_alone = np.minimum(memberships, left_out * own).sum(axis=0) > _SAFE_SHARE
        logs += np.log1p(-min(left_out, 1) * np.minimum(memberships * own, memberships).sum(axis=0))

        shaped = influences(self.parts, places, fitted)
        effects = (memberships * [each.nats for each in shaped]).sum(axis=0)
        redone = np.flatnonzero(is_alone | (effects > _LEAST_EFFECT))
        rows = np.full(len(redone), left_out * _SLACK)
        for k, part in enumerate(self.parts):
            if not part.shows_rows:
                # No point stands for the row, so its weight comes out of all of them alike.
                weight = min(left_out, 1) * memberships[k, redone]
                gains[k, redone] += np.log1p(-np.minimum(weight * _SLACK / part.rows, 1))
                rows -= weight
        shaped = [each.select(redone) for each in shaped]
        logs[redone] = self._summed(places[redone], rows, shaped, gains[:, redone])
        return logs

    def _summed(
        self, places: Floats, left_out: Floats, shaped: Sequence[Influence], gains: Floats
    ) -> Floats:
        """Sum the kernels afresh, leaving out the nearest shells until they make `left_out`."""
        weights, sums = [], []
        for part, influence, gain in zip(self.parts, shaped, gains, strict=True):
            homes, radius = part.homes(places), part.radius * part.shows_rows
            # Without the row the centre moves away from it, and so do the shrunk kernels.
            shift = (part.standard(places) - homes) * influence.on_centre[:, None]
            for number, image in enumerate(self._images(places)):
                queries = part.standard(image) + shift
                held, logs = sum_by_shell(
                    part.sources, part.weights, queries, homes, radius, influence.stretch
                )
                sums.append(logs + (part.log_peak + influence.log_height + gain)[:, None])
                if number == 0:
                    weights.append(held)
        shells = np.sum(weights, axis=0)
        kept = np.nan_to_num(np.clip((shells.cumsum(axis=1) - left_out[:, None]) / shells, 0, 1))
        log_kept = np.log(np.column_stack([kept, np.ones(len(kept))]))
        return np.logaddexp.reduce([logsumexp(each + log_kept, axis=1) for each in sums])

    def _log_totals(self, places: Floats) -> Floats:
        """What each part adds to the density, as accurately as matters to their sum."""
        densities = [part.density for part in self.parts]
        masses = np.array([part.rows * part.row_share for part in self.parts])

        def totals(functions: Sequence[Function], places: Floats) -> Floats:
            images = list(self._images(places))
            logs = [np.logaddexp.reduce(list(map(function, images))) for function in functions]
            return np.array(logs) + np.log(masses)[:, None]

        found = totals([density.rough_logpdf for density in densities], places)
        if len(faint := np.flatnonzero(found.max(axis=0) < Mixture(densities, masses).log_faint)):
            found[:, faint] = totals([density.logpdf for density in densities], places[faint])
        return found

    def _images(self, places: Floats) -> Iterator[Floats]:
        """The places, and their copies beyond the nearer end of each circle."""
        turns = [(0, axis.period) if axis.period else (0,) for axis in self.axes]
        middles = [axis.low + axis.period / 2 if axis.period else 0 for axis in self.axes]
        for shift in itertools.product(*turns):
            yield places + np.where(places < middles, 1.0, -1.0) * shift


def _log_own_kernel(part: Part, places: Floats) -> Floats:
    """What a row would add to the density at its own place, if it lay wholly in the part."""
    return part.log_peak - squared_lengths(part.standard(places) - part.homes(places)) / 2

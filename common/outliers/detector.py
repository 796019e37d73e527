"""Flags the points whose scores are lower than those of all but a share of a model's rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dkde.common.arrays import Flags, Floats
from dkde.common.automatic.joint_strata import SAMPLE_ROWS
from dkde.common.density.density import Density
from dkde.common.density.on_axes import from_scales
from dkde.common.errors import OptionError
from dkde.common.models.fitted import FittedModel
from dkde.common.models.metadata import ClassInfo
from dkde.common.models.weighted_points import GridPoints, ScatteredPoints
from dkde.common.outliers.parts import Part
from dkde.common.outliers.scores import Scorer
from dkde.common.recorded import RecordedValues

# A threshold comes from at most this many of the model's points, and this many for each row.
_REFERENCE_POINTS = 2**13
_POINTS_A_ROW = 16
# A model does not know each row's weight, so it leaves out up to this many times the average.
_HEAVIEST_ROW = 10.0
# Scores that are closer than this may differ only by the error of evaluating them.
_TIE = 2e-4


class Detector:
    """Finds the outliers of some classes together, in some of a model's columns."""

    def __init__(
        self,
        fitted: FittedModel,
        classes: Sequence[ClassInfo],
        axes: Sequence[int],
        density: Density,
    ) -> None:
        """`density` is that of these classes, on the axes at these positions."""
        self._density = density
        self._fitted, self._classes, self._positions = fitted, classes, axes
        self._axes = [fitted.metadata.axes[a] for a in axes]
        self._rows = sum(each.rows for each in classes)
        self._left_out = _HEAVIEST_ROW if fitted.metadata.options.selection.weights else 1.0

    def outliers(self, points: Floats, share: float, own_rows: bool) -> Flags:
        """Which points are outliers. With `own_rows` they were among the rows of the fit."""
        if self._is_noisy:
            return self._below_draws(points, share, own_rows)
        if own_rows:
            # The first row that is not flagged. The most isolated one always is.
            rank = max(round(share * self._rows), 1) + 0.05
            scores, reference = self._scorer.scores(points, self._left_out), self._own_scores
        else:
            # A new row falls below the kth of n rows with a chance of k / (n + 1).
            rank = max(share * (self._rows + 1), 1) - 0.5
            scores, reference = self._scorer.scores(points, self._left_out - 1), self._new_scores
        _, weights = self._reference
        level = min(rank / self._rows, 1)
        threshold = np.quantile(reference, level, weights=weights, method="inverted_cdf")
        return (scores < threshold - _TIE) | (scores == -np.inf)

    @cached_property
    def _is_noisy(self) -> bool:
        """Whether noise or a truncated spectrum hides the rows."""
        grids = [each for each in self._fitted.points.values() if isinstance(each, GridPoints)]
        is_private = self._fitted.metadata.options.epsilon is not None
        return is_private or any(each.bins.weights.min() < 0 for each in grids)

    def _below_draws(self, points: Floats, share: float, own_rows: bool) -> Flags:
        """Where no row can be left out, draws from the density stand for new rows."""
        if own_rows:
            raise OptionError(
                "a private or spectral model does not show single rows, so it cannot leave its "
                "own rows out; score them as new rows, or fit with no epsilon and another method"
            )
        return self._density.logpdf(points) <= np.quantile(self._draws_scores, share)

    @cached_property
    def _draws_scores(self) -> Floats:
        draws = self._density.sample(_REFERENCE_POINTS, np.random.default_rng(0))
        return self._density.logpdf(draws)

    @cached_property
    def _own_scores(self) -> Floats:
        """The rows' scores without their own kernels."""
        return self._scorer.scores(self._reference[0], self._left_out)

    @cached_property
    def _new_scores(self) -> Floats:
        """The scores that the rows would have had, had they not shaped the kernels either."""
        points, _ = self._reference
        report = self._fitted.metadata.report
        # The automatic rule fits its strata to a sample of the rows.
        fitted = min(SAMPLE_ROWS, report.rows) if report.rule == "auto" else report.rows
        was_fitted = np.random.default_rng(0).random(len(points)) < fitted / report.rows
        return self._scorer.scores(points, self._left_out, was_fitted / fitted)

    @cached_property
    def _reference(self) -> tuple[Floats, Floats]:
        """Points that stand for the rows, and their weights."""
        parts, rng = self._scorer.parts, np.random.default_rng(0)
        most = min(max(_POINTS_A_ROW * self._rows, 1000), _REFERENCE_POINTS)
        places, weights = [], []
        for part in parts:
            masses = part.weights * part.row_share
            if part.shows_rows and sum(len(each.weights) for each in parts) <= most:
                chosen = np.arange(len(masses))
            else:
                # One draw from each of some equal slices of the weight, from the middle outwards,
                # so that the tails get their exact share.
                offsets = part.sources - np.median(part.sources, axis=1, keepdims=True)
                order = (offsets**2).sum(axis=0).astype(np.float32).argsort(kind="stable")
                count = max(round(most * masses.sum()), 1)
                marks = (np.arange(count) + rng.random(count)) / count * masses.sum()
                chosen = order[masses[order].cumsum()[:-1].searchsorted(marks)]
                masses = np.full(len(masses), masses.sum() / count)
            places.append(
                self._within_walls(part.places_of_rows(part.sources[:, chosen], rng), part)
            )
            weights.append(masses[chosen])
        columns = zip(self._axes, from_scales(np.concatenate(places), self._axes).T, strict=True)
        recorded = [RecordedValues(axis).nearest(values) for axis, values in columns]
        return np.column_stack(recorded), np.concatenate(weights)

    def _within_walls(self, places: Floats, part: Part) -> Floats:
        """Draws are reflected, as the density is. A row that is only blurred stays at its wall."""
        low, high = np.transpose([axis.walls for axis in self._axes])
        on_circle = [axis.period is not None for axis in self._axes]
        first = self._axes[0]
        if first.at_code(first.inverse(places[:, 0])).any():
            return places
        if part.shows_rows:
            # The two ends of a circle are one place.
            margins = [1e-9 * (axis.period or 0) for axis in self._axes]
            return np.clip(places, low, high - margins)
        reflected = np.where(places < low, 2 * low - places, np.minimum(places, 2 * high - places))
        return np.where(on_circle, places, reflected)

    @cached_property
    def _scorer(self) -> Scorer:
        parts, total = [], sum(each.weight for each in self._classes)
        for info in self._classes:
            own = {
                key: self._fitted.points[key].unpacked()
                for key in info.parts
                if key in self._fitted.points
            }
            weight = sum(points.total_weight for points in own.values())
            for key, points in own.items():
                row_weight = weight / info.rows
                if self._fitted.metadata.options.budget and isinstance(points, ScatteredPoints):
                    # Each point may have been sampled to stand for many rows.
                    row_weight = max(row_weight, float(np.median(points.weights)))
                row_share = row_weight / weight * info.weight / total
                stratum, placement = list(info.parts).index(key), info.parts[key]
                parts.append(
                    Part.of(stratum, points, placement, self._positions, row_weight, row_share)
                )
        return Scorer(parts, self._axes)

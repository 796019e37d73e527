"""Noticing a site whose column looks unlike the others': a missing-value code, or another unit.

Real populations differ, and with enough rows significantly. So only gross differences are noted.
"""

from collections.abc import Callable, Iterator, Sequence
from statistics import median

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.inference.counts import RowCounts
from dkde.common.inference.homogeneity import compare_groups
from dkde.common.inference.shared_cells import extent, on_grid, shared_edges
from dkde.common.protocol.messages import QUANTILES, Contribution

# With fewer rows, a site can look odd by chance.
_ENOUGH_ROWS = 10
# Real populations seldom differ by this many times in spread.
_FACTOR = 4.0
# Normal populations whose means are this many times the sum of their spreads apart overlap by 21%.
_APART = 1.25
# Rows are astray if this share of a site's, and this many, lie where a typical site has none.
_STRAY_SHARE, _STRAY_ROWS = 0.2, 8
# A mean within so many deviations of a column's extreme shows that most rows are at about that.
_SPARSE = 0.15
# Bounds on the time: the largest sites are the standard, and the oddest of a column are tested.
_STANDARDS, _MOST_TESTS = 15, 5
_DRAWS, _LEVEL = 199, 0.01
_IF_MISSING = "if that value stands for a missing one, leave it out with a condition"


def site_warnings(
    axes: Sequence[Axis],
    sites: Sequence[Contribution],
    extremes: Callable[[], tuple[Floats, Floats]],
) -> Iterator[str]:
    """A note for each column that is constant at a site, or far from the other sites'.

    `extremes` gives each column's least and greatest value, which only `rows` releases.
    """
    judged = [
        site
        for site in sites
        if _rows(site) >= _ENOUGH_ROWS and len(site.means) == len(site.deviations) == len(axes)
    ]
    if len(judged) < 2:
        return
    for position, axis in enumerate(axes):
        varied = [site for site in judged if site.deviations[position] > 0]
        if not varied:
            continue
        # Of two sites neither is the median, so the larger is the standard.
        usual = varied if len(varied) > 2 else [max(varied, key=_rows)]
        mean = median(site.means[position] for site in usual)
        spread = median(site.deviations[position] for site in usual)
        strays = _strays(axis, varied, position)
        for site in judged:
            own_mean, own_spread = site.means[position], site.deviations[position]
            narrower, wider = sorted((spread, own_spread))
            start = f"column {axis.name!r} looks unlike the others at site {site.name}"
            where, is_one_value = strays.get(site.name, ("", False))
            is_far = abs(own_mean - mean) > _APART * (narrower + wider) and not axis.period
            if own_spread == 0:
                is_extreme = any(own_mean == ends[position] for ends in extremes())
                if not (is_extreme and abs(own_mean - mean) < _SPARSE * spread):
                    yield f"column {axis.name!r} is constant at site {site.name}; {_IF_MISSING}"
            elif is_one_value:
                yield f"{start}: {where}; {_IF_MISSING}"
            elif where or is_far or wider > _FACTOR * narrower:
                others = [other for other in varied if other is not site]
                their_mean = median(other.means[position] for other in others)
                their_spread = median(other.deviations[position] for other in others)
                moments = (
                    f"{axis.format(own_mean)} ± {axis.format_width(own_spread, 3)}, against "
                    f"{axis.format(their_mean)} ± {axis.format_width(their_spread, 3)}"
                )
                facts = f"{moments}; {where}" if where else moments
                yield f"{start}: {facts}; check that its scale is the same"


def _strays(
    axis: Axis, sites: Sequence[Contribution], position: int
) -> dict[str, tuple[str, bool]]:
    """For each site with many rows astray: where they are, and whether they hold one value."""
    sites = [site for site in sites if len(site.quantiles) == QUANTILES * len(site.means)]
    sites = [site for site in sites if np.isfinite(site.quantiles).all()]
    if len(sites) < 2:
        return {}
    sites.sort(key=_rows, reverse=True)
    rows = np.array([_rows(site) for site in sites], float)
    first = QUANTILES * position
    quantiles = np.sort([site.quantiles[first : first + QUANTILES] for site in sites])
    shares = _stray_shares(quantiles[:_STANDARDS], quantiles)
    suspects = np.flatnonzero((shares >= _STRAY_SHARE) & (shares * rows >= _STRAY_ROWS))
    suspects = suspects[np.argsort(-shares[suspects], kind="stable")]
    if len(sites) == len(suspects) == 2:
        suspects = np.array([1])

    def counts_of(number: int, count: float) -> RowCounts:
        weights, places = np.full(QUANTILES, count / QUANTILES), quantiles[number, :, None]
        return RowCounts(places, np.zeros_like(places), weights, weights)

    found = {}
    for number in suspects[:_MOST_TESTS]:
        others = [other for other in range(min(len(sites), _STANDARDS)) if other != number]
        # The others count equally, so that one large and odd site is not the standard.
        usual = RowCounts.pooled([counts_of(other, np.median(rows[others])) for other in others])
        if where := _where(axis, counts_of(number, rows[number]), usual):
            found[sites[number].name] = where
    return found


def _stray_shares(standards: Floats, quantiles: Floats) -> Floats:
    """Each site's largest share in an interval that holds no quantile of most other standards."""
    # For each standard, its next quantile from each quantile of each site.
    following = np.array([np.append(own, np.inf)[own.searchsorted(quantiles)] for own in standards])
    own = np.arange(len(standards))
    following[own, own] = -np.inf
    following.sort(axis=0)
    others = len(standards) - (np.arange(len(quantiles)) < len(standards))
    reach = following[len(standards) - 1 - others // 2, np.arange(len(quantiles))]
    runs = (quantiles[:, None, :] >= quantiles[:, :, None]) & (
        quantiles[:, None, :] < reach[:, :, None]
    )
    return runs.sum(axis=2).max(axis=1) / QUANTILES


def _where(axis: Axis, own: RowCounts, usual: RowCounts) -> tuple[str, bool] | None:
    """Where a site has more of its rows than the others, unless that could be chance."""
    edges = shared_edges([own, usual], QUANTILES)
    findings = compare_groups([on_grid(own, [edges]), on_grid(usual, [edges])], _DRAWS, _LEVEL)
    boxes = [box for box in findings.boxes if box.share > box.other_share]
    if not boxes:
        return None
    box = boxes[0]
    low, high = extent([own], edges, box.starts[0], box.stops[0])
    is_inside = (low <= own.places[:, 0]) & (own.places[:, 0] <= high)
    values, repeats = np.unique(own.places[is_inside], return_counts=True)
    # Most of the rows there may hold one value.
    if is_one_value := bool(repeats.max() >= 0.75 * repeats.sum()):
        value = values[repeats.argmax()]
        theirs = usual.weights[usual.places[:, 0] == value].sum() / usual.weights.sum()
        place, shares = f"at {axis.format(value)}", (repeats.max() / QUANTILES, theirs)
    else:
        place = f"from {axis.format(low)} to {axis.format(high)}"
        shares = box.share, box.other_share
    text = f"about {shares[0]:.0%} of its rows are {place}, against {shares[1]:.0%} elsewhere"
    return text, is_one_value


def _rows(site: Contribution) -> float:
    """The size of a site's sample. Unequal weights make it smaller."""
    return min(sum(site.rows.values()), site.effective_rows or np.inf)

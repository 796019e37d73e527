"""When a site's rows take fewer bytes than its summaries, and how many of their bits are needed."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.axes import Axis, corners_on_scales
from dkde.common.limits import NARROW
from dkde.common.methods.binning import Spline
from dkde.common.methods.method import Method, PlanInput
from dkde.common.models.options import FitOptions
from dkde.common.models.report import BYTES_PER_VALUE
from dkde.common.placement import Placement
from dkde.common.protocol.coded_rows import RowsWanted
from dkde.common.protocol.messages import Contribution
from dkde.common.strata import reach_in
from dkde.common.summaries.precision import EXACT, SINGLE, Precision
from dkde.coordinator.design import Design

Plans = Mapping[str, tuple[PlanInput, Method]]

# Of the tolerance, what rounding the rows may take. Evaluating the model gets that much less.
ROUNDING_SHARE = 0.1
# All the rows that a coordinator holds for one fit have at most so many values, in 64 MB.
_MOST_VALUES = 2**23
# From so many rows up, a site's surveys and model are together smaller than its rows.
_SURVEYED_ROWS, _SURVEYED_WIDE_ROWS = {1: 60_000, 2: 120_000, 3: 300_000}, 15_000
# Each class has surveys of its own.
_USUAL_CLASSES = 4
# Beyond single precision, what narrow kernels may need, so that one message does for all rounds.
_FURTHER_BITS = 2
# However loose the tolerance, rounding hardly shows beside the method's own error.
_LEAST_BITS = 18
# Bins that take less than this are not worth saving.
_FEW_BYTES = 3000
# A node's weight and its share of the runs, with a margin for tails that are longer than normal.
_BYTES_A_NODE = 12
# A lattice has a cell, with a weight of 8 bytes, for each stratum that a row falls in.
_STRATA_A_ROW = 1.5
# The places in a stratum at which a scale's slope is measured.
_PROBES = np.linspace(0, 1, 9)[:, None]


def for_surveys(options: FitOptions) -> RowsWanted:
    """The rows that are wanted in the first round of the automatic rule."""
    columns = len(options.selection.columns)
    each = _SURVEYED_WIDE_ROWS if columns > NARROW else _SURVEYED_ROWS[min(columns, 3)]
    if options.selection.label_columns:
        each *= _USUAL_CLASSES
    bits = SINGLE if columns > NARROW else SINGLE + _FURTHER_BITS
    return RowsWanted(each, _MOST_VALUES // columns, (bits,) * columns, cautious=columns <= NARROW)


def for_models(rows: int, errors: Floats, low: Floats, high: Floats) -> RowsWanted:
    """The rows that are wanted in the last round, given the `rounding_errors` of each column."""
    with np.errstate(divide="ignore"):
        may_drop = np.floor(-np.log2(len(errors) * errors))
    widths = Precision.of(low, high, 0).dropped
    bits = np.where(may_drop > 0, np.maximum(widths - may_drop, _LEAST_BITS), EXACT).astype(int)
    return RowsWanted(rows, _MOST_VALUES // len(bits), tuple(bits.tolist()))


def most_rows(plans: Plans, sites: Sequence[Contribution]) -> int:
    """The rows read by the largest site whose models would be larger than its rows, or 0."""
    sizes = [(sum(site.rows.values()), site.dropped or 0) for site in sites]
    total = sum(given.rows for given, _ in plans.values())
    for largest in sorted({used for used, _ in sizes}, reverse=True):
        if _would_send_more(plans, largest / total):
            return max(used + dropped for used, dropped in sizes if used <= largest)
    return 0


def _would_send_more(plans: Plans, share: float) -> bool:
    """Whether a site with this share of the rows would send more in models than in rows."""
    size = centralised = 0.0
    for given, method in plans.values():
        rows, d = share * given.rows, given.dimensions
        centralised += BYTES_PER_VALUE * rows * d
        if isinstance(method, Spline):
            size += _BYTES_A_NODE * _occupied_nodes(rows, given, method)
        elif given.weighted:
            size += _STRATA_A_ROW * rows * (8 + d)
    return size > max(centralised, _FEW_BYTES)


def _occupied_nodes(rows: float, given: PlanInput, spline: Spline) -> float:
    """About how many nodes so many normal rows fill: those within a ball, where they are dense."""
    d, deviations = (
        given.dimensions,
        np.maximum(given.bulk_deviation / spline.grid.cell, 1).tolist(),
    )
    apart = rows * spline.stencil**d
    at_centre = apart / math.prod(deviations) / math.tau ** (d / 2)
    radius = math.sqrt(2 * math.log1p(2 * at_centre))
    ball = math.pi ** (d / 2) / math.gamma(d / 2 + 1) * radius**d * math.prod(deviations)
    return min(apart, ball, spline.grid.size)


@np.errstate(all="ignore")
def rounding_errors(design: Design, plans: Plans, low: Floats, high: Floats) -> Floats:
    """For each column, a bound on the error that rounding adds, over the error that it may add.

    The values lie from `low` to `high`. The bounds are for half a float's last bit, and double
    with each bit that is dropped.
    """
    strata, given = design.strata, next(iter(plans.values()))[0]
    assert given.tolerance is not None
    moves, peaks = _moves(design, low, high), np.ones(1)
    # A row that moves also passes some of its weight from one stratum to another.
    passed = np.zeros(moves.shape)
    if strata:
        peaks = np.exp(strata.log_peaks - strata.log_peaks.max())
        passed = 2 * np.linalg.norm(strata.standardisers, axis=1)

    errors = np.zeros(len(low))
    for info in design.classes:
        shifts = [_shifts(placement, given.kernel.is_gaussian) for placement in info.parts.values()]
        each = given.kernel.errors.slope * moves * (np.array(shifts) + passed)
        # The strata's errors add up. A low stratum must also meet the whole tolerance on its own.
        together = peaks @ each / ROUNDING_SHARE
        errors = np.maximum(errors, np.maximum(together, each.max(axis=0)) / peaks.sum())
    return errors / given.tolerance


def _moves(design: Design, low: Floats, high: Floats) -> Floats:
    """For each stratum and column, half the widest gap between two floats, on the axis's scale."""
    first, last = (np.array([end]) for end in corners_on_scales(design.axes, low, high))
    if strata := design.strata:
        reach = reach_in(len(low)) * np.sqrt(strata.covariances.diagonal(axis1=1, axis2=2))
        reach[strata.widest] = np.inf
        first, last = (
            np.maximum(first, strata.means - reach),
            np.minimum(last, strata.means + reach),
        )
    gaps = np.spacing(np.maximum(np.abs(first), np.abs(last)))
    for position, axis in enumerate(design.axes):
        if axis.is_mapped:
            places = first[:, position] + _PROBES * (last - first)[:, position]
            gaps[:, position] = _gaps(axis, places, max(-low[position], high[position]))
    return np.where(first > last, 0, gaps / 2)


def _gaps(axis: Axis, places: Floats, largest: float) -> Floats:
    """The widest gap between two floats at each stratum's places, which are (probes, strata)."""
    if axis.scale is None:
        return np.full(places.shape[1], np.spacing(largest))
    values = axis.scale.inverse(places.ravel())
    gaps = np.spacing(np.abs(values)) * np.exp(axis.scale.log_slope(values))
    return gaps.reshape(places.shape).max(axis=0)


def _shifts(placement: Placement, is_round: bool) -> Floats:
    """How many bandwidths a kernel moves when its row moves by one along each column."""
    # Shrinkage only shortens a move.
    widths = np.array(placement.bandwidth)
    if placement.whitening is None:
        return 1 / widths
    return np.linalg.norm(placement.whitening.inverse / widths[:, None], 2 if is_round else 1, 0)

"""Which hills of a density count as clusters, on any graph of places."""

import math

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from dkde.common.arrays import Floats, Integers

# A valley is shallow unless it falls below this share of the lower peak.
SHALLOW = 0.8


def least_mass(rows: float) -> float:
    """The mass that a cluster needs above its pass. Chance alone piles up about this much."""
    return 0.5 / math.sqrt(rows)


def merge_hills(
    heights: Floats, masses: Floats, uphill: Integers, neighbours: Integers, least: float
) -> Integers:
    """The highest place of each place's cluster, or −1 on an island of less than `least` mass.

    Place i has the log density `heights[i]`, and climbs to `uphill[i]`, which at a peak is i.
    From the highest pass down, two hills merge unless the valley between them is deep and both
    hold `least` mass above the level of the pass.
    """
    peaks = uphill
    while not np.array_equal(further := peaks[peaks], peaks):
        peaks = further
    order = np.argsort(peaks, kind="stable")
    tops, starts = np.unique(peaks[order], return_index=True)
    # Each hill's places that are not yet known to be above the level, and totals of the others.
    members = dict(zip(tops.tolist(), np.split(order, starts[1:]), strict=True))
    summit = {top: top for top in members}
    hills = DisjointSet(members)

    def stands_out(hill: int, level: float) -> bool:
        if level > heights[summit[hill]] + math.log(SHALLOW):
            return False
        above = members[hill][heights[members[hill]] > level]
        return masses[above] @ -np.expm1(level - heights[above]) >= least

    for first, second, level in _passes(heights, peaks, neighbours):
        pair = hills[first], hills[second]
        if pair[0] == pair[1]:
            continue
        if not all(stands_out(hill, level) for hill in sorted(pair, key=lambda h: len(members[h]))):
            hills.merge(*pair)
            members[hills[first]] = np.concatenate([members.pop(hill) for hill in pair])
            summit[hills[first]] = max((summit[hill] for hill in pair), key=heights.__getitem__)

    totals = {hill: masses[places].sum() for hill, places in members.items()}
    enough, clusters = min(least, max(totals.values())), np.full(len(heights), -1)
    for hill, places in members.items():
        if totals[hill] >= enough:
            clusters[places] = summit[hill]
    return clusters


def _passes(heights: Floats, peaks: Integers, neighbours: Integers) -> list[tuple[int, int, float]]:
    """The highest crossing between each two hills that touch, highest first."""
    here, column = np.nonzero(peaks[neighbours] != peaks[:, None])
    there = neighbours[here, column]
    levels = np.minimum(heights[here], heights[there])
    order = np.argsort(-levels, kind="stable")
    low, high = np.sort([peaks[here[order]], peaks[there[order]]], axis=0)
    best = np.sort(np.unique(low * len(peaks) + high, return_index=True)[1])
    return list(zip(low[best].tolist(), high[best].tolist(), levels[order[best]], strict=True))

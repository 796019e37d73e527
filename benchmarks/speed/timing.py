"""Timing two ways of doing one job, side by side."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dkde.common.arrays import Floats

Job = Callable[[], object]


@dataclass(frozen=True)
class Result:
    work: str
    measured: str
    target: str
    met: bool


def seconds(job: Job, pause: float = 0.0) -> float:
    if pause:
        time.sleep(pause)
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(*jobs: Job, patience: float = 3.0, pause: float = 0.0) -> list[float]:
    """Each job's median time when warm. They take turns, so that noise falls on all alike."""
    lap = sum(map(seconds, jobs))
    laps = int(np.clip(patience / lap, 5, 2000))
    return np.median([[seconds(job, pause) for job in jobs] for _ in range(laps)], axis=0).tolist()


def faster(work: str, ours: float, theirs: float, target: float) -> Result:
    measured = f"{theirs / ours:.1f}× faster ({duration(ours)} against {duration(theirs)})"
    return Result(work, measured, f"≥ {target:g}×", theirs / ours >= target)


def within(work: str, ours: float, floor: float, target: float) -> Result:
    measured = f"{ours / floor:.2f}× the time ({duration(ours)} against {duration(floor)})"
    return Result(work, measured, f"≤ {target:g}×", ours / floor <= target)


def accurate(ours: float, limit: float, theirs: float | None = None) -> Result:
    measured = f"{ours:.1e}" + ("" if theirs is None else f" against {theirs:.1e}")
    return Result("  its largest error over the peak", measured, f"≤ {limit:.1e}", ours <= limit)


def error(found: Floats, exact: Floats) -> float:
    return float(np.abs(found - exact).max() / exact.max())


def duration(time: float) -> str:
    if time < 1e-3:
        return f"{time * 1e6:.0f} µs"
    return f"{time * 1e3:.3g} ms" if time < 1 else f"{time:.3g} s"

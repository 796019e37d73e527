"""Every feature's time through each interface, on real and generated tables of many sizes.

There is no target here. It shows where to profile next.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dkde
from tests.support import privacy
from tests.support.data import flights, mixture, r_table

from .interfaces import DKDE, run, served, write_table
from .timing import Job, duration, seconds

_POINTS = 10_000
_SHARES = [0.025, 0.25, 0.5, 0.75, 0.975]
_PROTECTED = ("pbc 1", "diamonds 2", "flights 1", "flights 2")
_SERVED = ("diamonds 2", "flights 2")


@dataclass(frozen=True)
class Case:
    """A table and its fit. The name ends in the number of columns."""

    name: str
    table: pd.DataFrame
    columns: list[str]
    options: dict[str, Any] = field(default_factory=dict)

    def fit(self, **options: Any) -> dkde.Model:
        shards = [self.table.iloc[::2], self.table.iloc[1::2]]
        return dkde.fit(shards, self.columns, **self.options, **options)

    def points(self) -> pd.DataFrame:
        rows = self.table[self.columns].dropna()
        return rows.sample(min(_POINTS, len(rows)), random_state=0)


def survey() -> None:
    """Print a table with a line for each feature, and a column for each case."""
    every, columns = list(cases()), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # This loads the libraries and most of the compiled loops.
        _in_process(every[1], folder)
        for case in every:
            times = _in_process(case, folder)
            if case.name in _PROTECTED:
                times |= _protected(case, folder)
            if case.name in _SERVED:
                times |= _served(case, folder)
            columns.append(times)
    print(f"Queries are of up to {_POINTS:,} of the rows, each the first on a default model.")
    _print_row("", (case.name for case in every))
    _print_row("rows", (f"{len(case.table):,}" for case in every))
    for feature in dict.fromkeys(feature for times in columns for feature in times):
        _print_row(feature, (duration(t[feature]) if feature in t else "" for t in columns))


def cases() -> Iterator[Case]:
    """Skewed, rounded and bounded columns, times, counts, and up to a hundred classes."""
    trial, diamonds = r_table("survival", "pbc"), r_table("ggplot2", "diamonds")
    yield Case("pbc 1", trial, ["bili"], {"label": "sex"})
    yield Case("pbc 3", trial, ["bili", "albumin", "age"], {"label": "sex"})
    yield Case("diamonds 2", diamonds, ["price", "carat"], {"label": "cut"})
    yield Case("diamonds 4", diamonds, ["price", "carat", "depth", "table"])
    flown = flights().assign(time=pd.to_datetime(flights().time_hour).dt.tz_localize(None))
    yield Case("flights 1", flown, ["air_time"], {"label": "dest"})
    yield Case("flights 2", flown, ["dep_delay", "arr_delay"], {"label": "origin"})
    yield Case("times 2", flown, ["dep_delay", "time"])
    counted = flown.value_counts(["air_time", "distance"]).reset_index()
    yield Case("counts 2", counted, ["air_time", "distance"], {"counts": "count"})
    skewed = pd.DataFrame(np.exp(mixture(10**6, 3, seed=7) / 3), columns=["a", "b", "c"])
    skewed["side"] = skewed.a > skewed.b * np.random.default_rng(0).lognormal(size=len(skewed))
    yield Case("skewed 2", skewed, ["a", "b"], {"label": "side", "bounds": {"a": (0, None)}})
    yield Case("skewed 3", skewed, ["a", "b", "c"])


def queries(case: Case, folder: Path) -> dict[str, Callable[[dkde.Model], object]]:
    """What can be asked of a case's model."""
    points, first, last = case.points(), case.columns[0], case.columns[-1]
    middle = {name: points[name].sort_values().iloc[len(points) // 2] for name in case.columns}
    box = {name: (None, value) for name, value in middle.items()}
    found: dict[str, Callable[[dkde.Model], object]] = {
        "pdf": lambda model: model.pdf(points),
        "logpdf": lambda model: model.logpdf(points),
        "quantile": lambda model: model.marginal(first).quantile(_SHARES),
        "probability": lambda model: model.probability(box),
        "grid": lambda model: model.marginal(case.columns[:2]).grid(),
        "sample": lambda model: model.sample(_POINTS),
        "sample_frame": lambda model: model.sample_frame(_POINTS),
        "band": lambda model: model.marginal(first).band(points[[first]]),
        "quantile_interval": lambda model: model.marginal(first).quantile_interval(_SHARES),
        "outliers": lambda model: model.outliers(points),
        "own outliers": lambda model: model.outliers(points, own_rows=True),
        "mean": lambda model: model.mean(),
        "covariance": lambda model: model.covariance(),
        "entropy": lambda model: model.entropy(),
        "plot": lambda model: dkde.plots.picture(model.plot, "png"),
        "report": lambda model: dkde.write_report(model, folder / "report.html"),
        "save": lambda model: model.save(folder / "saved.dkde"),
    }
    if len(case.columns) > 1:
        found |= {
            "conditional": lambda model: model.conditional({last: middle[last]}).sample(100),
            "curve": lambda model: model.curve_frame(first, along=last, p=_SHARES),
            "mean curve": lambda model: model.curve_frame(first, along=last),
            "mutual_information": lambda model: model.mutual_information(first, last),
        }
    if "label" in case.options:
        found |= {"predict": lambda model: model.predict(points), "compare": dkde.compare}
    return found


def _in_process(case: Case, folder: Path) -> dict[str, float]:
    """The time of each feature that applies to a case."""
    path, label = folder / "model.dkde", case.options.get("label")
    case.fit().save(path)
    normal, points = case.fit(bandwidth="normal"), case.points()
    jobs: dict[str, Job] = {
        "fit": case.fit,
        "fit, normal": partial(case.fit, bandwidth="normal"),
        "describe": partial(dkde.describe, case.table, case.columns, label=label),
        "load": partial(dkde.load, path),
        "pdf, normal": partial(normal.pdf, points),
    }
    times = {name: seconds(job) for name, job in jobs.items()}
    for name, query in queries(case, folder).items():
        # Some models do not count their rows, or have too few near a value.
        with suppress(dkde.DataError, dkde.OptionError):
            times[name] = seconds(partial(query, dkde.load(path)))
    return times


def _protected(case: Case, folder: Path) -> dict[str, float]:
    """Fits at three masked sites and three private ones, in this process."""
    rows = case.table[case.columns].dropna()
    tables = {f"site{k}": rows.iloc[k::3] for k in range(3)}
    ranges = {name: (values.min(), values.max()) for name, values in rows.items()}
    fit = partial(privacy.fit, columns=case.columns, range=ranges)
    private = privacy.private_sites(tables, folder / case.name)
    return {
        "masked fit": seconds(partial(fit, privacy.masked_sites(tables))),
        "private fit": seconds(partial(fit, private, epsilon=1)),
    }


def _served(case: Case, folder: Path) -> dict[str, float]:
    """Calls to a coordinator of two sites, and whole commands. The servers are warm."""
    rows = case.table[case.columns].dropna().to_numpy(np.float64)
    points = case.points().to_numpy(np.float64)
    path = write_table(points, folder / "points.csv")
    commands: dict[str, list[object]] = {
        "fit": ["--columns", "x0,x1", "--name", "another"],
        "describe": ["--columns", "x0,x1"],
        "query": ["m", "--points", path],
        "quantile": ["m", "--marginal", "x0", "-p", "0.05,0.5,0.95", "--confidence", 0.95],
        "sample": ["m"],
        "curve": ["m", "--column", "x0", "--along", "x1", "-p", "0.05,0.5,0.95"],
        "entropy": ["m"],
        "outliers": ["m", "--points", path],
        "plot": ["m", "--out", folder / f"{case.name}.png"],
        "report": ["m", "--out", folder / f"{case.name}.html"],
        "verify": ["m"],
    }
    with served(np.array_split(rows, 2)) as (fed, options, _):
        fed.verify(fed.fit(name="m"))
        fed.pdf("m", points)
        jobs: dict[str, Job] = {
            "gRPC fit": partial(fed.fit, name="m", replace=True),
            "gRPC describe": fed.describe,
            "gRPC pdf": partial(fed.pdf, "m", points),
            "gRPC exact pdf": partial(fed.pdf, "m", points, exact=True),
            "gRPC verify": partial(fed.verify, "m"),
            "gRPC model": partial(fed.model, "m"),
        }
        for name, arguments in commands.items():
            jobs[f"dkde {name}"] = partial(run, DKDE, name, *arguments, *options)
        return {name: seconds(job) for name, job in jobs.items()}


def _print_row(name: str, cells: Iterable[str]) -> None:
    print(f"{name:<19}", *(f"{cell:>11}" for cell in cells))

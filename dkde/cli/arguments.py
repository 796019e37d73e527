"""What the commands that query a model share: the model, the part of it, and the points."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click
import numpy as np
from numpy.typing import NDArray

from dkde.cli.connection import Command, Connection, connection_options
from dkde.cli.display import note
from dkde.common.arrays import Floats
from dkde.common.axes import Axis
from dkde.common.dates import DATE_ORDERS
from dkde.common.errors import OptionError
from dkde.common.models.file import SUFFIX
from dkde.common.tables.reading.conventions import Conventions
from dkde.points import as_points, read_points

if TYPE_CHECKING:
    from dkde.model import Model


def listed(texts: str | Iterable[str] | None) -> list[str]:
    """The items of comma-separated lists."""
    texts = [texts] if isinstance(texts, str) else texts or ()
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def assignments(texts: Iterable[str], example: str) -> dict[str, str]:
    """NAME=VALUE pairs, from comma-separated lists."""
    pairs = [item.rpartition("=") for item in listed(texts)]
    for name, _, value in pairs:
        if not name or not value:
            raise OptionError(f"expected something like {example}, not {name + value!r}")
    found = {name.strip(): value.strip() for name, _, value in pairs}
    if len(found) < len(pairs):
        raise OptionError(f"a name is given twice in {', '.join(texts)}")
    return found


def ranges(texts: Iterable[str]) -> dict[str, tuple[object, object]]:
    """`age=18:100`, `age=18:` or, since times hold colons, `at=2024-01-01T06:00..2024-02-01`."""
    found: dict[str, tuple[object, object]] = {}
    for name, text in assignments(texts, "age=18:100").items():
        ends = text.split(".." if ".." in text else ":")
        if len(ends) != 2:
            raise OptionError(f"{text!r} is not LOW:HIGH (or LOW..HIGH, for times of day)")
        found[name] = (ends[0] or None, ends[1] or None)
    return found


@dataclass(frozen=True)
class Source:
    """Where models are, and which part of them is meant."""

    connection: Connection
    marginal: list[str]
    given: dict[str, str]
    label: str | None

    def load(self, name: str) -> "Model":
        """The chosen part of the model in this file, or of this name at the coordinator."""
        from dkde.model import load

        if self.is_file(name):
            model = load(name)
        else:
            with self.connection.open() as federation:
                model = federation.model(name)
        if self.label is not None:
            model = model.for_class(self.label)
        if self.given:
            model = model.conditional(self.given)
        return model.marginal(self.marginal) if self.marginal else model

    def is_file(self, name: str) -> bool:
        """Whether a model's name is that of a file."""
        if not name.endswith(SUFFIX) and self.connection.address is None:
            raise OptionError(
                f"{name!r} is not a .dkde file, so give the --coordinator that has it"
            )
        return name.endswith(SUFFIX)


def confidence_option(what: str) -> Callable[[Command], Command]:
    """Add --confidence, for the limits of `what`."""
    return click.option(
        "--confidence", type=float, metavar="LEVEL",
        help=f"Add the limits of {what}, at a level such as 0.95. Rows are taken as independent.",
    )  # fmt: skip


def source_options(command: Command) -> Command:
    """Pass the command a `source`."""

    @click.option("--marginal", multiple=True, metavar="A,B", help="Keep only these columns.")
    @click.option("--given", multiple=True, metavar="A=VALUE", help="Condition on a value.")
    @click.option("--class", "label", metavar="VALUE", help="Use one class. With two labels: a,F")
    @connection_options
    @functools.wraps(command)
    def with_source(
        connection: Connection,
        marginal: tuple[str, ...],
        given: tuple[str, ...],
        label: str | None,
        **others: Any,
    ) -> None:
        source = Source(connection, listed(marginal), assignments(given, "age=50"), label)
        command(source=source, **others)

    return with_source


def model_argument(command: Command) -> Command:
    """Pass the command a `model`: a .dkde file, or a name at the coordinator."""

    @click.argument("name", metavar="MODEL")
    @source_options
    @functools.wraps(command)
    def with_model(name: str, source: Source, **others: Any) -> None:
        command(model=source.load(name), **others)

    return with_model


def cell_options(command: Command) -> Command:
    """Pass the command the `conventions` of the files that it reads."""

    @click.option(
        "--missing", multiple=True, metavar="COLUMN=VALUE", help="A file's code for no value."
    )
    @click.option(
        "--date-order",
        type=click.Choice(DATE_ORDERS),
        help="How a file writes dates such as 03/04/2024.",
    )
    @functools.wraps(command)
    def with_conventions(missing: tuple[str, ...], date_order: str | None, **others: Any) -> None:
        command(conventions=Conventions.parse(missing, date_order, "command"), **others)

    return with_conventions


@dataclass(frozen=True)
class Points:
    """The points of --at, or the file of --points."""

    at: tuple[str, ...]
    path: str | None
    conventions: Conventions

    def read(self, axes: Sequence[Axis]) -> Floats:
        """Every point, in order. A file's row that misses a value has NaN there."""
        if bool(self.at) == (self.path is not None):
            raise OptionError("give the points either with --at or with --points")
        if self.path is not None:
            return read_points(self.path, axes, self.conventions)
        if self.conventions.are_declared:
            raise OptionError("--missing and --date-order are for the file of --points")
        return np.concatenate([as_points([at.split(",")], axes) for at in self.at])


def points_options(command: Command) -> Command:
    """Pass the command `points`."""

    @click.option("--at", multiple=True, metavar="X,Y", help="A point. Repeat for more.")
    @click.option("--points", "path", metavar="FILE", help="A table with the model's columns.")
    @cell_options
    @functools.wraps(command)
    def with_points(
        at: tuple[str, ...], path: str | None, conventions: Conventions, **others: Any
    ) -> None:
        command(points=Points(at, path, conventions), **others)

    return with_points


def where_complete(answer: Callable[[Floats], NDArray[Any]], points: Floats) -> NDArray[Any]:
    """An answer for each point, blank where it misses a value, so that the rows stay aligned."""
    if not points.size or not np.isnan(points.min()):
        return answer(points)
    complete = ~np.isnan(points).any(axis=1)
    note(f"Rows that miss a value get no result: {np.sum(~complete):,} of {len(points):,}.")
    answers = answer(points[complete])
    blank = np.nan if answers.dtype.kind == "f" else None
    results = np.full((len(points), *answers.shape[1:]), blank)
    results[complete] = answers
    return results

"""Filling the report's template."""

import base64
import hashlib
import os
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dkde.common.errors import OptionError
from dkde.common.limits import NARROW
from dkde.common.storage import write_atomically
from dkde.common.version import VERSION
from dkde.model import Model
from dkde.page import disclosure, figures, tables
from dkde.page.sections import overview, section
from dkde.text import printable


def write_report(
    models: Model | Iterable[Model] | Mapping[str, Model],
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
) -> None:
    """Write one HTML file that shows some models to a reader who has only a browser.

    It holds a table, figures and comparisons, and says how each model was made. It loads nothing
    from a network, and leaves out whatever rests on fewer than five rows.

    Parameters
    ----------
    models : Model, or a list or dict of them
        Models, marginals or classes. A dict's keys name them. Their columns may differ.
    path : str or path
        The file, which ends in `.html`. An existing one is replaced.
    title : str, optional
        The page's heading. By default it names the columns.

    Raises
    ------
    DataError
        If a model that is not private has no class of ten rows or more.

    Examples
    --------
    >>> dkde.write_report(model.marginal("age"), "heart.html", title="Age by diagnosis")
    """
    path, named = Path(path).expanduser(), _named(models)
    if path.suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"a report's file must end in .html, unlike {path.name!r}")
    columns = dict.fromkeys(column for model in named.values() for column in model.columns)
    subject = ", ".join(columns) if len(columns) <= NARROW else f"{len(columns):,} columns"
    style, script = _source("report.css"), _source("report.js")
    environment = Environment(
        loader=PackageLoader("dkde.page", ""),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    page = environment.get_template("report.html").render(
        title=title or f"Distribution of {subject}",
        sections=[section(name, model) for name, model in named.items()],
        overview=overview(named),
        style=style,
        script=script,
        digest=_digest,
        version=VERSION,
        disclosure=disclosure,
        figures=figures,
        tables=tables,
    )
    write_atomically(path, page.encode())


def _named(models: Model | Iterable[Model] | Mapping[str, Model]) -> dict[str, Model]:
    if isinstance(models, str) or not isinstance(models, Iterable):
        models = [models]
    if not isinstance(models, Mapping):
        listed = list(models)
        names = (
            ["the model"] if len(listed) == 1 else [f"model {k + 1}" for k in range(len(listed))]
        )
        models = dict(zip(names, listed, strict=True))
    if not models:
        raise OptionError("there is no model to report on")
    for model in models.values():
        if not isinstance(model, Model):
            raise OptionError(f"a report takes models, not a {type(model).__name__}")
        if model._is_conditional:
            raise OptionError(
                "a conditional may rest on a single row, so a report takes none; "
                "fit the rows that meet the condition, with `where`"
            )
    return {str(name): model for name, model in models.items()}


def _source(name: str) -> Markup:
    """One of the package's own files, which goes into the page as it is."""
    return Markup("\n" + files("dkde.page").joinpath(name).read_text("utf-8"))


def _digest(source: str) -> str:
    """The name by which a content security policy admits a script or a style."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _visible(value: object) -> object:
    """Control characters are spelt out, so that a label cannot reverse the text around it."""
    return printable(value) if type(value) is str else value

"""What a report says of each model, and of the models together."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from dkde.common.columns import FAMILIES
from dkde.common.errors import DataError
from dkde.common.labels import class_title
from dkde.common.limits import NARROW
from dkde.common.models.report import SiteReport
from dkde.comparison import compare
from dkde.facts import facts
from dkde.model import Model
from dkde.option_text import option_texts
from dkde.page.disclosure import SMALLEST_CLASS, is_private, without_site_moments
from dkde.page.figures import COLOURS, Figure, contour_figures, curve_figures
from dkde.page.groups import Group, ruler_for
from dkde.page.rulers import Ruler
from dkde.page.tables import WITHHELD, Finding, Line, finding, table_line

# Limits that keep a page readable. The table has every class.
_MOST_COLUMNS = NARROW
_MOST_CLASSES = 4 * COLOURS
_MOST_PAIRED = 6
_ALL = "all"


@dataclass(frozen=True)
class Section:
    """One model's part of a report."""

    name: str
    rows: int
    flags: list[tuple[str, str]]  # a word for each figure, and its explanation
    table: dict[str, list[Line]]  # by column
    curves: list[Figure]
    contours: list[Figure]
    findings: list[Finding]
    notes: list[str]
    facts: list[tuple[str, str]]
    options: list[tuple[str, str]]
    sites: Sequence[SiteReport]


@dataclass(frozen=True)
class Overview:
    """The models side by side, in the columns that some of them share."""

    curves: list[Figure]
    findings: list[Finding]


def without_small_classes(name: str, model: Model) -> Model:
    """The part of a model that a report is about. Even a total would give the rest away."""
    large = [c.label for c in model._class_infos if c.rows >= SMALLEST_CLASS or is_private(model)]
    if not large:
        what = "no class with" if model.classes else "fewer than"
        more = " or more" if model.classes else ""
        raise DataError(f"{name} has {what} {SMALLEST_CLASS} rows{more}; a report would show them")
    return model._among(large)


def section(name: str, whole: Model) -> Section:
    """The table, figures, comparisons and notes of one model."""
    model = without_small_classes(name, whole)
    classes, drawn = _classes(model), _largest_classes(model)
    everyone = [Group(_ALL, model)] if len(classes) != 1 else []
    groups, rulers = _classes(drawn) or everyone, {}
    table, findings = {}, []
    curves: list[Figure] = []
    for column in model.columns[:_MOST_COLUMNS]:
        own = [group.marginal(column) for group in groups]
        rulers[column] = ruler = ruler_for(own)
        lines = (group.marginal(column) for group in everyone + classes)
        table[column] = [table_line(group, ruler) for group in lines]
        curves += curve_figures(own, ruler)
        if len(own) > 1:
            test = partial(compare, drawn.marginal(column), names=[group.name for group in own])
            findings.append(finding(column, test, [Group(_ALL, drawn.marginal(column))], ruler))
    moments = (line.mean for lines in table.values() for line in lines)
    is_whole = model.n == whole.record.report.rows and len(model.columns) <= _MOST_COLUMNS
    is_complete = is_whole and WITHHELD not in moments
    return Section(
        name,
        model.n,
        list(flags(model)),
        table,
        curves,
        list(_contours(groups, list(rulers.values())[:_MOST_PAIRED])),
        findings,
        list(_notes(whole, model, drawn)),
        list(_facts(model, is_complete)),
        [(flag, text) for flag, text in option_texts(model.record.options) if text != "-"],
        model.report.sites,
    )


def overview(models: Mapping[str, Model]) -> Overview:
    """Each shared column's curves, and a comparison of each two models in it."""
    columns: dict[object, list[Group]] = {}
    for name, whole in models.items():
        model = without_small_classes(name, whole)
        title = "".join([name, *(f" ({word.lower()})" for word, _ in flags(model))])
        for axis in model.axes[:_MOST_COLUMNS]:
            key = axis.name, FAMILIES[axis.kind], axis.period
            columns.setdefault(key, []).append(Group(title, model.marginal([axis.name])))
    curves: list[Figure] = []
    findings = []
    for groups in columns.values():
        if len(groups) > 1:
            ruler = ruler_for(groups)
            curves += curve_figures(groups, ruler)
            findings += [_between(*pair, ruler) for pair in itertools.combinations(groups, 2)]
    return Overview(curves, findings)


def flags(model: Model) -> Iterator[tuple[str, str]]:
    """What a reader must know before any figure of this model."""
    report = model.report
    if report.missing_sites:
        yield "Partial", f"This model was fitted without {', '.join(report.missing_sites)}."
    if is_private(model):
        noisy = "Every number has noise in it, the counts of rows too."
        yield (
            "Private",
            f"This model is differentially private, with ε = {report.epsilon:g}. {noisy}",
        )


def _classes(model: Model) -> list[Group]:
    labels = model.record.options.selection.labels
    titles = (class_title(each.label, labels) for each in model._class_infos)
    return list(map(Group, titles, map(model.for_class, model.classes)))


def _largest_classes(model: Model) -> Model:
    by_size = sorted(model._class_infos, key=lambda each: -each.rows)
    return model._among([each.label for each in by_size[:_MOST_CLASSES]])


def _contours(groups: Sequence[Group], rulers: Sequence[Ruler]) -> Iterator[Figure]:
    for across, up in itertools.combinations(rulers, 2):
        yield from contour_figures([g.marginal(across.name, up.name) for g in groups], across, up)


def _between(a: Group, b: Group, ruler: Ruler) -> Finding:
    subject = f"{ruler.name}: {a.name} and {b.name}"
    test = partial(compare, a.model, b.model, names=(a.name, b.name))
    return finding(subject, test, (a, b), ruler)


def _notes(whole: Model, model: Model, drawn: Model) -> Iterator[str]:
    yield from map(without_site_moments, model.report.notes)
    if small := len(whole.classes) - len(model.classes):
        classes = "a class is" if small == 1 else f"{small:,} classes are"
        yield f"{classes} left out of this report, for having fewer than {SMALLEST_CLASS} rows"
    if len(drawn.classes) < len(model.classes):
        yield f"the figures and comparisons have only the {_MOST_CLASSES} largest classes"
    if len(model.columns) > _MOST_COLUMNS:
        yield (
            f"only the first {_MOST_COLUMNS} of {len(model.columns):,} columns are shown; "
            "a report of a marginal shows others"
        )
    if len(model.columns) > _MOST_PAIRED:
        yield f"only the first {_MOST_PAIRED} columns are drawn in pairs"


def _facts(model: Model, is_complete: bool) -> Iterator[tuple[str, str]]:
    """A grid's size tells where the outermost rows lie, and a bandwidth tells a deviation."""
    for name, text in facts(model.record):
        if name == "method":
            yield name, model.report.method
        elif name == "h":
            if is_complete:
                yield "bandwidth", text
        elif name not in ("PARTIAL", "note"):
            yield name, text

"""Write the API reference, api.md, from the docstrings. `make api` runs this."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dkde

HEADER = """\
# API reference

This page is made from the docstrings by `make api`. The tests run every example."""

# A numpy-style heading, such as "Returns" above a line of dashes.
HEADING = re.compile(r"^(.+)\n-{3,}\n", re.MULTILINE)


def public_names() -> Iterator[tuple[str, Any]]:
    """Yield each name of the API with its object: functions, then classes, then errors."""
    exported = {name: getattr(dkde, name) for name in dkde.__all__ if not name.startswith("_")}
    exported["plots.plot"] = dkde.plots.plot
    exported["plots.plot_curve"] = dkde.plots.plot_curve
    exported["sklearn.KernelDensity"] = dkde.sklearn.KernelDensity
    exported["sklearn.KernelClassifier"] = dkde.sklearn.KernelClassifier

    def rank(name: str) -> tuple[bool, bool, bool]:
        is_error = name.endswith("Error")
        return is_error, inspect.isclass(exported[name]), name not in ("Model", "Error")

    for name in sorted(exported, key=rank):
        yield f"dkde.{name}", exported[name]
        # The methods of an estimator are scikit-learn's usual ones.
        if inspect.isclass(exported[name]) and not name.startswith("sklearn."):
            # Methods are spread over the classes in dkde.queries and dkde.client.
            parts = ("dkde.queries.", "dkde.client.")
            bases = [each for each in exported[name].__mro__ if each.__module__.startswith(parts)]
            own = [exported[name], *bases]
            for key, member in (item for each in own[::-1] for item in vars(each).items()):
                is_method = inspect.isfunction(member) or isinstance(member, property)
                if is_method and not key.startswith("_"):
                    yield f"{name}.{key}", member


def signature(name: str, function: Any) -> str:
    """The call without annotations, since the docstring gives the types."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def field_list(section: str) -> str:
    """Turn entries of the form "name : type", with an indented description, into a list."""
    items = []
    for entry in re.split(r"\n(?=\S)", section):
        head, _, description = entry.partition("\n")
        name, colon, kind = head.partition(" : ")
        item = f"- `{name}` ({kind})" if colon else f"- `{head}`"
        if description:
            item += ": " + " ".join(description.split())
        items.append(textwrap.fill(item, 100, subsequent_indent="  ", break_on_hyphens=False))
    return "\n".join(items)


def markdown(docstring: str) -> Iterator[str]:
    """Yield the paragraphs of a numpy-style docstring."""
    summary, *rest = (part.strip() for part in HEADING.split(docstring))
    yield summary
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    examples = sections.pop("Examples")
    for heading, section in sections.items():
        yield f"**{heading}**"
        yield field_list(section)
    yield f"```pycon\n{examples}\n```"


def reference() -> str:
    """The whole page."""
    names = dict(public_names())
    exported = [name for name in names if name.startswith("dkde.")]
    contents = ", ".join(f"[`{name}`](#{name.replace('.', '').lower()})" for name in exported)
    paragraphs = [HEADER, textwrap.fill(contents, 100), *markdown(inspect.getdoc(dkde) or "")]
    for name, value in names.items():
        paragraphs.append(f"## `{name}`" if name in exported else f"### `{name}`")
        if inspect.isfunction(value):
            paragraphs.append(f"```python\n{signature(name, value)}\n```")
        paragraphs.extend(markdown(inspect.getdoc(value) or ""))
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), encoding="utf-8")

"""`python -m benchmarks.speed [PART...]`: each speed target beside its measured figure."""

import click

from .automatic import automatic
from .cold_start import cold_start
from .first_calls import first_calls
from .interfaces import coordinator, files, ten_sites
from .many_columns import many_columns, scikit_learn
from .many_files import many_files
from .peers import compact_kernels, exact_sums, fits, many_dimensions, queries, small_fits
from .scale import scale
from .survey import survey
from .text_files import text_files

_TARGETS = (
    fits,
    small_fits,
    compact_kernels,
    queries,
    exact_sums,
    many_dimensions,
    many_columns,
    first_calls,
    scikit_learn,
    files,
    text_files,
    many_files,
    ten_sites,
    coordinator,
    scale,
)
_PARTS = {part.__name__: part for part in (*_TARGETS, automatic, cold_start, survey)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
def main(parts: tuple[str, ...]) -> None:
    """Run the named parts, or all of them."""
    for name in parts or _PARTS:
        for result in _PARTS[name]() or ():
            verdict = "met" if result.met else "MISSED"
            click.echo(f"{result.work:<64}{result.measured:<48}{result.target:<11}{verdict}")


main()

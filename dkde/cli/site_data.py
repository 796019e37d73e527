"""DATA, and the options that say which of its rows and columns a site serves."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from dkde.cli.arguments import listed
from dkde.cli.connection import Command
from dkde.cli.serving import WORDS, repeated_option
from dkde.common.dates import DATE_ORDERS
from dkde.common.errors import OptionError
from dkde.common.protocol.selection import Condition
from dkde.common.tables.reading.conventions import Conventions

if TYPE_CHECKING:
    from dkde.common.tables.reading.lenient import Reading
    from dkde.common.tables.source_shard import SourceShard
    from dkde.site_node.policy import ServedColumns


@dataclass(frozen=True)
class SiteData:
    """The data of a site, as its operator gave it."""

    data: tuple[str, ...]
    columns: str | None
    all_columns: bool
    missing: tuple[str, ...]
    date_order: str | None
    rename: tuple[str, ...]
    only: tuple[str, ...]
    dask: str | None

    def files(self, reading: "Reading | None") -> "SourceShard":
        """The rows, as this machine reads them."""
        from dkde.common.tables.source_shard import SourceShard

        return SourceShard(
            self.data,
            Conventions.parse(self.missing, self.date_order, "site"),
            rename=dict(_pairs(self.rename, "OLD=NEW")),
            only=list(map(Condition.parse, self.only)),
            reading=reading,
        )

    def served(self, files: "SourceShard") -> "ServedColumns":
        """The columns of `files` that may be used."""
        from dkde.common.tables.files.file_source import Files
        from dkde.site_node.dask_shard import DaskShard
        from dkde.site_node.policy import ServedColumns

        if bool(listed(self.columns)) == self.all_columns:
            raise OptionError("say what may be used with either --columns A,B or --all-columns")
        if self.dask and not isinstance(files.source, Files):
            raise OptionError("--dask shares out files, so it cannot read a database")
        shard = DaskShard(files, self.dask) if self.dask else files
        return ServedColumns(shard, None if self.all_columns else tuple(listed(self.columns)))


def data_options(command: Command) -> Command:
    """Pass the command its `data`."""

    @click.argument("data", nargs=-1, type=WORDS, required=True, envvar="DKDE_SITE_DATA")
    @click.option("--columns", metavar="A,B", help="The columns that may be used, for any purpose.")
    @click.option("--all-columns", is_flag=True, help="Serve every column.")
    @repeated_option("--missing", metavar="COLUMN=VALUE", help="A code for no value.")
    @click.option(
        "--date-order",
        type=click.Choice(DATE_ORDERS),
        help="How the data writes dates such as 03/04/2024.",
    )
    @repeated_option("--rename", metavar="OLD=NEW", help="Serve a column by another name.")
    @repeated_option("--only", metavar="CONDITION", help="Serve only rows such as age>=18.")
    @click.option(
        "--dask", metavar="ADDRESS", help="Read the files on this Dask scheduler's workers."
    )
    @functools.wraps(command)
    def with_data(**others: Any) -> None:
        own = {field.name: others.pop(field.name) for field in fields(SiteData)}
        command(data=SiteData(**own), **others)

    return with_data


def _pairs(texts: Iterable[str], form: str) -> Iterable[tuple[str, str]]:
    for text in texts:
        left, _, right = text.partition("=")
        if not (left and right):
            raise OptionError(f"{text!r} is not {form}")
        yield left, right

"""The `dkde` command. Each subcommand's module is imported only when it runs."""

import io
import logging
import sys
from importlib import import_module
from typing import Any

import click

from dkde.cli.display import note
from dkde.common.errors import Error, OptionError
from dkde.common.version import VERSION

# In the order of the help, each with its module.
_COMMANDS = {
    "demo": "demo",
    "describe": "describe",
    "fit": "fit",
    "query": "query",
    **dict.fromkeys(("cdf", "quantile", "prob", "level", "grid", "sample"), "distribution"),
    "curve": "curve",
    **dict.fromkeys(("mean", "covariance", "entropy", "mutual-information"), "measures"),
    "compare": "compare",
    "outliers": "outliers",
    **{name: name for name in ("plot", "report", "classify", "cluster", "verify")},
    **{name: name for name in ("models", "jobs", "status")},
    **{name: name for name in ("site", "coordinator", "certs", "backup", "ledger", "kernels")},
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"dkde.cli.{_COMMANDS[cmd_name]}")
        return getattr(module, cmd_name.replace("-", "_"))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            note(f"Error: {error.with_detail()}")
            ctx.exit(2 if isinstance(error, OptionError) else 1)
        except MemoryError:
            note("Error: out of memory")
            ctx.exit(1)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            note(f"Error: {error}")
            ctx.exit(1)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"Warning: {record.getMessage()}")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="dkde")
def dkde() -> None:
    """Kernel density estimation over data that stays at separate sites."""


def main() -> None:
    """Run the command line, with warnings as plain lines on standard error."""
    logging.lastResort = _Notes(logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    dkde(prog_name="dkde")

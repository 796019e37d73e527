"""Libraries that are installed only with an extra."""

import importlib
from types import ModuleType

from dkde.common.errors import Error


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a library, or raise an `Error` that says which extra the `purpose` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"{purpose} needs {module}; install dkde with its extra `{extra}`"
        raise Error(message, str(error)) from None

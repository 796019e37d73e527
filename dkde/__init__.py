"""Kernel density estimation over data that stays at separate sites.

`fit` runs every site in this process, `local` starts a process for each, and `connect` reaches a
coordinator. Each way gives a `Model`, which answers queries without the sites.

The examples of the API use the made-up patients and the `model` below. In them, `fed` is the result
of `dkde.connect()`. Its two sites serve these rows from `east.csv` and `west.csv`, and its
coordinator stores the same model as `heart`.

Examples
--------
>>> import dkde, numpy as np, pandas as pd
>>> rng = np.random.default_rng(0)
>>> def patients(count):
...     sick = rng.random(count) < 0.4
...     age, chol = rng.normal(45 + 20 * sick, 6), rng.normal(200 + 80 * sick, 25)
...     diagnosis = np.where(sick, "sick", "healthy")
...     return pd.DataFrame({"age": age, "chol": chol, "diagnosis": diagnosis})
>>> east, west = patients(600), patients(400)
>>> model = dkde.fit([east, west], ["age", "chol"], label="diagnosis")
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a checkout, common, coordinator, proto and site_node lie beside this folder, which links to
# them. Where git makes no links it writes plain files, so the checkout itself must be searched.
if Path(__file__).with_name("common").is_file():
    __path__.append(str(Path(__file__).parents[1]))

from dkde.common.errors import (
    BusyError,
    CancelledError,
    DataError,
    Error,
    ExistsError,
    FormatError,
    LimitError,
    NotFoundError,
    OptionError,
    RefusedError,
    StorageError,
    UnreachableError,
)
from dkde.common.version import VERSION as __version__

if TYPE_CHECKING:
    from dkde import plots as plots
    from dkde.common.models.jobs import Job
    from dkde.common.models.report import Report, SiteReport
    from dkde.common.protocol.status import SiteStatus, Status
    from dkde.comparison import Comparison, Difference, compare
    from dkde.description import Description
    from dkde.federation import Federation, connect
    from dkde.fitting import describe, fit
    from dkde.frames import Frame
    from dkde.model import Model, load
    from dkde.page.writing import write_report
    from dkde.processes import local
    from dkde.verification import Verification

__all__ = [
    "BusyError",
    "CancelledError",
    "Comparison",
    "DataError",
    "Description",
    "Difference",
    "Error",
    "ExistsError",
    "Federation",
    "FormatError",
    "Frame",
    "Job",
    "LimitError",
    "Model",
    "NotFoundError",
    "OptionError",
    "RefusedError",
    "Report",
    "SiteReport",
    "SiteStatus",
    "Status",
    "StorageError",
    "UnreachableError",
    "Verification",
    "__version__",
    "compare",
    "connect",
    "describe",
    "fit",
    "load",
    "local",
    "write_report",
]

# Imported on first use, so that a query against a coordinator never loads the numerical libraries.
_MODULES = {
    "Comparison": "dkde.comparison",
    "Difference": "dkde.comparison",
    "Description": "dkde.description",
    "Federation": "dkde.federation",
    "Frame": "dkde.frames",
    "Job": "dkde.common.models.jobs",
    "Model": "dkde.model",
    "Report": "dkde.common.models.report",
    "SiteReport": "dkde.common.models.report",
    "SiteStatus": "dkde.common.protocol.status",
    "Status": "dkde.common.protocol.status",
    "Verification": "dkde.verification",
    "compare": "dkde.comparison",
    "connect": "dkde.federation",
    "describe": "dkde.fitting",
    "fit": "dkde.fitting",
    "load": "dkde.model",
    "local": "dkde.processes",
    "write_report": "dkde.page.writing",
}


def __getattr__(name: str) -> Any:
    # These are not in `__all__`, so that `import *` and `help` work without their extras.
    if name in ("plots", "sklearn"):
        return import_module(f"dkde.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'dkde' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_MODULES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__

"""Every method. Importing this lets their recipes arrive from the network."""

from collections.abc import Callable, Mapping

from dkde.common.methods import exact
from dkde.common.methods.binning import Linear, Spline
from dkde.common.methods.lattice import Lattice
from dkde.common.methods.method import Method, Task
from dkde.common.methods.sample import Sample
from dkde.common.methods.spectral import Spectral
from dkde.common.summaries import histogram, sheared

__all__ = ["METHODS", "exact", "histogram", "sheared"]

METHODS: Mapping[str, Callable[[Task], Method]] = {
    "sample": Sample.plan,
    "linear": Linear.plan,
    "spline": Spline.plan,
    "spectral": Spectral.plan,
    "lattice": Lattice.plan,
}

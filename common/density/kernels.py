"""The kernels, each scaled to a standard deviation of 1.

All but the Gaussian are symmetric beta kernels, proportional to (1 − (u/radius)²)^power.
"""

import math
from dataclasses import dataclass

from dkde.common.errors import OptionError


@dataclass(frozen=True)
class Kernel:
    name: str
    power: int | None  # None for the Gaussian, which is their limit

    @property
    def radius(self) -> float:
        """Beyond this the kernel is zero."""
        return math.inf if self.power is None else math.sqrt(2 * self.power + 3)

    @property
    def peak(self) -> float:
        if self.power is None:
            return 1 / math.sqrt(2 * math.pi)
        return 1 / (self.radius * _beta_integral(self.power))

    @property
    def roughness(self) -> float:
        """R(K), the integral of the kernel's square."""
        if self.power is None:
            return self.peak / math.sqrt(2)
        return self.peak**2 * self.radius * _beta_integral(2 * self.power)

    def efficiency(self, dimensions: int) -> float:
        """The share of this product kernel's rows that Epanechnikov's needs for the same AMISE.

        Oyegue and Ogbonmwan's equation 3.5, in which the second moments are 1.
        """
        return (KERNELS["epanechnikov"].roughness / self.roughness) ** dimensions


def _beta_integral(power: int) -> float:
    """The integral of (1 − u²)^power from −1 to 1."""
    return math.sqrt(math.pi) * math.gamma(power + 1) / math.gamma(power + 1.5)


KERNELS = {
    kernel.name: kernel
    for kernel in (
        Kernel("gaussian", None),
        Kernel("epanechnikov", 1),
        Kernel("uniform", 0),
        Kernel("biweight", 2),
        Kernel("triweight", 3),
    )
}


def kernel_named(name: str) -> Kernel:
    if name not in KERNELS:
        raise OptionError(f"unknown kernel {name!r}; choose from {', '.join(KERNELS)}")
    return KERNELS[name]

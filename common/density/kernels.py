"""The kernels, each scaled to a standard deviation of 1.

All but the Gaussian are symmetric beta kernels, proportional to (1 − (u/radius)²)^power.
"""

import math
from dataclasses import dataclass

import numpy as np

from dkde.common.arrays import Floats
from dkde.common.errors import OptionError

# A Gaussian has less mass beyond this than float64 can add to 1.
GAUSSIAN_REACH = 8.3


@dataclass(frozen=True)
class Kernel:
    name: str
    power: int | None  # None for the Gaussian, which is their limit

    @property
    def radius(self) -> float:
        """Beyond this the kernel is zero."""
        return math.inf if self.power is None else math.sqrt(2 * self.power + 3)

    @property
    def reach(self) -> float:
        """Beyond this the kernel is zero, or lost in rounding beside its peak."""
        return min(self.radius, GAUSSIAN_REACH)

    @property
    def margin(self) -> float:
        """Beyond this the kernel would not show in a plot."""
        return min(self.radius, 4.0)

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

    @np.errstate(over="ignore")
    def pdf(self, u: Floats) -> Floats:
        values = np.square(u)
        if self.power is None:
            values *= -0.5
            np.exp(values, out=values)
        else:
            values = np.maximum(1 - values / self.radius**2, 0)
            values = values**self.power if self.power else np.sign(values)
        values *= self.peak
        return values

    @np.errstate(over="ignore", divide="ignore")
    def logpdf(self, u: Floats) -> Floats:
        return math.log(self.peak) - u * u / 2 if self.power is None else np.log(self.pdf(u))

    @property
    def cdf_polynomial(self) -> Floats:
        """A compact kernel's cdf in powers of 1 + u/radius, highest first. Empty if Gaussian."""
        if self.power is None:
            return np.empty(0)
        terms = [math.comb(self.power, k) * (-2.0) ** k for k in range(self.power + 1)]
        shape = np.concatenate([terms, np.zeros(self.power)]) * (-1) ** self.power
        return np.polyint(shape) / _beta_integral(self.power)

    def cdf(self, u: Floats) -> Floats:
        if self.power is None:
            from scipy.special import ndtr

            return ndtr(u)
        tail = np.polyval(self.cdf_polynomial, np.maximum(1 - np.abs(u) / self.radius, 0))
        return np.where(u < 0, tail, 1 - tail)

    def mass(self, low: Floats, high: Floats) -> Floats:
        """The integral between two ends, which keeps its relative accuracy in both tails."""
        side = np.where(low > 0, -1.0, 1.0)
        return np.maximum(side * (self.cdf(side * high) - self.cdf(side * low)), 0)

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        if self.power is None:
            # Box and Muller's method vectorises, and so beats numpy's own.
            pairs = (math.prod(shape) + 1) // 2
            lengths = np.sqrt(-2 * np.log(1 - rng.random(pairs)), dtype=np.float32)
            angles = np.float32(2 * np.pi) * rng.random(pairs, np.float32)
            draws = np.empty((2, pairs))
            np.multiply(lengths, np.cos(angles), out=draws[0])
            np.multiply(lengths, np.sin(angles), out=draws[1])
            return draws.ravel()[: math.prod(shape)].reshape(shape)
        if self.power == 0:
            return rng.uniform(-self.radius, self.radius, shape)
        # Ulrich's method for symmetric beta distributions (1984). Single precision resolves a
        # ten-millionth of the bandwidth, and its functions vectorise.
        lengths = np.sqrt(1 - rng.random(shape, np.float32) ** np.float32(1 / (self.power + 0.5)))
        lengths *= np.cos(np.float32(np.pi) * rng.random(shape, np.float32))
        return np.multiply(lengths, self.radius, dtype=float)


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
GAUSSIAN = KERNELS["gaussian"]


def kernel_named(name: str) -> Kernel:
    if name not in KERNELS:
        raise OptionError(f"unknown kernel {name!r}; choose from {', '.join(KERNELS)}")
    return KERNELS[name]

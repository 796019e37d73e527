"""Functions in single precision, as polynomials. A library's would stop a loop from vectorising."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from dkde.common.compiled import compiled

Single = np.float32
Singles = NDArray[Single]
Polynomial = tuple[Single, ...]  # highest power first

# A Gaussian has 3e-7 of its mass beyond.
NORMAL_REACH = 5.0

_ZERO, _ONE, _NORMAL = Single(0), Single(1), NormalDist()
_LEAST_TAIL = 2.0**-24


def _fitted(
    function: Callable[[float], float], low: float, high: float, degree: int, emphasis: int = 0
) -> Polynomial:
    """A polynomial that follows a function. Errors count as its value to the power `emphasis`."""
    nodes = low + (high - low) * (1 + np.polynomial.chebyshev.chebpts1(32)) / 2
    values = np.array(list(map(function, nodes)))
    return tuple(np.polyfit(nodes, values, degree, w=values**emphasis).astype(Single))


_EXP2 = _fitted(lambda x: 2**x, -0.5, 0.5, 4)
_LOG2 = _fitted(lambda x: np.log2(1 + x), 0, 1, 6)
# The eighth root of a Gaussian's tail is smooth, and keeps a small tail's leading digits.
NORMAL_TAIL = _fitted(lambda x: _NORMAL.cdf((x - 1) * NORMAL_REACH) ** (1 / 8), 0, 1, 7, 4)
_QUANTILE = _fitted(lambda x: -_NORMAL.inv_cdf(2 ** -((x + 3) ** 2)), -2, 1.9, 8)


@compiled(fastmath={"contract"})
def _polynomial(coefficients: Polynomial, x: Single) -> Single:
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


@compiled(fastmath={"contract"})
def exp2(x: Single) -> Single:
    """2ˣ, to 4e-6 of it. It stays between 2⁻¹⁰⁰ and 2¹⁰⁰."""
    x = x if x > Single(-100) else Single(-100)
    x = x if x < Single(100) else Single(100)
    whole = np.rint(x)
    # Adding 2²³ leaves a whole number in the lowest bits, from where it shifts into the exponent.
    bits = Single(whole + Single(2**23 + 127)).view(np.int32)
    return _polynomial(_EXP2, x - whole) * np.int32(bits << 23).view(Single)


@compiled(fastmath={"contract"})
def kernel_cdf(x: Single, tail: Polynomial, power: int | None) -> Single:
    """A kernel's distribution function at x reaches, to 2e-6.

    `tail` is the `cdf_polynomial` of the kernel with this `power`, or for None `NORMAL_TAIL`.
    """
    inside = _ONE - abs(x)
    share = _polynomial(tail, inside)
    if power is None:
        share *= share
        share *= share
        share *= share
    share = share if inside > _ZERO else _ZERO
    return share if x < _ZERO else _ONE - share


@compiled(fastmath={"contract"})
def normal_cdf(x: Single) -> Single:
    """The standard normal distribution function."""
    return kernel_cdf(x * Single(1 / NORMAL_REACH), NORMAL_TAIL, None)


@compiled(fastmath={"contract"})
def normal_quantile(p: Single) -> Single:
    """Its inverse, to 1e-4. It stays within 5.3 of zero."""
    tail = p if p < Single(0.5) else _ONE - p
    bits = Single(tail if tail > Single(_LEAST_TAIL) else Single(_LEAST_TAIL)).view(np.int32)
    fraction = np.int32(bits & 0x7FFFFF | 0x3F800000).view(Single) - _ONE
    halvings = Single(np.int32(127 - (bits >> 23))) - _polynomial(_LOG2, fraction)
    distance = _polynomial(_QUANTILE, np.sqrt(halvings) - Single(3))
    return -distance if p < Single(0.5) else distance

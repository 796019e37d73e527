"""The asymptotic mean integrated squared error (Oyegue and Ogbonmwan, equations 1.9 to 2.1).

One bandwidth serves all axes. `curvature` is R(∇²f), the integral of the true density's squared
Laplacian. Every kernel here has μ₂ = 1, so the square of μ₂ that 2.0 leaves out does not show.
"""

import math

from dkde.common.density.kernels import Kernel


def amise(
    kernel: Kernel, bandwidth: float, rows: float, dimensions: int, curvature: float
) -> float:
    """Equation 1.9: the integrated variance and the integrated squared bias."""
    return (kernel.roughness / bandwidth) ** dimensions / rows + bandwidth**4 * curvature / 4


def optimal_bandwidth(kernel: Kernel, rows: float, dimensions: int, curvature: float) -> float:
    """Equation 2.0: the bandwidth with the least AMISE."""
    d = dimensions
    return (d * kernel.roughness**d / (rows * curvature)) ** (1 / (d + 4))


def least_amise(kernel: Kernel, rows: float, dimensions: int, curvature: float) -> float:
    """Equation 2.1: the AMISE at the optimal bandwidth."""
    bandwidth = optimal_bandwidth(kernel, rows, dimensions, curvature)
    return amise(kernel, bandwidth, rows, dimensions, curvature)


def normal_curvature(dimensions: int) -> float:
    """R(∇²f) of the standard normal density."""
    return dimensions * (dimensions + 2) / (4 * (2 * math.sqrt(math.pi)) ** dimensions)

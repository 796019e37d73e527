import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize_scalar

from dkde.common.density.amise import amise, least_amise, normal_curvature, optimal_bandwidth
from dkde.common.density.kernels import KERNELS
from support.reference import COMPACT, log_kernel


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("name", COMPACT)
def test_the_equations_hold_for_kernels_as_textbooks_scale_them(name, d):
    shape, mu2 = COMPACT[name]
    roughness, n, curvature = quad(lambda u: shape(u) ** 2, -1, 1)[0] ** d, 500, 0.3

    def equation_1_9(h):
        return roughness / (n * h**d) + mu2**2 * h**4 * curvature / 4

    best = minimize_scalar(equation_1_9, bounds=(0.01, 10), options={"xatol": 1e-9})
    kernel, deviation = KERNELS[name], np.sqrt(mu2)
    assert amise(kernel, 0.7 * deviation, n, d, curvature) == pytest.approx(equation_1_9(0.7))
    assert optimal_bandwidth(kernel, n, d, curvature) == pytest.approx(best.x * deviation)
    assert least_amise(kernel, n, d, curvature) == pytest.approx(best.fun)


@pytest.mark.parametrize("d", [1, 2, 3, 8])
def test_the_optimum_for_normal_data_is_the_normal_rule(d):
    found = optimal_bandwidth(KERNELS["gaussian"], 1000, d, normal_curvature(d))
    assert found == pytest.approx((4 / (1000 * (d + 2))) ** (1 / (d + 4)))


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("name", KERNELS)
def test_efficiency_is_the_share_of_rows_that_gives_the_same_amise(name, d):
    kernel = KERNELS[name]
    fewer = least_amise(KERNELS["epanechnikov"], 1000 * kernel.efficiency(d), d, 1.0)
    assert fewer == pytest.approx(least_amise(kernel, 1000, d, 1.0))


@pytest.mark.parametrize("name", KERNELS)
def test_the_amise_approaches_the_exact_mise_of_normal_data(name):
    n, kernel = 1e9, KERNELS[name]
    h = optimal_bandwidth(kernel, n, 1, normal_curvature(1))
    reach = min(kernel.radius, 9)
    nodes, weights = np.polynomial.legendre.leggauss(80)
    values = np.exp(log_kernel(nodes * reach, name))
    x, step = np.linspace(-8, 8, 801, retstep=True)
    mean = (
        np.exp(log_kernel(x[:, None] - h * reach * nodes, "gaussian")) @ (values * weights) * reach
    )
    variance = (values**2 @ weights * reach / h - step * mean @ mean) / n
    bias = mean - np.exp(log_kernel(x, "gaussian"))
    exact = variance + step * bias @ bias
    assert least_amise(kernel, n, 1, normal_curvature(1)) / exact == pytest.approx(1, rel=0.02)

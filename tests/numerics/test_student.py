"""Student's t and the special functions under it, against mpmath."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from jaxobc.numerics.special import log_gamma_ratio, trigamma
from jaxobc.numerics.special.student import t_cdf

mpmath.mp.dps = 40
DOFS = np.array([0.1, 0.5, 1, 2.5, 7, 51, 1e3, 1e5, 1e8, np.inf], np.float32)
ARGUMENTS = np.array([0, 1e-6, 0.3, 1, 2.5, 5, 12, 35, 1e3, 1e9, 1e18], np.float32)
PRECISIONS = [(np.float32, 1e-4), (np.float64, 1e-10)]


def exact_logpdf(t, k):
    if k == np.inf:
        return -t * t / 2 - mpmath.log(2 * mpmath.pi) / 2
    return -mpmath.log(mpmath.sqrt(k) * mpmath.beta(k / 2, 0.5)) - (k + 1) / 2 * mpmath.log1p(t * t / k)


def exact_tail(u, k):
    """P(T > u) for u >= 0, by quadrature of the density on the scale at which it falls."""
    if k == np.inf:
        return mpmath.ncdf(-u)
    if u * u > k or k < 100:
        return mpmath.betainc(k / 2, 0.5, 0, k / (k + u * u), regularized=True) / 2
    peak, width = exact_logpdf(u, k), 1 / (1 + u)
    area = mpmath.quad(lambda s: mpmath.exp(exact_logpdf(u + s * width, k) - peak), [0, 2, 10, 50, 400])
    return area * width * mpmath.exp(peak)


@functools.cache
def table(function):
    return np.array([[function(mpmath.mpf(float(u)), mpmath.mpf(float(k))) for u in ARGUMENTS] for k in DOFS])


def floats(function, values):
    return np.vectorize(lambda value: float(function(value)))(values)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_values_match_mpmath(x64, dtype, tolerance):
    u, k = np.meshgrid(ARGUMENTS.astype(dtype), DOFS.astype(dtype))
    tail, tiny = table(exact_tail), np.finfo(dtype).tiny
    close = functools.partial(np.testing.assert_allclose, rtol=tolerance, atol=tiny)
    close(t_cdf(-u, k), floats(float, tail))
    close(t_cdf(u, k), floats(lambda p: 1 - p, tail))
    assert t_cdf(u, k).dtype == dtype


def test_published_values(x64):
    np.testing.assert_allclose(jax.grad(t_cdf, 1)(-1.0, 5.0), -0.004337256059, rtol=1e-9)
    np.testing.assert_allclose(jax.grad(t_cdf)(0.0, 5.0), 0.3796066898, rtol=1e-9)
    np.testing.assert_allclose(t_cdf(0.002, 100.0), 0.5007958918, rtol=1e-10)
    np.testing.assert_allclose(np.log(t_cdf(-1e9, 5.0)), -101.366073, rtol=1e-8)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-9)])
def test_first_derivatives_match_mpmath(x64, dtype, tolerance):
    points = [(-0.5, 0.125), (-2.0, 4.0), (-3.0, 4.0), (-1e6, 3.0), (-6.0, 60.0)]
    t, k = np.array(points, dtype).T
    orders = (1, 0), (0, 1)
    expected = [[float(mpmath.diff(lambda t, k: exact_tail(-t, k), at, order)) for at in points] for order in orders]
    np.testing.assert_allclose(jax.vmap(jax.grad(t_cdf, (0, 1)))(t, k), expected, rtol=tolerance)


def test_second_derivatives_match_mpmath_through_zero(x64):
    def exact(t, k):
        return 0.5 + t * mpmath.exp(exact_logpdf(0, k)) * mpmath.hyp2f1(0.5, (k + 1) / 2, 1.5, -t * t / k)

    hessian = jax.jit(jax.hessian(lambda point: t_cdf(*point)))
    for point in [(0.0, 5.0), (-1.5, 0.75), (2.0, 30.0)]:
        expected = [[float(mpmath.diff(exact, point, (2 - i - j, i + j))) for i in (0, 1)] for j in (0, 1)]
        np.testing.assert_allclose(hessian(jnp.array(point)), expected, rtol=1e-8, atol=1e-9)


def test_limits_and_bad_values():
    t, k = np.array([[-np.inf, np.inf, np.nan, 1, 1], [3, 3, 3, 0, -1]], np.float32)
    np.testing.assert_array_equal(t_cdf(t, k), [0, 1, np.nan, np.nan, np.nan], equal_nan=True)
    slope, by_dof = jax.grad(t_cdf, (0, 1))(1.0, np.inf)
    np.testing.assert_allclose([slope, by_dof], [np.exp(-0.5) / np.sqrt(2 * np.pi), 0], rtol=1e-5)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.floats(-30, 30), st.floats(-1, 3))
def test_cdf_matches_scipy_anywhere(t, log_dof):
    with jax.enable_x64():
        t = round(t, 3)  # SciPy loses digits next to zero
        np.testing.assert_allclose(t_cdf(t, 10**log_dof), special.stdtr(10**log_dof, t), rtol=1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_log_gamma_ratio_does_not_cancel(x64, dtype, tolerance):
    a, h = (grid.ravel() for grid in np.meshgrid([0.0625, 1, 8, 1e3, 1e7], [0.5, 5, 1e3]))
    expected = [
        float(mpmath.loggamma(mpmath.mpf(x) + y) - mpmath.loggamma(x) - y * mpmath.log(x))
        for x, y in zip(a, h, strict=True)
    ]
    error = np.abs(np.asarray(log_gamma_ratio(a.astype(dtype), h.astype(dtype))) - np.array(expected))
    assert np.all(error <= tolerance * (1 + h + np.abs(expected)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-7), (np.float64, 2e-15)])
def test_trigamma(x64, dtype, tolerance):
    x = np.geomspace(1e-3, 1e7, 60).astype(dtype)
    np.testing.assert_allclose(trigamma(x), [float(mpmath.polygamma(1, float(each))) for each in x], rtol=tolerance)

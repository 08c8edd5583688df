"""The beta, beta-binomial and noncentral t distributions, against SciPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxobc.numerics.special.beta import beta_binomial, beta_cdf
from jaxobc.numerics.special.noncentral import noncentral_t_tail

PRECISIONS = [(np.float32, 1e-3), (np.float64, 1e-8)]


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_the_beta_distribution_from_tiny_to_huge_parameters(x64, dtype, tolerance):
    sizes = (0.02, 0.5, 3, 400, 1e5)
    a, b, share = np.array([*itertools.product(sizes, sizes, (1e-6, 0.05, 0.5, 0.9))], dtype).T
    logit = special.logit(stats.beta.ppf(share, a.astype(float), b.astype(float))).astype(dtype)
    a, b, logit = (each[abs(logit) < 25] for each in (a, b, logit))
    expected = special.betainc(a.astype(float), b.astype(float), special.expit(logit.astype(float)))
    np.testing.assert_allclose(jax.vmap(beta_cdf)(a, b, logit), expected, rtol=tolerance)


def test_the_beta_distribution_at_its_ends():
    a, b, logit = jnp.array([[0, 2, -3], [2, 0, 3], [2, 2, -np.inf], [2, 2, np.inf]]).T
    assert jax.vmap(beta_cdf)(a, b, logit).tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(("n", "a", "b"), [(0, 1, 2), (7, 0.3, 2), (900, 40, 3000)])
def test_the_beta_binomial(n, a, b):
    found = beta_binomial(*jnp.array([n, a, b], float), 900)
    np.testing.assert_allclose(found, stats.betabinom.pmf(np.arange(901), n, a, b), rtol=2e-4, atol=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_the_noncentral_t_on_both_routes(x64, dtype, tolerance):
    cases = itertools.product((1, 5, 300), (-150, -2, 0, 3, 31, 33, 150, 900), (1e-3, 0.05, 0.8))
    dof, shift, tail = np.array([*cases]).T
    t = stats.nct.isf(tail, dof, shift)
    found = jax.jit(jax.vmap(noncentral_t_tail))(*(each.astype(dtype) for each in (t, dof, shift)))
    np.testing.assert_allclose(found, tail, rtol=tolerance)

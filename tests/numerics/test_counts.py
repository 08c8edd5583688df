"""Probabilities and draws of counts, against mpmath and SciPy."""

import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

from jaxobc.numerics.random.counts import seeded_multinomial
from jaxobc.numerics.random.poisson import poisson
from jaxobc.numerics.special.counts import log_negative_binomial, log_poisson
from jaxobc.numerics.special.elementary import bounded_exp, log1p


def exact_log_pmf(x, mean, size):
    with mp.workdps(40):
        x, mean, size = map(mp.mpf, (float(x), float(mean), float(size)))
        if size == mp.inf:
            return float(x * mp.log(mean) - mean - mp.loggamma(x + 1))
        coefficient = mp.loggamma(x + size) - mp.loggamma(size) - mp.loggamma(x + 1)
        return float(coefficient + size * mp.log(size / (size + mean)) + x * mp.log(mean / (size + mean)))


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 3e-6), (np.float64, 1e-13)])
def test_log_probabilities_keep_their_digits_up_to_millions(dtype, tolerance):
    means, sizes = [1e-6, 0.3, 3.7, 40, 5e4, 5e6], [1e-3, 0.5, 7, 5e4, 5e8, np.inf]
    cases = [
        (x, mean, size)
        for mean, size in itertools.product(means, sizes)
        for x in (0, 1, 3, 4, 11, 9e6, *np.floor(abs(mean + np.array([-2, 0, 1, 5]) * (mean + mean**2 / size) ** 0.5)))
    ]
    x, mean, size = np.array(cases, dtype).T
    with jax.enable_x64(dtype == np.float64):
        found = np.where(size == np.inf, log_poisson(x, mean), log_negative_binomial(x, mean, size))
    np.testing.assert_allclose(found, [*map(exact_log_pmf, x, mean, size)], rtol=tolerance, atol=tolerance)


def test_the_quadratures_elementary_functions():
    u = np.concatenate([np.linspace(-0.9, 3, 2000), np.geomspace(1e-12, 1e25, 999), [np.nan]]).astype(np.float32)
    np.testing.assert_allclose(jax.jit(log1p)(u), np.log1p(u.astype(float)), 4e-7, equal_nan=True)
    x = np.append(np.linspace(-80, 0, 4001, dtype=np.float32), np.float32("nan"))
    misses = (np.log(np.asarray(jax.jit(bounded_exp)(x), float)) - x) / (3 - x)
    np.testing.assert_allclose(misses, 0 * x, atol=1e-7, equal_nan=True)


def test_a_mean_of_0_gives_only_0():
    assert log_poisson(jnp.array([0.0, 2.0]), jnp.zeros(2)).tolist() == [0, -np.inf]
    assert poisson(jnp.zeros(2), jnp.array([-6.0, 6.0])).tolist() == [0, 0]


@pytest.mark.parametrize("mean", [1e-3, 0.7, 9.0, 15.99, 16.0, 23.5, 400.25, 3e6 + 0.25, 1.6e7])
def test_poisson_draws_invert_the_distribution_function(mean):
    z = np.linspace(-6.3, 6.3, 200_001, dtype=np.float32)
    x, u = np.asarray(poisson(jnp.full(z.shape, mean), z), float), stats.norm.cdf(z.astype(float))
    law = stats.poisson(float(np.float32(mean)))
    assert np.maximum(u - law.cdf(x), law.cdf(x - 1) - u).max() < 2e-6
    assert law.pmf(x).min() > 1e-14


def test_multinomial_draws_of_millions_have_the_right_law(key):
    p, total, count = np.array([0.3, 2e-6, 0.0, 0.699998]), 5_000_000, 4096
    seeds = jax.random.bits(key, (count, 2), jnp.uint32)
    x = np.asarray(jax.vmap(lambda seed: seeded_multinomial(total, jnp.asarray(p, jnp.float32), seed))(seeds), float)
    assert (x.sum(1) == total).all() and not x[:, 2].any()
    z = (x - total * p)[:, p > 0] / np.sqrt(total * p * (1 - p))[p > 0]
    assert abs(z.mean(0)).max() < 4 / count**0.5 and abs(z.var(0) - 1).max() < 4 * (2.1 / count) ** 0.5

"""Distribution and independence of the random draws. Every bound is a level of about 1e-4 or a z of 4 to 5."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

from jaxobc.compiler import shortcuts
from jaxobc.numerics.random import counts, gamma
from jaxobc.numerics.random.noise import Normal, Uniform, fill, repeated, threefry
from jaxobc.numerics.random.sobol import MAX_DIMENSIONS, EvenNoise, _points

SEED = np.array([12, 34], np.uint32)
LEVEL = 1e-4


def noise(requests, lanes, dtype=np.float32, seed=SEED):
    return fill(requests, jnp.asarray(seed), dtype, jnp.arange(lanes, dtype=jnp.uint32))


def test_cipher_is_jaxs_threefry():
    counters = jnp.arange(200, dtype=jnp.uint32) * 987654
    ours = jnp.concatenate(threefry(jnp.asarray(SEED), counters[:100], counters[100:]))
    np.testing.assert_array_equal(ours, threefry_2x32(jnp.asarray(SEED), counters))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-12)])
def test_normal_is_the_quantile_of_its_bits_out_to_the_last_word(x64, dtype, tolerance):
    high = np.unique(np.geomspace(1, 2**31, 2000).astype(np.uint32) - 1)
    low = np.zeros_like(high)
    expected = special.ndtri((high + (0.5 if dtype == np.float32 else 2.0**-22)) / 2**32)
    np.testing.assert_allclose(Normal().from_bits(high, low, dtype), expected, rtol=tolerance, atol=tolerance / 10)
    np.testing.assert_array_equal(Normal().from_bits(~high, ~low, dtype), -Normal().from_bits(high, low, dtype))
    ends = Uniform().from_bits(*np.array([[0, 2**32 - 1]] * 2, np.uint32), dtype)
    assert 0 < ends[0] < 1e-9 and 1 - 1e-6 < ends[1] < 1


def test_normal_distribution_and_tails():
    z = np.asarray(noise(Normal((16,)), 2**20)).ravel()
    edges = np.r_[-np.inf, np.linspace(-4.5, 4.5, 37), np.inf]
    assert stats.chisquare(np.histogram(z, edges)[0], np.diff(special.ndtr(edges)) * z.size).pvalue > LEVEL
    assert stats.kstest(z[:200_000], "norm").pvalue > LEVEL


def test_draws_are_independent_across_places_names_lanes_and_seeds():
    lanes = 2**18
    first = noise({"a": Normal((6,)), "b": Normal((6,))}, lanes)
    other_seed = noise({"a": Normal((6,))}, lanes, seed=SEED + np.array([0, 1], np.uint32))["a"]
    rows = np.concatenate([first["a"], first["b"], np.roll(first["a"], 1, axis=1), other_seed])
    for values in (rows, rows**2, np.abs(rows) > 2):
        assert np.abs(np.corrcoef(values) - np.eye(len(rows))).max() < 4.8 / np.sqrt(lanes)
    cells = np.floor(16 * special.ndtr(rows[:2])).astype(int)
    assert stats.chisquare(np.bincount(16 * cells[0] + cells[1])).pvalue > LEVEL


def test_a_draw_depends_only_on_its_name_place_and_lane(x64):
    small = noise({"a": repeated(Normal((2,)), 3)}, 4)["a"]
    large = noise({"0": Uniform(), "a": repeated(Normal((2,)), 5)}, 9, np.float64)["a"]
    np.testing.assert_allclose(small, large[:3, :, :4], atol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-11)])
def test_gamma_polynomial_is_the_quantile_function(x64, dtype, tolerance):
    shape, z = (grid.astype(dtype) for grid in np.meshgrid(np.geomspace(0.02, 100, 40), np.linspace(-6.3, 6.3, 127)))
    logs = gamma.log_gamma(jnp.asarray(shape), {"normal": z, "uniform": np.ones_like(z)})
    shape, z = shape.astype(float), z.astype(float)
    drawn = shape * np.exp(np.asarray(logs, float))
    np.testing.assert_allclose(special.gammainc(shape + 1, drawn), special.ndtr(z), atol=tolerance, rtol=0)
    tails = np.where(z < 0, special.gammainc(shape + 1, drawn), special.gammaincc(shape + 1, drawn))
    np.testing.assert_allclose(tails, special.ndtr(-abs(z)), rtol=5e-3)


@pytest.mark.parametrize("dof", [0.1, 1, 3.5, 38, 1e5])
def test_chi_distribution_and_tails(dof):
    draws = noise(gamma.gamma_noise(), 2**21)
    squares = dof * np.exp(np.asarray(gamma.log_gamma(jnp.full(1, dof / 2), draws), float))
    levels = np.array([0, 1e-5, 1e-4, 1e-3, 0.01, *np.linspace(0.05, 0.95, 19), 0.99, 0.999, 0.9999, 0.99999, 1])
    observed = np.histogram(stats.chi2.cdf(squares, dof), levels)[0]
    assert stats.chisquare(observed, np.diff(levels) * squares.size).pvalue > LEVEL


def test_chi_has_the_right_mean_derivative_in_its_degrees_of_freedom():
    draws = noise(gamma.gamma_noise(), 2**18)
    _, slopes = jax.jvp(lambda dof: gamma.chi(dof, draws) ** 2, (jnp.array([3.0]),), (jnp.ones(1),))
    assert abs(slopes.mean() - 1) < 4 * slopes.std() / 2**9


def test_dirichlet_survives_tiny_and_zero_parameters():
    alpha = jnp.array([0.01, 0.02, 0.0])
    draws = np.asarray(jax.vmap(gamma.dirichlet, (None, -1))(alpha, noise(gamma.gamma_noise(3), 2**16)))
    np.testing.assert_allclose(draws.sum(1), 1, rtol=1e-6)
    assert abs(draws[:, 0].mean() - 1 / 3) < 4 * draws[:, 0].std() / 2**8 and not draws[:, 2].any()


@pytest.mark.parametrize("total", [0, 7, 64, 65, 130, 20_000])
def test_multinomial_counts(total):
    p = np.array([0.3, 0.0, 0.6, 0.1], np.float32)
    draws = noise(counts.multinomial_noise(4, 20_000), 2**15)
    drawn = np.asarray(jax.jit(jax.vmap(counts.multinomial, (None, None, -1)))(np.float32(total), p, draws), int)
    assert (drawn.sum(1) == total).all() and not drawn[:, 1].any()
    for column in (0, 2, 3):
        law = stats.binom(total, p[column])
        uniforms = law.cdf(drawn[:, column]) - law.pmf(drawn[:, column]) * np.random.default_rng(0).random(len(drawn))
        assert stats.kstest(uniforms, "uniform").pvalue > LEVEL


@pytest.mark.parametrize(
    ("total", "p", "expected"),
    [
        (10, [0.7, 0.3], [7, 3]),
        (10, [1 / 3] * 3, [4, 3, 3]),
        (10, [0.35, 0.65], [4, 6]),
        (7, [0.0, 0.2, 0.8], [0, 1, 6]),
        (25, [0.1] * 10, [3] * 5 + [2] * 5),
    ],
)
def test_apportion_takes_the_largest_remainders(total, p, expected):
    assert counts.apportion(jnp.float32(total), jnp.array(p)).tolist() == expected


def even(request, replicates, count, piece=0, pieces=1, dtype=np.float32):
    """(dimension, replicate, point)"""
    noise = EvenNoise(request, jnp.asarray(SEED), dtype, replicates, count, pieces).part(0, replicates, piece)
    return np.asarray(noise, float).reshape(*request.shape, replicates, -1)


@pytest.mark.parametrize(
    ("dimensions", "count"), [(0, 4), (1, 1), (2, 2), (3, 48), (4, 2**18 + 1), (MAX_DIMENSIONS, 2**14)]
)
def test_sobol_points_are_scipys(dimensions, count):
    points = stats.qmc.Sobol(dimensions, scramble=False, bits=32).random_base2((count - 1).bit_length())
    words = (points[:count].T * 2.0**32).astype(np.uint32)
    np.testing.assert_array_equal(_points(dimensions, count), words, strict=True)


def test_sobol_replicates_are_stratified_and_each_point_is_uniform():
    points = even(Uniform((3,)), 2000, 64)
    np.testing.assert_array_equal(np.sort(np.floor(64 * points[:, 0])), np.tile(np.arange(64), (3, 1)))
    assert stats.kstest(points[1, :, 5], "uniform").pvalue > LEVEL


@pytest.mark.parametrize("dimensions", [3, 200])
def test_pieces_of_sobol_noise_make_up_the_whole(dimensions):
    pieces = [even(Uniform((dimensions,)), 2, 64, piece, 4) for piece in range(4)]
    np.testing.assert_array_equal(np.concatenate(pieces, -1), even(Uniform((dimensions,)), 2, 64))


@pytest.mark.parametrize(("count", "pieces"), [(16, 1), (48, 1), (64, 1), (4096, 1), (256, 4)])
def test_stratified_normals_are_the_quantiles_of_the_same_points(count, pieces):
    layout = 50, count, pieces - 1, pieces
    draws = even(Normal((4,)), *layout)
    with jax.enable_x64():
        uniform = even(Uniform((4,)), *layout, np.float64)
    np.testing.assert_allclose(stats.norm.cdf(draws), uniform, rtol=0, atol=2e-7)
    with shortcuts.turned_off("strata"):
        np.testing.assert_allclose(draws, even(Normal((4,)), *layout), rtol=2e-6, atol=3e-7)

"""Updates, densities, evidence and draws of the Gaussian models, against SciPy."""

import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_iris

import jaxobc as obc
from jaxobc.compiler.layout import is_short
from jaxobc.models.gaussian.statistics import Statistics
from tests import oracle, reference

SHORT, LONG = 2, 11


def test_the_sizes_here_lie_on_both_sides_of_the_switch():
    assert is_short((3, SHORT, SHORT)) and not is_short((1, LONG, LONG))


@pytest.mark.parametrize("side", [SHORT, LONG])
@pytest.mark.parametrize(("covariance", "shared"), oracle.STRUCTURES)
def test_posterior_densities_and_evidence(x64, covariance, shared, side):
    arguments = oracle.random_prior(covariance, shared, 3, side)
    (X, y), (x, _) = oracle.random_sample(14, 3, side), oracle.random_sample(6, 3, side, seed=2)
    prior, expected = obc.gaussian_model(**arguments), oracle.update(arguments, X, y)
    posterior = obc.update(prior, X, y)
    assert jax.tree.structure(posterior) == jax.tree.structure(prior)
    for ours, theirs in zip(*map(jax.tree.leaves, (posterior, obc.gaussian_model(**expected))), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11, strict=True)
    np.testing.assert_allclose(obc.log_density(obc.effective(posterior), x), oracle.log_density(expected, x), 1e-11)
    np.testing.assert_allclose(obc.predict_proba(posterior, x), oracle.predict_proba(expected, x), rtol=1e-10)
    np.testing.assert_allclose(obc.log_evidence(prior, X, y), oracle.log_evidence(arguments, X, y), rtol=1e-11)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.lists(st.integers(0, 3), min_size=8, max_size=8), st.lists(st.booleans(), min_size=8, max_size=8))
def test_weights_are_repeats_and_updates_compose(weights, first):
    arguments, (X, y) = oracle.random_prior("general", False), oracle.random_sample(8)
    weights, expected = np.array(weights), oracle.update(arguments, X.repeat(weights, 0), y.repeat(weights))
    X[weights == 0], y[weights == 0] = np.nan, -1
    with jax.enable_x64():
        model = obc.update(obc.gaussian_model(**arguments), X, y, weights=weights * first)
        model = obc.update(model, X, y, weights=weights * np.logical_not(first))
    for name in ("nu", "m", "kappa", "S"):
        np.testing.assert_allclose(getattr(model, name), expected[name], rtol=1e-11)


@pytest.mark.parametrize(("covariance", "shared"), [("general", False), ("spherical", True)])
def test_statistics_without_a_residual_are_those_with_one_of_zeros(covariance, shared):
    prior = obc.gaussian_model(**oracle.random_prior(covariance, shared))
    count = np.float32([5, 0])
    scatter = np.float32([[[2, 1], [1, 3]], [[0, 0], [0, 0]]])
    centre = np.float32([[1, -2], [0, 0]])

    @jax.jit
    def learned(residual):
        statistics = Statistics(count, count, centre, residual, scatter[:1], scatter)
        about_means = statistics.scatter_about_means(prior.needs)
        return prior.update(statistics), prior.log_evidence(statistics), statistics.mean, about_means

    chex.assert_trees_all_close(learned(None), learned(0 * centre), rtol=1e-6)


def test_iris_probabilities_match_mass(x64):
    X, y = load_iris(return_X_y=True)
    posterior = obc.update(obc.gaussian_model(nu=0, m=np.zeros((3, 4)), kappa=-1, S=0), X, y)
    probabilities = obc.predict_proba(posterior, X[list(reference.IRIS)])
    np.testing.assert_allclose(probabilities, list(reference.IRIS.values()), rtol=1e-10)
    logs = obc.predict_log_proba(posterior, X[list(reference.IRIS)])
    np.testing.assert_allclose(logs, np.log(list(reference.IRIS.values())), atol=1e-10)


def test_alpha_learns_only_from_random_sampling():
    prior = obc.gaussian_model(nu=1, m=[[0], [1]], kappa=3, S=1, alpha=[1, 2])
    X, y = [[0.1], [0.3], [1.0]], [0, 0, 1]
    assert obc.update(prior, X, y, sampling="random").alpha.tolist() == [3, 3]
    np.testing.assert_allclose(obc.effective(obc.update(prior, X, y, sampling="stratified")).c, [1 / 3, 2 / 3])


@pytest.mark.parametrize(
    ("covariance", "dof", "multiple"), [("general", 5, 3), ("diagonal", 7, 5), ("spherical", 31, 29 / 3)]
)
def test_alternative_arguments_give_the_same_model(covariance, dof, multiple):
    common, diagonal = {"nu": 1, "m": np.zeros((2, 3)), "covariance": covariance}, np.array([1.0, 2.0, 6.0])
    expected = jax.tree.leaves(obc.gaussian_model(**common, kappa=7, S=np.diag(diagonal)))
    for options in (
        {"dof": dof, "S_diag": diagonal},
        {"dof": [dof, dof], "S_diag": [diagonal, diagonal]},
        {"kappa": 7, "mean_covariance": np.diag(diagonal) / multiple},
    ):
        for ours, theirs in zip(jax.tree.leaves(obc.gaussian_model(**common, **options)), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)


def test_stored_shapes():
    def shapes(**options):
        model = obc.gaussian_model(nu=1, m=np.zeros((2, 3)), kappa=7, S=1, **options)
        return [getattr(getattr(model, name), "shape", None) for name in ("nu", "kappa", "dof", "S")]

    assert shapes() == [(2,), (2,), None, (2, 3, 3)]
    assert shapes(shared=True) == [(2,), (), None, (3, 3)]
    assert shapes(covariance="diagonal") == [(2,), (2,), None, (2, 3)]
    assert shapes(covariance="spherical", shared=True) == [(2,), None, (), ()]


@pytest.mark.parametrize(
    ("covariance", "shared", "side"), [(*structure, 3) for structure in oracle.STRUCTURES] + [("general", False, LONG)]
)
def test_a_point_from_a_drawn_population_has_the_effective_distribution(key, covariance, shared, side):
    arguments = oracle.random_prior(covariance, shared, 2, side)
    prior = obc.gaussian_model(**arguments)

    def pair(key):
        first, second = jax.random.split(key)
        return obc.draw_sample(second, obc.draw_population(first, prior), (1, 1))[0]

    ours = np.asarray(jax.jit(jax.vmap(pair))(jax.random.split(key, 20_000)))
    theirs = oracle.draw_effective(arguments, 100_000, np.random.default_rng(0))
    for y, (centre, scale, _) in enumerate(oracle.effective(arguments)):
        white = [np.linalg.solve(np.linalg.cholesky(scale), (x - centre).T) for x in (ours[:, y], theirs[y])]
        for statistic in (lambda z: z[0], lambda z: z[-1], lambda z: z.sum(0), lambda z: (z * z).sum(0)):
            assert stats.ks_2samp(*map(statistic, white)).pvalue > 1e-4


def test_drawn_covariances_and_class_probabilities(key):
    S = np.array([[2, 0.8], [0.8, 1]])
    prior = obc.gaussian_model(nu=1, m=np.zeros((2, 2)), kappa=4.5, S=S, shared=True, alpha=[2, 5])
    drawn = jax.vmap(obc.draw_population, (0, None))(jax.random.split(key, 20_000), prior)
    np.testing.assert_array_equal(drawn.cov[:, 0], drawn.cov[:, 1])
    theirs = stats.invwishart(4.5, S).rvs(50_000, random_state=0)
    for i, j in [(0, 0), (1, 0), (1, 1)]:
        assert stats.ks_2samp(drawn.cov[:, 0, i, j], theirs[:, i, j]).pvalue > 1e-4
    assert stats.kstest(drawn.c[:, 0], stats.beta(2, 5).cdf).pvalue > 1e-4


def test_draw_sample_counts_and_random_labels(key):
    truth = obc.gaussian_population(c=[0.2, 0, 0.8], mean=[[0], [5], [10]], cov=[[[1]], [[1]], [[4]]])
    assert obc.draw_sample(key, truth, (2, 1, 3))[1].tolist() == [0, 0, 1, 2, 2, 2]
    X, y = map(np.asarray, obc.draw_sample(key, truth, 20_000))
    assert stats.binomtest(int((y == 0).sum()), len(y), 0.2).pvalue > 1e-4 and not (y == 1).any()
    assert stats.kstest(X[y == 2, 0], stats.norm(10, 2).cdf).pvalue > 1e-4

"""Classes too many to unroll, against SciPy and against the plain path."""

import jax
import numpy as np
import pytest
from scipy import special

import jaxobc as obc
from jaxobc.compiler import shortcuts
from tests import oracle

CLASSES = 11


@pytest.mark.parametrize(("covariance", "shared"), oracle.STRUCTURES)
def test_class_probabilities(covariance, shared):
    arguments = oracle.random_prior(covariance, shared, CLASSES, 3)
    x = 2 * np.random.default_rng(0).normal(size=(20, 3))
    ours = obc.predict_proba(obc.gaussian_model(**arguments), x)
    np.testing.assert_allclose(ours, oracle.predict_proba(arguments, x), rtol=2e-4, atol=1e-7)


@pytest.mark.parametrize("form", ["shared", "separate", "stretched"])
def test_far_points_go_to_the_class_on_their_side(form):
    angles = np.linspace(0, 2 * np.pi, CLASSES, endpoint=False)
    means, cov = np.stack([np.cos(angles), np.sin(angles)], 1), np.array([[1.3, 0.0], [0.0, 1.3]])
    if form == "stretched":
        population = obc.effective(obc.gaussian_model(nu=3, m=means, covariance="known", Sigma=cov, shared=True))
    else:
        population = obc.gaussian_population(mean=means, cov=cov if form == "shared" else [cov] * CLASSES)
    decided = obc.predict(obc.bayes_classifier(population), np.array([1e3, 1e9, 1e25])[:, None, None] * means)
    np.testing.assert_array_equal(decided, np.tile(np.arange(CLASSES), (3, 1)))


def test_a_far_first_class_and_an_empty_one_leave_the_odds_of_the_rest():
    means, c = np.arange(CLASSES)[:, None] * [0.5, 0.0], np.r_[0.1, 0, [0.1] * 9]
    means[0] = 1e9
    with np.errstate(divide="ignore"):
        exact = special.softmax(np.log(c) - ((means - [0.6, 0.2]) ** 2).sum(1) / 2)
    ours = obc.predict_proba(obc.gaussian_population(c=c, mean=means, cov=1), [0.6, 0.2])
    np.testing.assert_allclose(ours, exact, rtol=1e-5)


@pytest.mark.slow
def test_errors_and_their_gradients_are_those_of_the_plain_path(key):
    model = obc.gaussian_model(**oracle.random_prior("general", False, CLASSES, 2))
    other = obc.optimal_classifier(obc.gaussian_model(**oracle.random_prior("spherical", True, CLASSES, 2, seed=1)))

    def results():
        def counted(loss):
            return obc.estimate_error(model, other, loss=loss, key=key, samples=256).value

        least, slope = jax.value_and_grad(lambda each: obc.estimate_error(each, key=key, samples=256).value)(model)
        alone = obc.estimate_error(model, key=key, samples=256).value
        return least, alone, slope.m, *jax.value_and_grad(counted)(1 - np.eye(CLASSES, dtype=np.float32))

    fast = results()
    with shortcuts.turned_off("unrolling", "batch-last"):
        for one, plain in zip(fast, results(), strict=True):
            np.testing.assert_allclose(one, plain, atol=2e-5)


@pytest.mark.parametrize("distance", [1e12, 1e25])
def test_far_points_have_the_class_that_lies_their_way(distance):
    rng = np.random.default_rng(0)
    means, x, cov = rng.normal(size=(3, 3)), rng.normal(size=(50, 3)), np.eye(3) + 0.3
    population = obc.gaussian_population(c=[0.2, 0.3, 0.5], mean=np.float32(means), cov=cov)
    expected = np.eye(3)[(x @ np.linalg.solve(cov, means.T)).argmax(1)]
    np.testing.assert_array_equal(obc.predict_proba(population, np.float32(x * distance)), expected)

"""Inputs that break other libraries give right answers in float32."""

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxobc as obc
from tests import oracle


def problem(name):
    """Prior arguments, a sample and query points, all representable in float32."""
    side = 20 if name == "more features than points" else 3
    (X, y), (x, _) = oracle.random_sample(10, 2, side), oracle.random_sample(10, 2, side, seed=2)
    prior = {"nu": 2.0, "m": np.outer([0, 0.5], np.ones(side)), "kappa": side + 3.0, "S": 2.0}
    if name == "collinear":
        X[:, 2], x[:, 2] = X[:, 0] + X[:, 1], x[:, 0] + x[:, 1]
    elif name == "constant":
        X[:, 1] = x[:, 1] = 0.3
    elif name in ("one point", "no point"):
        y = (np.arange(10) < (name == "one point")).astype(int)
    elif name == "offset":
        X, x, prior["m"] = X + 1e4, x + 1e4, prior["m"] + 1e4
    elif name == "tiny units":
        X, x, prior["m"], prior["S"] = X * 1e-7, x * 1e-7, prior["m"] * 1e-7, 2e-14
    elif name == "huge kappa":
        prior |= {"kappa": 1e7, "S": 1e7}
    return prior, X.astype(np.float32), y, x.astype(np.float32)


@pytest.mark.parametrize(("covariance", "shared"), [("general", False), ("spherical", True), ("diagonal", False)])
@pytest.mark.parametrize(
    "name",
    [
        "collinear",
        "constant",
        "one point",
        "no point",
        "offset",
        "tiny units",
        "huge kappa",
        "more features than points",
    ],
)
def test_matches_float64(name, covariance, shared):
    arguments, X, y, x = problem(name)
    arguments |= {"covariance": covariance, "shared": shared}
    prior, expected = obc.gaussian_model(**arguments), oracle.update(arguments, X, y)
    tolerance = 2e-3 if name == "offset" else 5e-5  # float32 holds a mean near 1e4 only to 5e-4
    probabilities = obc.predict_proba(obc.update(prior, X, y), x)
    assert probabilities.dtype == np.float32
    np.testing.assert_allclose(probabilities, oracle.predict_proba(expected, x), atol=tolerance)
    np.testing.assert_allclose(obc.log_evidence(prior, X, y), oracle.log_evidence(arguments, X, y), rtol=2e-5)


@pytest.mark.parametrize(("covariance", "shared"), oracle.STRUCTURES)
def test_a_query_at_1e20(covariance, shared):
    scale = {"Sigma": 1.0} if covariance == "known" else {"kappa": 5.0, "S": 3.0}
    arguments = {"nu": [1.0, 3.0], "m": [[0, 0], [1, 0.5]], "covariance": covariance, "shared": shared} | scale
    x, logs = [1e20, -3e19], []
    with mpmath.workdps(80):
        for centre, matrix, k in oracle.effective(arguments):
            squares = [(mpmath.mpf(x[j]) - centre[j]) ** 2 / matrix[j, j] for j in range(2)]
            if covariance == "diagonal":
                kernel = (k + 1) * sum(mpmath.log1p(square / k) for square in squares)
            else:
                kernel = sum(squares) if k == np.inf else (k + 2) * mpmath.log1p(sum(squares) / k)
            logs.append(-kernel / 2 - np.log(matrix[0, 0]))
        expected = float(1 / (1 + mpmath.exp(logs[0] - logs[1])))
    probabilities = obc.predict_proba(obc.gaussian_model(**arguments), x)
    np.testing.assert_allclose(probabilities, [1 - expected, expected], atol=2e-4)


@pytest.mark.parametrize("options", [{"covariance": "known", "Sigma": 1}, {"kappa": 1e7, "S": 1e7, "shared": True}])
def test_a_far_query_falls_on_the_right_side_of_a_plane(options):
    classifier = obc.optimal_classifier(obc.gaussian_model(nu=1, m=[[0, 0], [1, 1]], **options))
    assert obc.predict(classifier, [[1e20, -5e19], [-1e20, 5e19], [1e8, 0], [-1e8, 0]]).tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("nu", [1, [0, 1]])
def test_a_class_of_probability_zero_is_masked_even_if_improper(key, nu):
    model = obc.gaussian_model(nu=nu, m=[[0], [1]], kappa=3, S=1, c=[0, 1])
    assert obc.predict_proba(model, [[-5], [0]]).tolist() == [[0, 1], [0, 1]]
    assert obc.predict(obc.optimal_classifier(model), [[-5], [0]]).tolist() == [1, 1]
    assert obc.estimate_error(model, key=key).value == 0
    gradient = jax.grad(lambda m: obc.estimate_error(m, obc.linear_classifier([1], 0)).value)(model)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_ten_classes_of_a_tenth():
    arguments = {"nu": 1, "m": np.arange(10)[:, None], "kappa": 3, "S": 1, "c": [0.1] * 10}
    probabilities = obc.predict_proba(obc.gaussian_model(**arguments), [[2.2]])
    np.testing.assert_allclose(probabilities, oracle.predict_proba(arguments, [[2.2]]), rtol=1e-5)


def test_a_spherical_model_keeps_small_dof_in_many_features():
    side = 10_000
    prior = obc.gaussian_model(nu=1, m=np.zeros((2, side)), kappa=5 / side - side - 1, S=1, covariance="spherical")
    np.testing.assert_allclose(prior.dof, 3, rtol=1e-6)


def test_lists_integers_and_pandas():
    X, y = [[1, 2], [0, 1], [3, 5], [4, 4]], [0, 0, 1, 1]
    arguments = {"nu": 1, "m": [[0, 0], [1, 1]], "kappa": 4, "S": 1}
    expected = oracle.predict_proba(oracle.update(arguments, X, y), X)
    for points, labels in [
        (X, y),
        (np.array(X, np.uint8), np.array(y, bool)),
        (pd.DataFrame(X, index=list("dcba")), pd.Series(y, dtype=float)),
        (pd.DataFrame(X, dtype="Int64"), pd.Series(y, dtype="category")),
    ]:
        posterior = obc.update(obc.gaussian_model(**arguments), points, labels)
        np.testing.assert_allclose(obc.predict_proba(posterior, points), expected, atol=1e-6)


def test_an_empty_sample_leaves_the_prior():
    prior = obc.gaussian_model(nu=1, m=[[0.1, 0], [1, 1]], kappa=4, S=1)
    for ours, theirs in zip(*map(jax.tree.leaves, (obc.update(prior, [], []), prior)), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_far_first_class_leaves_the_bayes_error_of_the_others_alone(key):
    truth = obc.gaussian_population(mean=[[1e8, 0], [0, 0], [1, 0]], cov=[[1, 0.6], [0.6, 1]])
    error = obc.bayes_error(truth, key=key)
    assert abs(error.value - 2 / 3 * stats.norm.sf(0.5 / 0.8)) < 4 * error.stderr < 0.002

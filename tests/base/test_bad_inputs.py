"""Bad input raises an error that names its cause; in a batch it marks only its own member."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxobc as obc
from tests import oracle

ARGUMENTS = {"nu": 1, "m": [[0, 0], [1, 1]], "kappa": 4, "S": 1}
X, Y = oracle.random_sample(6)
RULE = {"a": [1, 1], "b": -1}


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"S": [[1, 0.5], [0, 1]]}, "S is not symmetric"),
        ({"S": [np.eye(2), [[1, 2], [2, 1]]]}, "S of class 1 is not positive semidefinite"),
        ({"S": [[1e-14, 2e-14], [2e-14, 1e-14]]}, "not positive semidefinite"),
        ({"S": [[0, 1], [1, 0]]}, "not positive semidefinite"),
        ({"S": -1}, "S must be positive semidefinite"),
        ({"S": [1, 1]}, r"S must be a scalar or have shape \(2, 2\)"),
        ({"S": [np.eye(2)] * 2, "shared": True}, "give S once"),
        ({"kappa": [4, 5], "shared": True}, "give kappa once"),
        ({"kappa": np.inf}, "kappa must be finite"),
        ({"dof": 3}, "exactly one of kappa, dof"),
        ({"S": None}, "exactly one of S, S_diag, mean_covariance"),
        ({"S": None, "mean_covariance": 1, "kappa": 3}, "mean_covariance exists only"),
        ({"c": [0.7, 0.7]}, "c must sum to 1, but sums to 1.4"),
        ({"c": [1.5, -0.5]}, "c must not be negative"),
        ({"c": [0.5, 0.5], "alpha": 1}, "not both"),
        ({"nu": [1, -1]}, r"nu\[1\] is -1"),
        ({"nu": [1, 1, 1]}, r"nu must have shape \(2,\)"),
        ({"m": [0, 1]}, r"m must have shape \(classes, features\)"),
        ({"m": [[0, 0], [1]]}, "m must be a rectangular array"),
        ({"m": 1e8 + np.eye(2)}, "Column 0 of m is near"),
        ({"covariance": "full"}, "covariance must be one of"),
        ({"Sigma": 1}, "Sigma goes with covariance='known'"),
        ({"covariance": "known", "kappa": None, "S": None, "Sigma": np.ones((2, 2))}, "not positive definite"),
        ({"m": np.zeros((2, 50_000))}, "the limit is .* Use covariance='diagonal'"),
    ],
)
def test_bad_models(options, message):
    with pytest.raises(ValueError, match=message):
        obc.gaussian_model(**ARGUMENTS | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": changed(X, (2, 1), np.nan)}, r"X must be finite.*X\[2, 1\] is nan"),
        ({"X": changed(X, (2, 1), -np.inf)}, r"X\[2, 1\] is -inf"),
        ({"X": changed(X, (2, 1), 1e60)}, "finite in float32"),
        ({"X": 1e8 + X}, "Column 0 of X .* Centre .* x64"),
        ({"X": X[:5]}, r"X must have shape \(6, 2\)"),
        ({"X": X[:, :1]}, r"X must have shape \(6, 2\)"),
        ({"X": pd.DataFrame({"a": X[:, 0], "b": list("123456")})}, "X must be a rectangular array of real numbers"),
        ({"y": 2 * Y - 1}, r"labels from 0 to 1, but y\[\d\] is -1"),
        ({"y": Y + 1}, "labels from 0 to 1"),
        ({"y": Y / 2}, "is 0.5"),
        ({"y": Y.astype(str)}, "Encode the labels"),
        ({"y": Y[:, None]}, r"y must have shape \(n,\)"),
        ({"weights": changed(np.ones(6), 3, -1)}, r"weights must not be negative, but weights\[3\] is -1"),
        ({"weights": np.ones(5)}, "weights must have shape"),
        ({"sampling": "uniform"}, "sampling must be one of"),
    ],
)
def test_bad_samples(options, message):
    with pytest.raises(ValueError, match=message):
        obc.update(obc.gaussian_model(**ARGUMENTS), **{"X": X, "y": Y} | options)


def test_bad_calls(key):
    model, rule = obc.gaussian_model(**ARGUMENTS), obc.linear_classifier(**RULE)
    three = obc.gaussian_population(mean=np.eye(3), cov=1)
    batch = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), model)
    for message, call in {
        "needs sampling='random'": lambda: obc.update(obc.gaussian_model(**ARGUMENTS, alpha=1), X, Y),
        "needs sampling, and so a key": lambda: obc.bayes_error(three),
        "no exact route": lambda: obc.bayes_error(three, key=key, method="exact"),
        "key must be one JAX key": lambda: obc.draw_population(0, model),
        "samples must be from 1": lambda: obc.bayes_error(three, key=key, samples=0),
        "loss must have shape": lambda: obc.optimal_classifier(model, loss=[0, 1]),
        "loss must be finite": lambda: obc.optimal_classifier(model, loss=[[0, np.inf], [1, 0]]),
        "classifier has 2 classes and 2 features": lambda: obc.true_error(three, rule),
        "must be a population": lambda: obc.true_error(model, rule),
        "must be a classifier": lambda: obc.predict(model, X),
        "is a batch": lambda: obc.effective(batch),
        r"x must have shape \(..., 2\)": lambda: obc.predict(rule, X.T),
        r"x\[1\] is nan": lambda: obc.predict(rule, [0, np.nan]),
        "needs two classes": lambda: obc.discriminant(obc.bayes_classifier(three), np.eye(3)),
        "gives 2 class counts": lambda: obc.draw_sample(key, three, (5, 5)),
        "size must be from 0": lambda: obc.draw_sample(key, three, 10**12),
        "cov is not positive definite": lambda: obc.gaussian_population(mean=np.eye(2), cov=np.ones((2, 2))),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("covariance", "shared", "kappa", "rows", "more"),
    [
        ("general", False, -1, 3, 1),
        ("general", False, -5, 3, 5),
        ("general", False, 9, 1, 3),
        ("general", True, 9, 2, 1),
        ("diagonal", False, -3, 2, 2),
        ("spherical", False, -5, 1, 1),
    ],
)
def test_an_improper_posterior_says_how_many_points_it_needs(covariance, shared, kappa, rows, more):
    prior = obc.gaussian_model(nu=0, m=np.zeros((2, 3)), kappa=kappa, S=0, covariance=covariance, shared=shared)
    points, labels = np.random.default_rng(0).normal(size=(20, 3)), np.repeat([0, 1], 10)

    def posterior(count):
        return obc.update(
            prior, points, labels, weights=np.r_[np.arange(10) < (2 if shared else 10), np.arange(10) < count]
        )

    with pytest.raises(
        ValueError, match=f"improper in {'its shared' if shared else 'class 1'}.*least {more} more point"
    ):
        obc.optimal_classifier(posterior(rows))
    with pytest.raises(ValueError, match="improper"):
        obc.effective(posterior(rows + more - 1))
    assert np.isfinite(obc.effective(posterior(rows + more)).c).all()


def test_other_improper_uses(key):
    flat = obc.gaussian_model(nu=0, m=np.zeros((2, 2)), kappa=0, S=0)
    points, labels = oracle.random_sample(40)
    for message, call in {
        "class 0 has nu = 0": lambda: obc.draw_population(key, flat),
        "improper in class 0": lambda: obc.log_evidence(flat, X, Y),
        "class 1 has nu = 0": lambda: obc.effective(obc.update(flat, points, 0 * labels)),
        "singular.*collinear": lambda: obc.effective(obc.update(flat, points[:, [0, 0]] * [1, 3], labels)),
        "singular.*constant": lambda: obc.effective(obc.update(flat, changed(points, (..., 1), 0.1), labels)),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_only_the_bad_member_of_a_batch_is_marked(key):
    good = {"X": X, "y": Y, "weights": np.ones(6), "c": [0.5, 0.5], "S": np.eye(2), "kappa": 4, "x": [0.3, 0.2]}
    bad = [
        {"X": changed(X, (0, 0), np.nan)},
        {"X": changed(X, (0, 0), np.inf)},
        {"y": changed(Y, 0, -1)},
        {"y": changed(Y, 0, 2)},
        {"weights": changed(np.ones(6), 0, -0.1)},
        {"c": [0.7, 0.7]},
        {"S": [[1, 0.1], [0, 1]]},
        {"S": [[1, 1.01], [1.01, 1]]},
        {"kappa": -9},
    ]

    def run(X, y, weights, c, S, kappa, x):
        def error(kappa):
            prior = obc.gaussian_model(**ARGUMENTS | {"c": c, "S": S, "kappa": kappa})
            posterior = obc.update(prior, X, y, weights=weights)
            return obc.estimate_error(posterior, obc.linear_classifier(**RULE)).value, posterior

        (value, posterior), slope = jax.value_and_grad(error, has_aux=True)(kappa)
        classifier = obc.optimal_classifier(posterior)
        sampled = obc.estimate_error(posterior, classifier, key=key, method="sampled", samples=16)
        numbers = jnp.array([value, slope, sampled.value, sampled.stderr, obc.predict_proba(posterior, x)[0]])
        return numbers, obc.predict(classifier, x)

    members = [good, *(good | change for change in bad), good | {"x": [np.inf, 0]}]
    numbers, labels = jax.jit(jax.vmap(run))(**{name: np.array([m[name] for m in members], "f4") for name in good})
    assert np.isfinite(numbers[0]).all() and np.isnan(numbers[1:-1]).all()
    assert np.isnan(numbers[-1]).tolist() == [False] * 4 + [True]
    assert labels[0] >= 0 and (labels[1:] == -1).all()

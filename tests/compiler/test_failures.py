"""A failure shows as NaN or as an error, and is never folded into a number."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from jaxobc.base.poison import poison
from tests import oracle

(X, Y), TABLE = oracle.random_sample(8), obc.discrete_population(p=[[0.7, 0.3], [0.2, 0.8]])
PRIOR = obc.gaussian_model(nu=1, m=[[0, 0], [1, 1]], kappa=4, S=1)


@pytest.fixture(autouse=True, params=["plain", "unrolled"])
def _form(request):
    if request.param == "unrolled":
        request.getfixturevalue("always_unrolled")


def test_the_marker_survives_on_a_converted_boolean():
    marked = jax.jit(lambda x, ok: poison((x > 0).astype(float), ok))(jnp.array([-1.0, 1.0]), False)
    assert np.isnan(marked).all()


@pytest.mark.filterwarnings("ignore:Trials failed")
def test_a_histogram_without_one_of_its_classes_fails_its_trial(key):
    rules = {"histogram": obc.rules.histogram(c=[0.5, 0.5])}
    prior = obc.discrete_model(beta=np.ones((2, 2)))
    parts = {
        "estimators": {"bee": obc.estimators.bayesian(prior)},
        "metrics": {"in": obc.metrics.interval_coverage(prior)},
    }
    results = obc.sweep(key, obc.Study(truth=TABLE, rules=rules, sizes=[1], sampling="random", **parts), 50)
    assert all(results[name] == 50 for name in ("failed", "estimate_failed", "metric_failed"))
    assert results["error_mean"].isnull().all()


def test_coverage_fails_where_the_interval_does(key):
    improper = obc.noninformative_model("flat", classes=2, features=1)
    truth, metrics = obc.gaussian_population(mean=[[0], [1]], cov=1), {"in": obc.metrics.interval_coverage(improper)}
    study = obc.Study(truth=truth, rules={"mean": obc.rules.nearest_mean()}, metrics=metrics, sizes=[2])
    assert np.isnan(obc.simulate(key, study, 2).metric).all()


@pytest.mark.parametrize("method", ["exact", "sampled"])
@pytest.mark.parametrize("discrete", [False, True])
def test_every_error_of_an_undefined_classifier_is_nan(key, method, discrete):
    truth = TABLE if discrete else obc.gaussian_population(mean=[[0], [1]], cov=1)

    @jax.jit
    def errors(c):
        classifier = obc.bayes_classifier(dataclasses.replace(truth, c=c))
        functions = obc.true_error, obc.class_errors, obc.confusion_matrix
        return [function(truth, classifier, key=key, samples=16, method=method) for function in functions]

    assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(errors(jnp.full(2, np.nan))))


def test_a_bad_row_marks_a_sample_whose_weights_are_booleans():
    posterior = jax.jit(lambda X, used: obc.update(PRIOR, X, Y, weights=used))(
        np.where(X > 1, np.inf, X), Y[X.max(1).argmax()] == Y
    )
    assert np.isnan(posterior.nu).all()


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda w: obc.objectives.held_out(X, Y, X, Y, test_weights=w), "test set has no row"),
        (lambda w: obc.objectives.leave_one_out(X, Y, weights=w), "sample has no row"),
    ],
)
def test_a_mean_loss_over_no_points_is_no_score(objective, message):
    with pytest.raises(ValueError, match=f"In data set 0: The {message}"):
        objective(np.zeros(8))(PRIOR)
    assert np.isnan(jax.jit(lambda w: objective(w)(PRIOR))(jnp.zeros(8)))


def test_one_empty_test_set_among_many_is_named():
    with pytest.raises(ValueError, match="In data set 1: The test set has no row"):
        obc.objectives.held_out([X, X], [Y, Y], [X, X[:0]], [Y, Y[:0]])(PRIOR)

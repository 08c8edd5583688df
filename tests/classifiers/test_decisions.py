"""What Bayes classifiers and users' functions decide."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from tests import oracle

LOSS = np.array([[0.1, 2.0, 1.0], [1.0, -0.2, 4.0], [0.7, 0.5, 0.0]])


@pytest.mark.parametrize("loss", [None, LOSS])
def test_decisions_minimise_the_expected_loss(x64, loss):
    arguments, (x, _) = oracle.random_prior("general", False, 3), oracle.random_sample(300)
    risks = oracle.predict_proba(arguments, x) @ (1 - np.eye(3) if loss is None else loss).T
    decisions = obc.predict(obc.optimal_classifier(obc.gaussian_model(**arguments), loss=loss), x.reshape(3, 100, 2))
    np.testing.assert_array_equal(decisions, risks.argmin(1).reshape(3, 100))


@pytest.mark.parametrize(
    "loss", [[[0, 3], [1, 0]], [[1, 0], [0, 2]], [[0, 0], [1, 1]], [[1, 1], [0, 0]], [[0, 1], [0, 0]], [[2, 2], [2, 2]]]
)
def test_two_classes_under_any_loss(x64, loss):
    truth, x = obc.gaussian_population(c=[0.7, 0.3], mean=[[-1], [1]], cov=1), np.linspace(-9, 9, 20_001)
    risks = np.array(loss) @ np.array([0.7 * stats.norm.pdf(x, -1), 0.3 * stats.norm.pdf(x, 1)])
    classifier, near = obc.bayes_classifier(truth, loss=loss), abs(x) < 4
    np.testing.assert_array_equal(obc.predict(classifier, x[near, None]), risks.argmin(0)[near])
    np.testing.assert_allclose(obc.bayes_error(truth, loss=loss).value, np.trapezoid(risks.min(0), x), atol=1e-7)


def test_discriminant_is_the_weighted_log_odds(x64):
    arguments, (x, _) = oracle.random_prior("general", True), oracle.random_sample(9)
    p = oracle.predict_proba(arguments, x)
    classifier = obc.optimal_classifier(obc.gaussian_model(**arguments), loss=[[0, 3], [1, 0]])
    np.testing.assert_allclose(obc.discriminant(classifier, x), np.log(3 * p[:, 1] / p[:, 0]), rtol=1e-10)


def test_ties_go_to_the_lowest_class():
    assert obc.predict(obc.bayes_classifier(obc.gaussian_population(mean=[[-1], [1]], cov=1)), [0]) == 0
    assert obc.predict(obc.bayes_classifier(obc.gaussian_population(mean=[[9], [1], [1]], cov=1)), [0]) == 1


def test_a_function_classifier_and_its_errors_by_class(key):
    truth, edges = obc.gaussian_population(mean=[[-1], [0], [2]], cov=1), np.array([-np.inf, -0.5, 1, np.inf])
    expected = np.diff(stats.norm.cdf(edges[:, None], [-1, 0, 2]), axis=0)
    loss = np.array([[0, 1, 4], [1, 0, 1], [2, 3, 0]])
    labels = obc.function_classifier(lambda x: (x[0] > -0.5).astype(int) + (x[0] > 1).astype(int))
    scores = obc.function_classifier(lambda centres, x: -((x - centres) ** 2), jnp.array([-1.0, 0, 2]))
    for classifier in (labels, scores):
        assert obc.predict(classifier, [[-3], [0], [3]]).tolist() == [0, 1, 2]
        confusion = obc.confusion_matrix(truth, classifier, key=key)
        assert (abs(confusion.value - expected) < 4 * confusion.stderr).all() and confusion.stderr.max() < 1e-3
    errors = obc.class_errors(truth, scores, loss=loss, key=key)
    assert (abs(errors.value - (loss * expected).sum(0)) < 4 * errors.stderr).all()
    np.testing.assert_allclose(obc.true_error(truth, scores, loss=loss, key=key).value, errors.value.mean(), rtol=1e-5)


def test_a_function_is_traced_afresh_for_each_classifier():
    state = {"edge": 0.0}

    def score(x):
        return x[0] - state["edge"]

    before = obc.predict(obc.function_classifier(score), [1.0])
    state["edge"] = 2.0
    assert (before, obc.predict(obc.function_classifier(score), [1.0])) == (1, 0)

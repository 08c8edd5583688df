"""What follows a feature filter: the features, their share, the BEE on them, and bolstering."""

import jax
import numpy as np
import pytest
from scipy import spatial, stats

import jaxobc as obc
from tests import oracle

X, Y = oracle.random_sample(16, 2, 12)
RULE, KEY = obc.rules.filtered(2, obc.rules.lda()), jax.random.key(0)
BEST = np.sort(np.argsort(-np.asarray(obc.feature_log_odds(X, Y, shared=True)))[:2])


def on_columns(estimator):
    return estimator(KEY, obc.rules.lda(), obc.rules.lda()(KEY, X[:, BEST], Y), X[:, BEST], Y).value.item()


def on_all(estimator, rule=RULE):
    return estimator(KEY, rule, rule(KEY, X, Y), X, Y).value.item()


def test_the_selected_features_are_those_of_the_highest_odds():
    assert obc.selected_features(RULE(KEY, X, Y)).tolist() == BEST.tolist()
    assert obc.selected_features(obc.rules.filtered(5, RULE)(KEY, X, Y)).tolist() == BEST.tolist()
    assert obc.selected_features(obc.linear_classifier([1, 0, 2], 0)).tolist() == [0, 1, 2]


def test_each_class_has_an_exact_error_on_the_selected_features():
    truth = obc.gaussian_population(mean=np.outer([0, 1], np.ones(12)), cov=obc.diagonal(np.full(12, 4)))
    classifier = RULE(KEY, X, Y)
    scores = np.asarray(obc.discriminant(classifier, np.vstack([np.zeros(12), np.ones(12), np.eye(12)])))
    expected = stats.norm.cdf(scores[:2] * [1, -1] / np.linalg.norm(scores[2:] - scores[0]) / 2)
    by_class, confusion = (each(truth, classifier).value for each in (obc.class_errors, obc.confusion_matrix))
    np.testing.assert_allclose([by_class, 1 - np.diag(confusion)], [expected] * 2, 1e-4)


@pytest.mark.slow
def test_the_bee_takes_a_prior_of_all_the_features_or_of_those_selected():
    def bee(side):
        return obc.estimators.bayesian(obc.gaussian_model(nu=2, m=np.zeros((2, side)), dof=5, S=3))

    assert [on_all(bee(2)), on_all(bee(12))] == pytest.approx([on_columns(bee(2))] * 2, rel=1e-4)


def test_the_calibrated_bee_is_that_of_the_calibrated_model():
    prior = obc.calibrated_model(X, Y, BEST, covariance="diagonal", shared=True)
    by_hand = on_columns(obc.estimators.bayesian(prior, samples=2**15))
    assert on_all(obc.estimators.calibrated(samples=2**15)) == pytest.approx(by_hand, abs=0.004)


@pytest.mark.slow
def test_bolstering_among_all_features_or_the_selected():
    assert on_all(obc.estimators.bolstered(features="selected")) == pytest.approx(
        on_columns(obc.estimators.bolstered())
    )
    assert on_all(obc.estimators.bolstered()) == pytest.approx(by_the_formula(), rel=1e-4)


def by_the_formula():
    distances = [np.sort(spatial.distance.cdist(X[y == Y], X[y == Y]))[:, 1].mean() for y in (0, 1)]
    widths = np.array(distances)[Y] / stats.chi(12).median()
    scores = np.asarray(obc.discriminant(RULE(KEY, X, Y), np.vstack([X, np.zeros(12), np.eye(12)])))
    slope = np.linalg.norm(scores[17:] - scores[16])
    return stats.norm.cdf((1 - 2 * Y) * scores[:16] / slope / widths).mean()


@pytest.mark.long
def test_a_study_reports_the_selection_and_the_bee_is_unbiased_under_its_prior(key):
    prior = obc.gaussian_model(nu=8, m=np.outer([0, 1], np.arange(8) < 2), Sigma=1, covariance="known", shared=True)

    def by_hand(key, trial):
        return (obc.selected_features(trial.classifier) < 2).mean(dtype=float)

    study = obc.Study(
        truth=prior,
        rules={"lda": RULE},
        estimators={"bee": obc.estimators.bayesian(prior), "calibrated": obc.estimators.calibrated()},
        metrics={"found": obc.metrics.selected([0, 1]), "by hand": by_hand},
        sizes=[20],
    )
    results = obc.sweep(key, study, 4000).squeeze()
    assert 0.5 < results["metric_mean"][0].item() == pytest.approx(results["metric_mean"][1].item())
    assert abs(results["estimate_bias"][0]) < 4 * results["estimate_bias_stderr"][0]
    assert results["estimate_failed"].sum() == 0

"""The AUC in studies, and by simulation under the prior that what a model says of it holds."""

import jax
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import jaxobc as obc
from jaxobc.studies.estimators._resampling import partitions
from tests import oracle

metrics = obc.metrics


def test_metrics_of_given_points_are_scikit_learns(key):
    X, y = oracle.random_sample(30)
    X, rule = X.round(), obc.linear_classifier([1, 1], 0)  # with ties
    seen = {f"{name} {i}": lambda _, trial, n=name, i=i: getattr(trial, n)[i].sum() for name in "Xy" for i in range(8)}
    parts = {"true": metrics.auc(), "empirical": metrics.empirical_auc(), **seen}
    parts["deviation"] = metrics.auc_deviation(parts["empirical"])
    study = obc.Study(truth=obc.Dataset(X, y), rules={"fixed": lambda *_: rule}, metrics=parts, sizes=[(4, 4)])
    true, empirical, *rows, deviation = np.asarray(obc.simulate(key, study, 1).metric).ravel()
    scores, labels = np.reshape(rows, (2, 8))
    assert empirical == pytest.approx(roc_auc_score(labels, scores))
    left_out = roc_auc_score([*y, *labels], [*X.sum(1), *scores], sample_weight=[1] * 30 + [-1] * 8)
    assert (true, deviation) == pytest.approx((left_out, empirical - left_out), abs=1e-6)


def test_cross_validation_pairs_rows_within_their_folds(key):
    X, y = oracle.random_sample(18)
    sample = obc.base.data.as_feature_sample(X, y, None, 2)
    outcome = obc.studies.protocols.Outcome(None, None, sample, obc.rules.lda(), None, None, None, {})
    folds, areas = np.asarray(partitions(key, sample, 1).ranks[0] % 3), []
    for held in (folds == fold for fold in range(3)):
        scores = obc.discriminant(obc.rules.lda()(None, X[~held], y[~held]), X[held])
        areas.append((roc_auc_score(y[held], scores), np.bincount(y[held]).prod()))
    found = jax.jit(metrics.cross_validated_auc(3).measure)(key, outcome).value
    assert found == pytest.approx(np.average([area for area, _ in areas], weights=[pairs for _, pairs in areas]))


def test_more_classes_need_one_named():
    truth = obc.discrete_model(beta=np.ones((3, 2)))
    with pytest.raises(ValueError, match=r"In metrics\['a'\]: There are 3 classes"):
        obc.Study(truth=truth, rules={"h": obc.rules.histogram()}, metrics={"a": metrics.auc()}, sizes=[3])
    with pytest.raises(ValueError, match="estimate must be made by"):
        metrics.auc_deviation(metrics.auc())


PRIORS = {
    "shared": lambda: obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], dof=5, mean_covariance=1, shared=True),
    "separate": lambda: obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], dof=5, mean_covariance=1),
    "bins": lambda: obc.discrete_model(beta=[[4, 3, 2, 1], [1, 2, 3, 4]]),
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.long] * (n != "bins")) for n in PRIORS])
def test_the_estimate_is_unbiased_and_beats_cross_validation(key, name):
    prior = PRIORS[name]()
    rivals = {
        "bayesian": metrics.bayesian_auc(prior),
        "cv": metrics.cross_validated_auc(),
        "own": metrics.empirical_auc(),
    }
    parts = {label: metrics.auc_deviation(each) for label, each in rivals.items()}
    study = obc.Study(truth=prior, rules={"obc": obc.rules.optimal(prior)}, metrics=parts, sizes=[20], samples=256)
    results = obc.sweep(key, study, 4000, progress=False).squeeze()
    bias, stderr, rms = results.metric_mean, results.metric_stderr, np.hypot(results.metric_mean, results.metric_sd)
    assert not results.metric_failed.any() and abs(bias[0]) < 4 * stderr[0] and bias[2] > 4 * stderr[2]
    assert rms[0] < 0.9 * rms[1]


@pytest.mark.long
@pytest.mark.parametrize("name", PRIORS)
def test_intervals_and_safe_thresholds_hold_at_their_rate(key, name):
    prior, trials = PRIORS[name](), 600 if name == "separate" else 3000
    options = {"samples": 512, "draws": 199}

    def trial(key):
        keys = jax.random.split(key, 4)
        truth = obc.draw_population(keys[0], prior)
        X, y = obc.draw_sample(keys[1], truth, (8, 8))
        model = obc.update(prior, X, y)
        rule = obc.rules.lda(c=[0.5, 0.5])(None, X, y) if name == "shared" else obc.optimal_classifier(model)
        own, exact = {"key": keys[2], **options}, {"key": keys[3], "samples": 8192}
        safe = obc.threshold(model, rule, fpr=0.2, confidence=0.8, key=keys[2], samples=2048, draws=199)
        kept = obc.diagnostic_rates(truth, obc.with_threshold(rule, safe), **exact).specificity.value >= 0.8
        area, rates = obc.auc(truth, rule, **exact).value, obc.diagnostic_rates(truth, rule, **exact)
        intervals = obc.diagnostic_intervals(model, rule, level=0.8, **own)
        pairs = [
            (area, obc.auc_interval(model, rule, level=0.8, **own)),
            (obc.roc(truth, rule, fpr=0.2, **exact).tpr, obc.roc_interval(model, rule, fpr=0.2, level=0.8, **own)),
            (rates.sensitivity.value, intervals.sensitivity),
            (rates.npv.value, intervals.npv),
        ]
        square = (area - obc.auc(model, rule, **own).value) ** 2 - obc.auc_rms(model, rule, **own).value ** 2
        return kept, [(ends.low <= value) & (value <= ends.high) for value, ends in pairs], square

    kept, covered, squares = jax.device_get(jax.lax.map(trial, jax.random.split(key, trials)))
    slack = 4 * (0.16 / trials) ** 0.5
    np.testing.assert_allclose(np.mean(covered, 1), 0.8, atol=slack)
    assert 0.8 - slack < kept.mean() < (1 if name == "bins" else 0.8 + slack)  # whole bins keep it more often
    assert abs(squares.mean()) < 4 * squares.std() / trials**0.5

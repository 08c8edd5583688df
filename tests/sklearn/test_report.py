"""Groups, copies, diagnostics, thresholds, the forecast and the summary, against populations whose truth is known."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib.figure import Figure
from scipy import stats
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxobc as obc
from jaxobc.sklearn import OptimalBayesianClassifier


def drawn(rng, rows, gaps=(1.5, 0.5, 0)):
    y = 1 * (np.arange(rows) % 3 == 0)
    return rng.normal(size=(rows, len(gaps))) + np.outer(y, gaps), y


X, Y = drawn(np.random.default_rng(0), 60)
TEST, LABELS = drawn(np.random.default_rng(1), 6000)
FITTED = OptimalBayesianClassifier().fit(X, Y)


def assert_unbiased(misses, allowance=0.0):
    assert abs(np.mean(misses)) < allowance + 3.5 * stats.sem(misses)


@pytest.mark.parametrize("options", [{}, pytest.param({"shared": True}, marks=pytest.mark.slow)])
def test_replicates_do_not_flatter_the_error_unless_they_are_called_independent(options):
    rng, misses = np.random.default_rng(0), []
    for _ in range(10):
        subjects, y = drawn(rng, 530, [0.35] * 20)
        rows, labels = np.repeat(subjects, 3, 0) + 0.2 * rng.normal(size=(1590, 20)), np.repeat(y, 3)
        fits = [
            OptimalBayesianClassifier(**options).fit(rows[:90], labels[:90], groups=each)
            for each in (np.arange(90), np.arange(90) // 3, None)
        ]
        misses.append([each.error_ - 1 + each.score(rows[90:], labels[90:]) for each in fits])
    assert np.mean(misses, 0)[0] < -0.15
    assert_unbiased(np.transpose(misses)[1])
    assert_unbiased(np.transpose(misses)[2])
    assert "taken to be of 30 subjects" in " ".join(fits[2].summary().split())


def test_copies_share_a_fold_and_still_count():
    rng, copies, y = (
        np.random.default_rng(0),
        np.append(np.arange(40), np.tile(np.arange(40, 50), 4)),
        np.repeat([0, 1], 40),
    )
    fits = [OptimalBayesianClassifier().fit(rng.normal(size=(50, 20))[copies], y) for _ in range(10)]
    assert_unbiased([each.error_ - 0.5 for each in fits], 0.03)
    np.testing.assert_array_equal(fits[0].out_of_fold_proba_[40:50], fits[0].out_of_fold_proba_[50:60])
    assert fits[0].posterior_.base.members[0].alpha.tolist() == [41, 41]


def test_rows_that_are_equal_by_chance_are_not_copies():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    fitted = OptimalBayesianClassifier().fit(np.c_[y ^ (rng.random(400) < 0.2)], y)
    assert abs(fitted.error_ - 0.2) < 0.06 and fitted.error_rms_ < 0.04


def test_groups_of_any_kind_in_batches_and_by_routing():
    groups = np.arange(60) // 2
    expected = OptimalBayesianClassifier().fit(X, Y, groups=groups).error_
    texts = pd.Series([f"p{each}" for each in groups])
    for kind in (texts, texts.astype("category"), texts.to_frame(), [("a", each) for each in groups], 0.5 * groups):
        assert OptimalBayesianClassifier().fit(X, Y, groups=kind).error_ == expected != FITTED.error_
    stream = OptimalBayesianClassifier().partial_fit(X[:31], Y[:31], [0, 1], groups=groups[:31])
    with pytest.raises(ValueError, match="every batch"):
        stream.partial_fit(X[31:], Y[31:])
    assert pickle.loads(pickle.dumps(stream)).partial_fit(X[31:], Y[31:], groups=groups[31:]).error_ == expected
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), OptimalBayesianClassifier())
        assert pipeline.fit(X, Y, groups=groups)[-1].error_ == pytest.approx(expected)
        found = cross_validate(pipeline, X, Y, cv=GroupKFold(2), params={"groups": groups}, return_estimator=True)
    assert " from 15 groups" in found["estimator"][0][-1].summary()


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2], "60 names"),
        ("a" * 60, "60 names"),
        (np.zeros((60, 2)), "60 names"),
        ([None] + [1] * 59, "missing in row 0"),
        (np.ma.masked_equal(np.arange(60), 3), "missing in row 3"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        OptimalBayesianClassifier().fit(X, Y, groups=groups)


@pytest.mark.slow
def test_the_figures_are_unbiased_and_their_intervals_cover():
    rng, misses, covered, specificities = np.random.default_rng(2), [], [], []
    for _ in range(40):
        fitted = OptimalBayesianClassifier().fit(*drawn(rng, 60))
        called, proba = fitted.predict(TEST), fitted.predict_proba(TEST)[:, 1]
        rates = [called[LABELS == 1].mean(), 1 - called[LABELS == 0].mean()]
        values = [LABELS[called == 1].mean(), 1 - LABELS[called == 0].mean()]
        truths = np.array([*rates, *values, 1 - np.mean(rates), sklearn.metrics.roc_auc_score(LABELS, proba)])
        value, low, high = np.transpose(fitted.diagnostics())
        misses.append(value - truths)
        covered.append((low < truths) & (truths < high))
        specificities.append((proba[LABELS == 0] <= fitted.threshold(0.8)).mean())
    for each in np.transpose(misses):
        assert_unbiased(each, 0.01)
    assert_unbiased(np.array(specificities) - 0.8, 0.01)
    assert stats.binomtest(int(np.min(np.sum(covered, 0))), 40, 0.95, "less").pvalue > 0.002


def test_a_threshold_has_its_specificity_or_is_refused():
    threshold, assured = FITTED.threshold(0.8), FITTED.threshold(0.8, confidence=0.975)
    assert 0.8 <= FITTED.diagnostics(threshold=threshold).specificity.value < 0.83
    assert assured > threshold and FITTED.diagnostics(threshold=assured).specificity.low >= 0.8
    with pytest.raises(ValueError, match="too few negative cases"):
        FITTED.threshold(0.9999)


@pytest.mark.parametrize("options", [{}, {"shared": True}])
def test_another_prevalence_is_bayes_rule(options):
    fitted = OptimalBayesianClassifier(**options).fit(X, Y)
    expected = OptimalBayesianClassifier(c=[0.98, 0.02], **options).fit(X, Y).predict_proba(X)
    for prevalence in (0.02, [0.98, 0.02], {1: 0.02, 0: 0.98}):
        np.testing.assert_allclose(fitted.predict_proba(X, prevalence=prevalence), expected, rtol=1e-9)
    np.testing.assert_array_equal(fitted.predict(X, prevalence=0.02), expected.argmax(1))
    found = fitted.diagnostics(prevalence=0.02)
    hits, alarms = 0.02 * found.sensitivity.value, 0.98 * (1 - found.specificity.value)
    assert found.ppv.low < found.ppv.value == pytest.approx(hits / (hits + alarms)) and found.ppv.value < found.ppv.high
    assert found.npv.value == pytest.approx((0.98 - alarms) / (1 - hits - alarms))
    assert fitted.diagnostics(0).sensitivity == pytest.approx(found.specificity)


def test_out_of_fold_probabilities_come_in_the_rows_order_and_ignore_their_own_label():
    assert np.corrcoef(FITTED.out_of_fold_proba_[:, 1], FITTED.predict_proba(X)[:, 1])[0, 1] > 0.95
    weighted = OptimalBayesianClassifier().fit(np.r_[TEST[:2], X], np.r_[LABELS[:2], Y], np.arange(62) > 1)
    np.testing.assert_allclose(
        weighted.out_of_fold_proba_, np.r_[FITTED.predict_proba(TEST[:2]), FITTED.out_of_fold_proba_]
    )
    noise = OptimalBayesianClassifier().fit(np.random.default_rng(0).normal(size=(60, 500)), Y)
    assert sklearn.metrics.roc_auc_score(Y, noise.out_of_fold_proba_[:, 1]) < 0.5 + 3.5 * (61 / 12 / 800) ** 0.5


@pytest.mark.slow
def test_the_forecast_starts_from_the_estimate_and_follows_the_learning_curve():
    now, later = FITTED.forecast(0), FITTED.forecast([0, 60, 500])
    with pytest.warns(UserWarning, match="past ten times"):
        FITTED.forecast(600)
    assert now[:3] == pytest.approx((FITTED.error_, FITTED.error_rms_, FITTED.diagnostics().auc.value))
    assert (
        (np.diff(later.error) <= 0).all() and (np.diff(later.error_rms) < 0).all() and (np.diff(later.auc) >= 0).all()
    )
    rng, falls = np.random.default_rng(0), []
    for _ in range(12):
        points, y = drawn(rng, 2090, [0.4] * 30)
        small, large = (OptimalBayesianClassifier().fit(points[:size], y[:size]) for size in (30, 90))
        truth = large.score(points[90:], y[90:]) - small.score(points[90:], y[90:])
        falls.append([small.error_ - small.forecast(60).error, truth])
    assert np.mean(falls, 0)[0] > 0.01
    assert_unbiased(np.diff(falls)[:, 0])


def test_the_summary_and_plots_name_things_as_the_user_did():
    frame, labels = pd.DataFrame(X, columns=["$\\alpha$ <b>", "two\nlines", "c"]), np.array(["_well", "ill {0}"])[1 - Y]
    fitted = OptimalBayesianClassifier(positive="ill {0}").fit(frame, labels)
    text = fitted.summary()
    assert (
        repr(text) == text
        and f"{fitted.diagnostics().auc}" in text
        and "class is ill {0}, at a prevalence of 0.667" in text
    )
    names = [line.split("   ")[0] for line in text.splitlines()[-3:-1]]
    assert {name.strip() for name in names} == {"$\\alpha$ <b>", "'two\\nlines'"} and text.splitlines()[-3].endswith(
        "_well"
    )
    assert f"sensitivity                 {fitted.diagnostics().specificity}" in fitted.summary("_well")
    for plot in (obc.plot.left_out_roc, obc.plot.calibration):
        ax = plot(fitted, "_well", ax=Figure().subplots())
        ax.figure.draw_without_rendering()
        assert ax.get_legend().get_texts()[0].get_text().startswith("_well, ")
        assert ax.get_legend().get_texts()[0].get_text().endswith("positive: _well, prevalence 0.33, 10 folds")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FITTED.diagnostics("ill"), r"one of the classes \[0, 1\]"),
        (lambda: FITTED.diagnostics(level=95), "level must be strictly between"),
        (lambda: FITTED.diagnostics(prevalence=5), "prevalence must be strictly between"),
        (lambda: FITTED.predict(X, prevalence=[0.5, 0.6]), "sum to 1"),
        (lambda: FITTED.threshold(90), "specificity must be strictly between"),
        (lambda: FITTED.forecast(-1), "further rows"),
        (lambda: obc.estimate_error(FITTED), "its model is posterior_"),
        (lambda: OptimalBayesianClassifier().summary(), "not fitted"),
        (lambda: obc.plot.calibration(StandardScaler()), "fitted OptimalBayesianClassifier"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()

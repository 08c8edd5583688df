"""Counted reports, against SciPy and scikit-learn; and that no report depends on the order of the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize, sparse, special, stats
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import jaxobc as obc
from jaxobc.empirical.calibration import intercept_and_slope
from jaxobc.sklearn import ModelCheckWarning, OptimalBayesianClassifier, report
from tests.sklearn.test_report import FITTED, LABELS, TEST, X, Y, assert_unbiased, drawn

NEW, TRUTH = TEST[:300], LABELS[:300]
EVALUATED = FITTED.evaluate(NEW, TRUTH)
ORDER = np.random.default_rng(0).permutation(60)


def figures(found):
    further = found.error, found.brier, found.calibration_slope, found.calibration_intercept
    return np.r_[np.ravel([*found, *filter(None, further)]), found.counts or (), found.guessing_error]


def test_new_rows_are_counted_and_rates_have_the_limits_of_clopper_and_pearson():
    proba = FITTED.predict_proba(NEW)[:, 1]
    for found, called in ((EVALUATED, FITTED.predict(NEW)), (FITTED.evaluate(NEW, TRUTH, threshold=0.2), proba > 0.2)):
        tn, fp, fn, tp = metrics.confusion_matrix(TRUTH, called).ravel().tolist()
        assert found.counts == (tp, fn, fp, tn) and found.folds is None
        shares = {"sensitivity": (tp, fn), "specificity": (tn, fp), "ppv": (tp, fp), "npv": (tn, fn)}
        for name, (hits, rest) in (shares | {"error": (fp + fn, tp + tn)}).items():
            test = stats.binomtest(hits, hits + rest)
            assert getattr(found, name) == pytest.approx((test.statistic, *test.proportion_ci()), abs=1e-7)
        assert found.balanced_error.value == pytest.approx(1 - metrics.balanced_accuracy_score(TRUTH, called))
    assert EVALUATED.auc.value == pytest.approx(metrics.roc_auc_score(TRUTH, proba))
    assert EVALUATED.brier.value == pytest.approx(metrics.brier_score_loss(TRUTH, proba))
    assert EVALUATED.guessing_error == EVALUATED.prevalence == pytest.approx(1 / 3)


def test_calibration_is_that_of_a_logistic_regression():
    odds = special.logit(FITTED.predict_proba(NEW)[:, 1])
    fit = LogisticRegression(tol=1e-10).fit(odds[:, None], TRUTH, np.full(300, 1e12))  # outweighs the penalty
    design = np.c_[np.ones(300), odds]
    stderr = np.linalg.inv(design.T * fit.predict_proba(odds[:, None]).prod(1) @ design)[1, 1] ** 0.5
    slope = fit.coef_.item()
    assert EVALUATED.calibration_slope == pytest.approx((slope, *stats.norm.interval(0.95, slope, stderr)), abs=1e-5)
    shift = optimize.brentq(lambda each: special.expit(odds + each).mean() - TRUTH.mean(), -5, 5)
    assert EVALUATED.calibration_intercept.value == pytest.approx(shift, abs=1e-7)


@pytest.mark.parametrize("offset", [-30, 30])
def test_the_calibration_intercept_is_found_far_from_zero_where_the_deviance_has_no_curvature(offset):
    odds = X[:, 0] + offset
    predictions = FITTED._predictions()._replace(scores=special.log_expit(np.c_[-odds, odds]))
    shift = optimize.brentq(lambda each: special.expit(odds + each).mean() - Y.mean(), -40, 40)
    assert intercept_and_slope(predictions, 1)[0, 0] == pytest.approx(shift, abs=1e-6)


def test_a_loaded_classifier_evaluates_and_keeps_its_counts(tmp_path):
    obc.save(tmp_path / "fit.nc", FITTED)
    loaded = obc.load(tmp_path / "fit.nc")
    assert str(loaded.evaluate(NEW, TRUTH)) == str(EVALUATED) and str(loaded.diagnostics()) == str(FITTED.diagnostics())
    np.testing.assert_array_equal(figures(loaded.diagnostics(level=0.8)), figures(FITTED.diagnostics(level=0.8)))
    with pytest.raises(ValueError, match="a file does not hold"):
        loaded.diagnostics().versus(FITTED.diagnostics())


def test_a_released_file_with_a_loss_has_no_tally_and_names_each_figure_rightly():
    fields = OptimalBayesianClassifier(loss=[[0, 3], [1, 0]]).fit(X, Y)._stored()
    del fields["tallies"]
    found = OptimalBayesianClassifier._restored(fields).diagnostics()
    assert f"expected loss {found.error} balanced error {found.balanced_error}" in " ".join(str(found).split())


def test_repeated_measures_widen_the_intervals_and_move_no_figure():
    rows = np.repeat(np.arange(100), np.where(TRUTH[:100], 5, 2))
    noisy = NEW[rows] + 0.1 * TEST[-len(rows) :]
    grouped, independent = (FITTED.evaluate(noisy, TRUTH[rows], each) for each in (rows, range(len(rows))))
    np.testing.assert_allclose(np.array(grouped)[:, 0], np.array(independent)[:, 0])
    subjects = FITTED.evaluate(NEW[:100], TRUTH[:100])
    assert np.ptp(grouped.sensitivity[1:]) == pytest.approx(np.ptp(subjects.sensitivity[1:]), rel=0.15)


def test_what_new_rows_do_not_define_is_said_to_be_so():
    found = FITTED.evaluate(NEW[TRUTH == 0], TRUTH[TRUTH == 0])
    assert np.isnan([found.sensitivity.value, found.auc.value, found.calibration_slope.value]).all()
    assert found.sensitivity[1:] == (0, 1) and found.specificity == pytest.approx(EVALUATED.specificity, abs=1e-7)
    assert np.isnan(FITTED.evaluate(NEW, TRUTH, threshold=1 - 1e-9, prevalence=0.02).ppv.value)
    assert "AUC not defined" in " ".join(str(found).split())
    parted = FITTED.evaluate(NEW + np.outer(TRUTH, [20, 0, 0]) - [10, 0, 0], TRUTH)
    assert parted.auc.value == 1 and np.isnan(parted.calibration_slope.value)


def test_further_decisions_and_three_classes():
    y = Y + 2 * (np.arange(60) % 3 == 1)
    truth = TRUTH + 2 * (np.arange(300) % 3 == 1)
    loss = np.vstack([1 - np.eye(3), np.full(3, 0.4)])
    fitted = OptimalBayesianClassifier(loss=loss).fit(X + np.outer(y == 2, [0, 0, 1]), y)
    found, proba = fitted.evaluate(NEW, truth), fitted.predict_proba(NEW)
    assert (fitted.predict(NEW) == 3).any() and found.error.value == pytest.approx(
        loss[fitted.predict(NEW), truth].mean()
    )
    assert found.sensitivity.value == pytest.approx(metrics.balanced_accuracy_score(truth, proba.argmax(1)))
    assert found.auc.value == pytest.approx(metrics.roc_auc_score(truth, proba, multi_class="ovr"))
    assert found.brier.value == pytest.approx(((proba - np.eye(3)[truth]) ** 2).sum(1).mean())
    assert found.counts is None and "expected loss" in str(found)


def test_the_out_of_fold_counts_are_those_of_its_probabilities():
    weights = 1 + np.arange(60) % 2
    fitted = OptimalBayesianClassifier(c=[0.9, 0.1]).fit(X, Y, weights)
    proba = fitted.out_of_fold_proba_[:, 1]
    found = fitted.diagnostics(threshold=0.1)
    assert found.counts == tuple(metrics.confusion_matrix(Y, proba > 0.1, sample_weight=weights).ravel()[::-1])
    at_c = weights * (np.array([0.9, 0.1]) / np.bincount(Y, weights))[Y]
    assert found.brier.value == pytest.approx(metrics.brier_score_loss(Y, proba, sample_weight=at_c))
    assert at_c @ special.expit(special.logit(proba) + found.calibration_intercept.value) == pytest.approx(0.1)
    assert found.guessing_error == pytest.approx(0.1) and fitted.diagnostics().error.value == fitted.error_


def test_a_threshold_has_its_sensitivity_and_the_summary_follows_it():
    cut, assured = FITTED.threshold(sensitivity=0.8), FITTED.threshold(sensitivity=0.7, confidence=0.975)
    found = FITTED.diagnostics(threshold=cut)
    assert 0.8 <= found.sensitivity.value < 0.86 and FITTED.diagnostics(threshold=assured).sensitivity.low >= 0.7
    assert cut == pytest.approx(1 - FITTED.threshold(0.8, positive=0))
    text = " ".join(FITTED.summary(threshold=cut).split())
    assert f"error {found.error}" in text and f"sensitivity {found.sensitivity}" in text and f"{cut:.6g}" in text
    assert f"called 1 {found.counts.true_positives} {found.counts.false_positives}" in text


@pytest.mark.parametrize("kind", ["weak", "flags", "groups", "gaps"])
def test_neither_the_order_of_the_rows_nor_the_names_of_the_classes_matter(kind):
    rows = {"flags": 1.0 * (X > 0), "gaps": np.where(TEST[:60] > 1.3, np.nan, X)}.get(kind, X[:, 1:])
    groups = np.arange(60) % 21 if kind == "groups" else None
    moved = rows[ORDER], np.array(["control", "case"])[Y[ORDER]]
    others = {"groups": None if groups is None else -groups[ORDER]}
    first = OptimalBayesianClassifier().fit(rows, Y, groups=groups)
    second = OptimalBayesianClassifier(positive="case").fit(*moved, **others)
    np.testing.assert_allclose(figures(second.diagnostics()), figures(first.diagnostics()), atol=1e-6)
    if kind != "gaps":
        found = report(GaussianNB(), *moved, **others, positive="case")
        np.testing.assert_allclose(figures(found), figures(report(GaussianNB(), rows, Y, groups)), atol=1e-6)


def test_a_report_on_the_classifier_has_its_own_predictions():
    fitted = OptimalBayesianClassifier(positive=0, c=[2 / 3, 1 / 3]).fit(X, Y)
    found = report(make_pipeline(fitted), X, Y)
    np.testing.assert_allclose(np.exp(found._rows().scores), fitted.out_of_fold_proba_, atol=1e-9)
    assert found.counts == fitted.diagnostics().counts and found.folds == 10
    differences = fitted.diagnostics().versus(pickle.loads(pickle.dumps(found)))
    assert all(low < 0 < high and abs(value) < 1e-9 for value, low, high in differences.values())


def test_a_selector_is_refitted_and_a_subject_is_left_out_whole():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    selecting = make_pipeline(SelectKBest(k=5), GaussianNB())
    assert_unbiased([report(selecting, rng.normal(size=(60, 500)), y).error.value - 0.5 for _ in range(8)])
    groups = np.arange(60) % 20
    noise = [rng.normal(size=(20, 30))[groups] + 0.2 * rng.normal(size=(60, 30)) for _ in range(8)]
    for named in (groups, None):
        assert_unbiased([report(KNeighborsClassifier(1), each, y, named).error.value - 0.5 for each in noise])
    search = GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9]}, cv=GroupKFold(2))
    assert report(search, noise[0], y, groups) == report(GaussianNB(), noise[0], y, groups)


def test_a_constant_classifier_is_at_chance_however_few_the_cases():
    found = report(DummyClassifier(), X[:34], np.arange(34) < 5)
    assert found.auc.value == 0.5 and np.isnan(found.calibration_slope.value)


def test_any_input_and_estimators_without_probabilities():
    texts = [f"{'cough' if ill else 'fine'} day{row % 7}" for row, ill in enumerate(Y ^ (np.arange(60) < 6))]
    assert report(make_pipeline(CountVectorizer(), MultinomialNB()), texts, Y).error.value == pytest.approx(0.1)
    for rows in (sparse.coo_array(X), X.tolist(), pd.DataFrame(X)):
        found = report(RidgeClassifier(), rows, Y)
        assert found.auc.value > 0.75 and found.brier is None and "Brier" not in str(found)
    assert "brier" not in FITTED.diagnostics().versus(found)
    with pytest.raises(ValueError, match="predict_proba"):
        obc.plot.calibration(found)


def test_a_paired_difference_is_that_of_the_counts_with_mcnemars_variance():
    other = OptimalBayesianClassifier().fit(X[:, 1:], Y)
    steps = 1 * (FITTED.predict(NEW) != TRUTH) - (other.predict(NEW[:, 1:]) != TRUTH)
    value, low, high = EVALUATED.versus(other.evaluate(NEW[:, 1:], TRUTH))["error"]
    assert value == pytest.approx(steps.mean())
    assert (low, high) == pytest.approx(stats.norm.interval(0.95, value, (steps.var() / 300 + 300**-2) ** 0.5))
    assert report(GaussianNB(), X, Y).versus(report(DummyClassifier(), X, Y))["auc"].low > 0


@pytest.mark.exhaustive
def test_counted_intervals_cover():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        rows, y = drawn(rng, 90, (0.8, 0, 0))
        peers = GaussianNB(), KNeighborsClassifier()
        first, second = (report(each, rows, y) for each in peers)
        errors = [1 - each.fit(rows, y).score(TEST - np.outer(LABELS, [0.7, 0.5, 0]), LABELS) for each in peers]
        pairs = (first.error, errors[0]), (first.versus(second)["error"], errors[0] - errors[1])
        covered.append([low < truth < high for (_, low, high), truth in pairs])
    assert stats.binomtest(int(np.sum(covered, 0).min()), 100, 0.95, "less").pvalue > 0.002


@pytest.mark.parametrize(("source", "rows"), [(FITTED, [12] * 5), (EVALUATED, [60] * 5)])
def test_the_calibration_plot_has_bins_of_equal_counts_and_shows_them(source, rows):
    ax = obc.plot.calibration(source, ax=Figure().subplots())
    proba, y = (FITTED.out_of_fold_proba_, Y) if source is FITTED else (FITTED.predict_proba(NEW), TRUTH)
    order = proba[:, 1].argsort().reshape(5, -1)
    np.testing.assert_allclose(ax.lines[1].get_data(), [proba[order, 1].mean(1), y[order].mean(1)])
    counts = ", ".join(f"{hits}/{size}" for hits, size in zip(y[order].sum(1), rows, strict=True))
    assert f": {counts} positive" in " ".join(ax.get_legend().get_texts()[0].get_text().split())
    assert len(obc.plot.calibration(source, bins=1000, ax=Figure().subplots()).lines[1].get_xdata()) == sum(rows) // 10


def test_training_rows_and_row_numbers_get_a_warning():
    with pytest.warns(ModelCheckWarning, match="30 of these 90 rows were in the fit, such as row 60") as caught:
        FITTED.evaluate(np.r_[NEW[:60], X[:30]], np.r_[TRUTH[:60], Y[:30]])
    with pytest.warns(ModelCheckWarning, match=r"number the rows.*'id'") as more:
        report(GaussianNB(), pd.DataFrame(X, columns=[*"abc"]).assign(id=range(60)), Y)
    assert caught[0].filename == more[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FITTED.evaluate(NEW, TRUTH + 1), "label 2, which is not among the classes"),
        (lambda: FITTED.evaluate(NEW, Y), "inconsistent numbers"),
        (lambda: FITTED.threshold(), "either a sensitivity or a specificity"),
        (lambda: FITTED.threshold(0.9, sensitivity=0.9), "either a sensitivity or a specificity"),
        (lambda: FITTED.threshold(sensitivity=0.9999), "too few positive cases"),
        (lambda: EVALUATED.versus(FITTED.diagnostics()), "the same rows"),
        (lambda: EVALUATED.versus(FITTED.evaluate(NEW, TRUTH, positive=0)), "but 0 in the baseline"),
        (lambda: FITTED.evaluate(NEW[:60], Y).versus(FITTED.diagnostics()), "the same rows"),
        (lambda: report(SVC(decision_function_shape="ovo"), X, np.arange(60) % 3), "not 'ovo'"),
        (lambda: EVALUATED.versus(FITTED), "must be a report"),
        (lambda: obc.plot.left_out_roc(EVALUATED, 0), "its own positive class"),
        (lambda: report(LinearRegression(), X, Y), "must be a scikit-learn classifier"),
        (lambda: report(GaussianNB(), X, Y + 1), "is positive"),
        (lambda: report(GaussianNB(), X, Y, Y), "all of one group"),
        (lambda: report(RidgeClassifier(), X, Y, threshold=0.3), "predict_proba"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()

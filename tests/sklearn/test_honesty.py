"""Samples that would flatter the report, or fool the fit, under the defaults."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxobc as obc
from jaxobc.empirical.counts import are_counts
from jaxobc.sklearn import BayesianFeatureSelector, ModelCheckWarning, OptimalBayesianClassifier
from tests.sklearn.test_report import FITTED, TEST, X, Y, assert_unbiased

RARE = np.repeat([0, 1], [36, 4])


def test_four_found_of_four_leave_the_limit_that_counting_gives():
    fitted = OptimalBayesianClassifier().fit(TEST[:40] + 20 * RARE[:, None], RARE)
    found = fitted.diagnostics()
    for figure, cases in ((found.sensitivity, 4), (found.specificity, 36), (found.ppv, 4)):
        assert figure[1:] == pytest.approx((stats.beta.ppf(0.025, cases, 0.5), 1))
    assert found.sensitivity.low < stats.beta.ppf(0.025, 4.5, 0.5) and found.auc.low < 0.6
    assert fitted.error_interval() == pytest.approx((0, stats.beta.ppf(0.975, 0.5, 40)))
    for level in (0.01, 0.5):
        value, low, high = np.transpose(fitted.diagnostics(level=level, prevalence=0.01))
        assert (low <= value).all() and (value <= high).all()
    with pytest.raises(ValueError, match="too few negative cases"):
        fitted.threshold(0.8, positive=0, confidence=0.9)


def test_intervals_cover_where_a_quarter_of_a_few_cases_lack_the_marker():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(40):
        marker = 7 * RARE * (rng.random(40) > 0.25)
        fitted = OptimalBayesianClassifier().fit(rng.normal(size=(40, 3)) + np.outer(marker, [1, 0, 0]), RARE)
        cases = rng.normal(size=(2000, 3)) + np.outer(7 * (np.arange(2000) % 4 > 0), [1, 0, 0])
        _, low, high = fitted.diagnostics().sensitivity
        covered.append(low <= fitted.predict(cases).mean() <= high)
    assert stats.binomtest(int(sum(covered)), 40, 0.95, "less").pvalue > 0.002


def test_weights_that_sum_to_1_and_a_single_group_predict_but_give_no_figures(tmp_path):
    with pytest.warns(ModelCheckWarning, match="sums to 1 over 60 rows") as caught:
        shares = OptimalBayesianClassifier().fit(X, Y, np.full(60, 1 / 60))
    assert caught[0].filename == __file__
    single = OptimalBayesianClassifier().fit(X, Y, groups=np.zeros(60))
    one_site = OptimalBayesianClassifier().fit(X, Y, groups=np.where(Y, -1, np.arange(60)))
    for fitted, message in ((shares, "sums to 1 over"), (single, "of one group"), (one_site, "of one group")):
        obc.save(tmp_path / "fit.nc", fitted, rows=True)
        for each in (fitted, obc.load(tmp_path / "fit.nc")):
            assert each.score(X, Y) > 0.6
            for figure in (each.error_interval, each.diagnostics, each.summary):
                with pytest.raises(ValueError, match=message):
                    figure()


def test_a_search_that_swallows_the_groups_is_not_flattered_on_noise():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(30), 1 + np.arange(30) % 5)
    errors = []
    for _ in range(5):
        rows = rng.normal(size=(30, 40))[groups] + 0.4 * rng.normal(size=(len(groups), 40))
        search = GridSearchCV(OptimalBayesianClassifier(), {"select": [None]}, cv=GroupKFold(2))
        errors.append(search.fit(rows, groups % 2, groups=groups).best_estimator_.error_)
    assert_unbiased(np.array(errors) - 0.5)


def test_replicates_under_a_prior_of_ones_own_get_no_bee():
    prior = obc.gaussian_model(nu=1, m=np.zeros((2, 3)), dof=3, S=2)
    rows = np.repeat(X[:20], 3, 0) + 1e-3 * TEST[:60]
    unnamed, grouped = (
        OptimalBayesianClassifier(prior, check_level=None).fit(rows, np.repeat(Y[:20], 3), groups=each)
        for each in (None, np.arange(60) // 3)
    )
    assert abs(unnamed.error_ - grouped.error_) < grouped.error_rms_ / 2 and "BEE" not in unnamed.summary()


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_features_chosen_on_the_same_rows_predict_but_give_no_figures(output, tmp_path):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 16))).add_prefix("gene ")
    pipeline = make_pipeline(BayesianFeatureSelector(3), StandardScaler(), OptimalBayesianClassifier())
    selector, _, fitted = pipeline.set_output(transform=output).fit(noise[:60], Y)
    assert pipeline.predict(noise).shape == (120,)
    by_hand = OptimalBayesianClassifier().fit(selector.transform(noise[:40]), Y[:40])
    obc.save(tmp_path / "fit.nc", fitted)
    for each in (fitted, pickle.loads(pickle.dumps(fitted)), obc.load(tmp_path / "fit.nc"), by_hand):
        for figure in (each.error_interval, each.diagnostics, each.summary, lambda each=each: each.out_of_fold_proba_):
            with pytest.raises(ValueError, match="chose these features on these same rows"):
                figure()
    assert OptimalBayesianClassifier().fit(selector.transform(noise[60:]), Y).error_ > 0.2


def reads(rng, rows, genes=200):
    y = np.arange(rows) % 2
    means = rng.lognormal(3, 2, genes) * np.exp(np.outer(y, np.arange(genes) < 12)) * rng.lognormal(0, 1, (rows, 1))
    return 1.0 * rng.poisson(means * rng.gamma(3, 1 / 3, means.shape)), y


@pytest.mark.parametrize("kind", ["whole", "fractional", "gaps"])
def test_raw_counts_do_as_well_as_their_logs_per_million(kind):
    rng = np.random.default_rng(0)
    losses = []
    for _ in range(5):
        counts, y = reads(rng, 330, 300)
        counts *= rng.uniform(0.8, 1, counts.shape) if kind == "fractional" else 1
        logs = np.log2(1 + 1e6 * counts / counts.sum(1, keepdims=True))
        gaps = (rng.random(counts.shape) < 0.05) & (np.arange(330) % 10 == 0)[:, None] & (kind == "gaps")
        tables = np.where(gaps, np.nan, [counts, logs])
        scores = [OptimalBayesianClassifier().fit(each[:30], y[:30]).score(each[30:], y[30:]) for each in tables]
        losses.append(scores[1] - scores[0])
    assert np.mean(losses) < 2 * stats.sem(losses)


def test_counts_keep_a_depth_that_is_the_signal():
    rng = np.random.default_rng(0)
    y = np.arange(330) % 2
    means = rng.lognormal(3, 2, 60) * np.exp(y + 0.3 * rng.normal(size=330))[:, None]
    counts = rng.poisson(means * rng.gamma(1, 1, means.shape))
    assert OptimalBayesianClassifier().fit(counts[:30], y[:30]).score(counts[30:], y[30:]) > 0.85


def test_a_fit_to_counts_ignores_depth_is_saved_and_has_no_model_of_them(tmp_path):
    counts, y = reads(np.random.default_rng(0), 60)
    fitted = OptimalBayesianClassifier().fit(counts[:30], y[:30])
    obc.save(tmp_path / "counts.nc", fitted, rows=True)
    for each in (pickle.loads(pickle.dumps(fitted)), obc.load(tmp_path / "counts.nc")):
        np.testing.assert_allclose(each.predict_proba(counts), fitted.predict_proba(counts))
        assert "taken for counts" in " ".join(each.summary().split())
    assert np.mean(fitted.predict(3 * counts) == fitted.predict(counts)) > 0.95
    with pytest.raises(ValueError, match="take the logs yourself"):
        _ = fitted.posterior_
    assert not any(map(are_counts, (np.log2(1 + counts), load_digits().data, load_breast_cancer().data, -counts)))


def test_rows_in_other_units_get_a_message(tmp_path):
    counts, y = reads(np.random.default_rng(0), 60)
    logs = np.log2(1 + counts)
    for trained, given in ((logs, counts), (counts, logs)):
        obc.save(tmp_path / "fit.nc", OptimalBayesianClassifier().fit(trained[:30], y[:30]), rows=True)
        loaded = obc.load(tmp_path / "fit.nc")
        loaded.predict(trained[30:])
        with pytest.warns(ModelCheckWarning, match="far outside") as caught:
            loaded.predict(given[30:])
        assert caught[0].filename == __file__
    frame = pd.DataFrame(logs[:, :12]).add_prefix("gene ")
    with pytest.warns(ModelCheckWarning, match=r"\['gene 3'\] lie far outside"):
        OptimalBayesianClassifier().fit(frame, y).predict_proba(frame.assign(**{"gene 3": 100 + frame["gene 3"]}))


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("a", np.arange(60)),
        ("a", 7 * np.random.default_rng(0).permutation(80)[:60]),
        ("a", np.arange(60) ** 2),
        ("Unnamed: 0", np.random.default_rng(0).permutation(10**5)[:60]),
        ("patient_id", np.arange(60) // 2),
    ],
    ids=["whole file", "shuffled part", "filtered", "by name", "subjects"],
)
def test_row_numbers_are_left_out_by_name(name, numbers):
    frame = pd.DataFrame(X, columns=[*"xyz"]).assign(**{name: numbers})
    with pytest.warns(ModelCheckWarning, match=f"number the rows.*'{name}'"):
        fitted = OptimalBayesianClassifier().fit(frame, Y)
    assert fitted.features_.tolist() == [0, 1, 2] and fitted.error_ == pytest.approx(FITTED.error_)
    np.testing.assert_allclose(fitted.predict_proba(frame.assign(**{name: 10**9})), FITTED.predict_proba(X))
    assert f"row numbers: {name}." in " ".join(fitted.summary().split())


def test_whole_measurements_and_ranks_are_kept():
    measurements = np.c_[np.sort(50 + 10 * X[:, 0]), 1e6 * X[:, 1], X[:, 2] > 0].round()
    for table in (measurements, stats.rankdata(np.c_[X, TEST[:60]], axis=0)):
        assert len(OptimalBayesianClassifier().fit(table, Y).features_) == table.shape[1]

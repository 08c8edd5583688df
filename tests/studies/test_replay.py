"""The first failed trial, and a trial run again."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import jaxobc as obc
from jaxobc.compiler import layout, shortcuts, target

BINS = obc.discrete_model(beta=[[3, 1], [1, 3]], c=[0.6, 0.4])
EVEN = [0.5, 0.5]
PRIOR = obc.gaussian_model(nu=2, m=[[0, 0, 0], [1, 1, 1]], kappa=6, S=3)
STUDY = obc.Study(
    truth=BINS,
    rules={"obc": obc.rules.optimal(BINS), "votes": obc.rules.histogram(c=EVEN)},
    estimators={"resub": obc.estimators.resubstitution(c=EVEN)},
    sizes=[11, 40],
    sampling="random",
)


@pytest.mark.parametrize(
    ("device", "stages"),
    [
        ("cpu", True),
        *(pytest.param(*each, marks=pytest.mark.exhaustive) for each in [("cpu", 0), ("gpu", 0), ("gpu", 1)]),
    ],
)
def test_the_first_failed_trial_is_named(key, device, stages, monkeypatch):
    monkeypatch.setattr(layout, "trials_in_block", lambda *_: 32)
    start = 2**33 + 5
    with shortcuts.turned_off(*([] if stages else ["stages"])), target.planned_for(device):
        kept = obc.sweep(key, STUDY, 3000, start=start, keep_trials=True)
        results = obc.merge(obc.sweep(key, STUDY, 1500, start=start + offset) for offset in (1500, 0))
    for name, values in (("first_failed", kept["error"]), ("estimate_first_failed", kept["estimate"])):
        failed = values.isnull()
        expected = (start + failed.argmax("trial")).where(failed.any("trial"), -1)
        np.testing.assert_array_equal(results[name], expected)
    first = results["first_failed"].sel(rule="votes", n=11)
    assert first > start + 64 and results["first_failed"].sel(rule="obc", n=11) == -1

    trial = obc.replay(key, STUDY, first, n=11)
    assert len(set(trial.y.tolist())) == 1
    assert trial.errors["obc"].value == pytest.approx(kept["error"].sel(rule="obc", n=11, trial=first).item())
    assert [*trial.failures] == [("obc", "resub"), "votes"]
    with pytest.raises(ValueError) as eager:
        obc.rules.histogram(bins=2, c=EVEN)(None, trial.X, trial.y)
    assert trial.failures["votes"] == str(eager.value) and "has no row to test on" in trial.failures["obc", "resub"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("truth", "rule"),
    [
        (PRIOR, obc.rules.qda()),
        (obc.gaussian_model(nu=2, m=[[0, 0, 0], [1, 1, 1]], kappa=6, S=3, shared=True), obc.rules.lda()),
        (obc.gaussian_population(mean=np.eye(2, 3), cov=obc.diagonal([1e-4, 1, 1e4])), obc.rules.qda(diagonal=True)),
    ],
)
def test_a_sample_has_the_statistics_that_were_drawn(key, truth, rule):
    study = obc.Study(truth=truth, rules={"rule": rule}, sizes=[(1, 3), (6, 9)])
    trial = obc.replay(key, study, 3, n=15)
    assert np.bincount(trial.y).tolist() == [6, 9] and not trial.failures
    assert trial.errors["rule"].value == pytest.approx(obc.simulate(key, study, 4).error[0, 1, 3].item(), rel=1e-4)
    ours, theirs = (each.population for each in (rule(None, trial.X, trial.y), trial.classifiers["rule"]))
    np.testing.assert_allclose(ours.mean, theirs.mean, 1e-4, 1e-5)
    np.testing.assert_allclose(ours.cov, theirs.cov, 1e-4, 1e-6)
    assert "by class they sum to [1.0, 3.0]" in obc.replay(key, study, 3, n=4).failures["rule"]


def own_rule(key, X, y, weights, loss):
    classifier = obc.rules.qda()(key, X, y, weights, loss)
    return obc.function_classifier(lambda x: obc.discriminant(classifier, x))


@pytest.mark.exhaustive
def test_each_kind_of_part_gives_its_own_message(key):
    flat = obc.noninformative_model("jeffreys", classes=2, features=3)
    study = obc.Study(
        truth=lambda key: obc.draw_population(key, PRIOR),
        rules={
            "flat": obc.rules.optimal(flat),
            "own": own_rule,
            "host": LogisticRegression(),
            "obc": obc.rules.optimal(PRIOR),
        },
        estimators={"flat": obc.estimators.bayesian(flat), "unused": obc.estimators.bayesian(flat)},
        metrics={"mse": obc.metrics.conditional_mse(flat), "own": lambda key, trial: trial.error.value / 0},
        estimate_on={"unused": []},
        sizes=[(0, 3), (20, 20)],
    )
    failures = obc.replay(key, study, 1, n=3).failures
    with pytest.raises(ValueError) as improper:
        obc.optimal_classifier(obc.update(flat, np.random.default_rng(0).normal(size=(3, 3)), [1] * 3))
    assert failures["flat"] == failures["obc", "flat"] == failures["obc", "mse"] == str(improper.value)
    assert "4 points in each class" in failures["own"] and "at least 2 classes" in failures["host"]
    assert "not finite" in failures["obc", "own"] and len(failures) == 6
    trial, trials = obc.replay(key, study, 1, n=40), obc.simulate(key, study, 2)
    np.testing.assert_allclose([each.value for each in trial.errors.values()], trials.error[:, 1, 1], 1e-4)
    assert obc.predict(trial.classifiers["own"], trial.X).shape == (40,)


@pytest.mark.exhaustive
def test_gaps_sources_and_data_sets_are_replayed(key):
    diagonal = obc.gaussian_model(nu=0, m=np.zeros((2, 3)), kappa=-1, S=0, covariance="diagonal")
    rules = {"whole": obc.rules.complete_rows(obc.rules.lda()), "obc": obc.rules.optimal(diagonal)}
    trial = obc.replay(key, obc.Study(truth=obc.with_gaps(PRIOR, 0.8), rules=rules, sizes=[6]), 0)
    assert np.isnan(trial.X).sum() == (~trial.sample.observed).sum() > 0
    assert "rule is undefined" in trial.failures["whole"] and "improper" in trial.failures["obc"]
    truth = obc.two_domains(PRIOR, PRIOR, source_size=2)
    trial = obc.replay(key, obc.Study(truth=truth, rules={"all": obc.rules.pooled(obc.rules.qda())}, sizes=[2]), 0)
    assert "sum to [2.0, 2.0]" in trial.failures["all"]
    data = obc.Dataset(*obc.draw_sample(key, obc.effective(PRIOR), 40))
    trial = obc.replay(key, obc.Study(truth=data, rules={"lda": obc.rules.lda()}, sizes=[10]), 5)
    assert trial.population is None and np.isin(trial.X, data.X).all()


@pytest.mark.parametrize(
    ("study", "trial", "n", "message"),
    [
        (STUDY, 0, None, r"one of the study's sizes, \[11, 40\]"),
        (STUDY, 0, 12, "not 12"),
        (STUDY, 0, (5, 6), "must be the total"),
        (STUDY, -1, 11, "no trial failed"),
        (STUDY, np.nan, 11, "whole number"),
        (lambda rho: STUDY, 0, 11, "Call it with the grid point"),
    ],
)
def test_bad_input(study, trial, n, message):
    with pytest.raises(ValueError, match=message):
        obc.replay(jax.random.key(0), study, trial, n=n)

"""The standard errors of spreads, RMS values and paired differences; and estimators that run on some rules only."""

import dataclasses

import jax
import numpy as np
import pytest
import xarray
from scipy import stats

import jaxobc as obc
from jaxobc.compiler import layout, shortcuts

PRIOR = obc.discrete_model(beta=[[3, 1, 1], [1, 1, 3]])
RULES = {"obc": obc.rules.optimal(PRIOR), "votes": obc.rules.histogram()}
ESTIMATORS = {"bee": obc.estimators.bayesian(PRIOR), "resub": obc.estimators.resubstitution()}


def study(estimators="bee resub", rules="obc votes", **options):
    return obc.Study(
        truth=PRIOR,
        rules={name: RULES[name] for name in rules.split()},
        estimators={name: ESTIMATORS[name] for name in estimators.split()},
        sizes=[6],
        **options,
    )


def assert_close(ours, theirs):
    xarray.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6, equal_nan=True)


def noisy(key, rule, classifier, X, y, weights, loss):
    """Resubstitution, with a noise that differs between trials."""
    exact = obc.estimators.resubstitution()(None, rule, classifier, X, y, weights, loss).value
    return obc.Estimate(exact + exact / 2 * jax.random.normal(key), exact / 2)


@pytest.mark.parametrize("stages", [True, pytest.param(False, marks=pytest.mark.exhaustive)])
def test_the_standard_errors_are_those_of_the_kept_trials(key, stages, monkeypatch):
    monkeypatch.setattr(layout, "trials_in_block", lambda *_: 64)
    metrics = {"tiny": lambda key, trial: 1e-15 * trial.error.value**2}
    own = dataclasses.replace(study(), estimators={"bee": ESTIMATORS["bee"], "noisy": noisy}, metrics=metrics)
    with shortcuts.turned_off(*([] if stages else ["stages"])):
        results = obc.merge(obc.sweep(key, own, 1000, start=start, keep_trials=True) for start in (0, 1000))
    kept = results.astype(float)

    def check(name, expected, rtol=1e-4):
        np.testing.assert_allclose(results[name], expected.transpose(*results[name].dims), rtol)

    def sem(values):
        return values.reduce(stats.sem, "trial")

    squares = (kept["estimate"] - kept["error"]) ** 2 - kept["estimate_noise"] ** 2
    check("estimate_rms_stderr", sem(squares) / 2 / results["estimate_rms"], 1e-3)
    differences = squares - squares.rename(estimator="versus_estimator")
    check("estimate_mse_difference", differences.mean("trial"))
    check("estimate_mse_difference_stderr", sem(differences))
    differences = kept["metric_value"] - kept["metric_value"].rename(rule="versus")
    check("metric_difference", differences.mean("trial"))
    check("metric_difference_stderr", sem(differences))
    for name, values in (("error", kept["error"]), ("metric", kept["metric_value"])):
        check(f"{name}_sd_stderr", sem((values - values.mean("trial")) ** 2) / 2 / values.std("trial"), 3e-3)


@pytest.mark.exhaustive
def test_two_standard_errors_cover_the_value_over_many_keys(key):
    """With 16 points a class, the integration noise is about as large as the spread of the errors."""
    prior = obc.gaussian_model(nu=4, m=[[0, 0], [1, 1], [2, 0]], kappa=8, S=5)
    estimators = {"bee": obc.estimators.bayesian(prior), "resub": obc.estimators.resubstitution()}

    def sampled(samples):
        rules = {"obc": obc.rules.optimal(prior)}
        return obc.Study(truth=prior, rules=rules, estimators=estimators, sizes=[15], samples=samples)

    wanted = obc.sweep(key, sampled(1024), 100_000)
    runs = xarray.concat([obc.sweep(jax.random.key(seed), sampled(16), 400) for seed in range(1, 401)], "seed")
    for name in ("error_sd", "estimate_rms", "estimate_mse_difference"):
        stderrs = runs[f"{name}_stderr"]
        coverage = (abs(runs[name] - wanted[name]) < 1.96 * stderrs).mean("seed").values[stderrs.all("seed")]
        assert len(coverage) and (abs(coverage - 0.95) < 3 * (0.95 * 0.05 / 400) ** 0.5).all(), name


def test_a_tolerance_waits_for_an_rms(key):
    results = obc.sweep(key, study(), 10**6, tolerance={"estimate_rms": {"bee": 1.2e-3}})
    trials = results.attrs["trials"]
    stderrs = results["estimate_rms_stderr"].max(["rule", "n"])
    assert stderrs.sel(estimator="bee") <= 1.2e-3 < stderrs.sel(estimator="resub")
    assert obc.sweep(key, study(), trials * 3 // 4)["estimate_rms_stderr"].sel(estimator="bee").max() > 1.2e-3
    with pytest.warns(obc.ToleranceWarning, match="not every estimate_rms_stderr is within 0.0012"):
        obc.sweep(key, study(), trials, tolerance={"error": 0.1, "estimate_rms": 1.2e-3})
    for message, tolerance in {
        "A key of tolerance must be one of": {"rms": 0.1},
        "needs a study with metrics": {"metric": 0.1},
        "must be one of None, 'bee', 'resub'": {"estimate_rms": {"cv": 0.1}},
        "is empty": {},
        "positive": {"estimate_rms": 0},
    }.items():
        with pytest.raises(ValueError, match=message):
            obc.sweep(key, study(), 100, tolerance=tolerance)


def test_estimators_that_never_ran_together_are_paired_by_their_kept_trials(key, tmp_path):
    parts = [obc.sweep(key, study(name), 300, keep_trials=True) for name in ESTIMATORS]
    whole = obc.sweep(key, study(), 300, keep_trials=True)
    assert_close(obc.merge(parts), whole)
    unkept = obc.merge(part.drop_dims("trial") for part in parts)
    assert_close(unkept["estimate_mse_difference"], whole["estimate_mse_difference"])
    assert unkept["estimate_mse_difference_stderr"].isnull().sum() == 2 * 2
    obc.save(tmp_path / "all.nc", unkept)
    with pytest.raises(ValueError, match="which the file does not hold"):
        obc.sweep(key, study(), 999, out=tmp_path / "all.nc", tolerance={"estimate_mse_difference": 1e-3})


def test_an_estimator_runs_only_on_its_rules(key, tmp_path):
    some, out = study(estimate_on={"bee": ["obc"]}), tmp_path / "some.nc"
    results, whole = obc.sweep(key, some, 300, out=out, keep_trials=9), obc.sweep(key, study(), 300, keep_trials=9)
    ran = (whole["rule"] == "obc") | (whole["estimator"] == "resub")
    for name in ("estimate_mean", "estimate_rms", "estimate_rms_stderr", "estimate"):
        assert_close(results[name], whole[name].where(ran))
    assert not results["estimate_failed"].any() and (results["estimate_first_failed"] == -1).all()
    np.testing.assert_allclose(obc.simulate(key, some, 9).estimate, results["estimate"], 1e-5, equal_nan=True)
    assert obc.to_table(results, "estimate_rms").loc[("votes", 6), "bee"] == ""
    with pytest.raises(ValueError, match="differs, in estimate_on"):
        obc.sweep(key, study(), 400, out=out, keep_trials=9)

    rest = obc.sweep(key, study("bee", "votes"), 300, keep_trials=9)
    filled = obc.merge(out, rest)
    names = ["estimate_rms", "estimate_rms_stderr", "estimate", "estimate_failed", "estimate_mse_difference"]
    assert_close(filled[names], whole[names])
    parts = [obc.sweep(key, each, 300) for each in (study(rules="obc"), study(rules="votes", estimate_on={"bee": []}))]
    obc.save(out, obc.merge(parts))
    assert_close(obc.sweep(key, some, 400, out=out)["estimate_rms"], obc.sweep(key, some, 400)["estimate_rms"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimate_on": {"cv": ["obc"]}}, "names 'cv', which is not among the estimators"),
        ({"estimate_on": {"bee": "lda"}}, "names 'lda', which is not among the rules"),
        ({"estimate_on": ["bee"]}, "must be a dict"),
        ({"estimate_on": ("bee", ["obc"])}, "must be a dict"),
        ({"sizes": (5, 5)}, r"write sizes=\[\(5, 5\)\]"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(study(), **options)

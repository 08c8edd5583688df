"""Sweeps of the parts of a study, merged and held to the one sweep of it all."""

import functools
import json
import shutil
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray

import jaxobc as obc
from tests.storage.test_released import assert_alike

STRENGTHS = [0.5, 1, 2]
RELEASED = Path(__file__).parent.parent / "stored" / "0.1.0" / "sweep.nc"


def always(label):
    return lambda key, X, y, weights, loss: obc.function_classifier(lambda x: x * label, classes=2, bins=2)


def study(names, strength=1, loss=None, truth=None, label=1):
    prior = obc.discrete_model(beta=strength * np.array([[2.0, 1], [1, 2]]))
    rules = {"obc": obc.rules.optimal(prior), "histogram": obc.rules.histogram(), "own": always(label)}
    rules |= {"fails": obc.rules.histogram(c=[0.5, 0.5])}
    estimators = {"resub": obc.estimators.resubstitution()}
    chosen = {name: rules[name] for name in names.split()}
    return obc.Study(truth=truth or prior, rules=chosen, estimators=estimators, sizes=[4], sampling="random", loss=loss)


@pytest.fixture
def run(key):
    def run(names, strengths=None, trials=500, fields=(), **options):
        if strengths is None:
            return obc.sweep(key, study(names, **dict(fields)), trials, **options)
        grid = {"strength": strengths}
        return obc.sweep(key, lambda strength: study(names, strength, **dict(fields)), trials, grid=grid, **options)

    return run


def assert_close(ours, theirs, **options):
    xarray.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6, **options)


@pytest.mark.slow
def test_one_more_rule_and_point_give_the_whole_sweep_which_then_extends(run, tmp_path):
    names, out = "obc histogram own", tmp_path / "all.nc"
    run("obc histogram", [0.5, 2], out=tmp_path / "first.nc")
    halves = [run("obc own", [0.5, 2], 250, start=start) for start in (0, 250)]
    merged, whole = obc.merge(tmp_path / "first.nc", *halves, run(names, [1])), run(names, STRENGTHS)
    unpaired = merged["error_difference_stderr"].isnull()
    assert unpaired.sum() == 4 and unpaired.sel(strength=[0.5, 2], rule="own", versus="histogram").all()
    whole["error_difference_stderr"] = whole["error_difference_stderr"].where(~unpaired)
    assert_close(merged.drop_vars("moments"), whole.drop_vars("moments"), equal_nan=True)
    obc.save(out, merged)
    with pytest.raises(ValueError, match="the study differs"):
        run(names, STRENGTHS, 600, {"label": 0}, out=out)
    assert_close(run(names, STRENGTHS, 600, out=out)["error_sd"], run(names, STRENGTHS, 600)["error_sd"])


@pytest.mark.filterwarnings("ignore:Trials failed")
def test_kept_trials_pair_rules_that_never_ran_together(run):
    parts = [run(name, STRENGTHS, keep_trials=True) for name in ("obc", "fails")]
    whole = run("obc fails", STRENGTHS, keep_trials=True)
    assert (whole["failed"].sel(rule="fails") > 0).all()
    assert_close(obc.merge(parts), whole, equal_nan=True)
    unkept = obc.merge([part.drop_dims("trial") for part in parts])
    assert unkept["error_difference"].sel(rule="obc", versus="fails").isnull().all()
    with pytest.raises(ValueError, match="must keep the same trials"):
        obc.merge(parts[0], parts[1].drop_dims("trial"))


def test_a_grid_grows_along_each_axis_and_text_keeps_its_order(key):
    def run(strengths, notes):
        grid = {"strength": strengths, "note": notes}
        return obc.sweep(key, lambda strength, note: study("obc", strength * len(note)), 100, grid=grid, keep_trials=9)

    parts = run([2], ["zz", "a"]), run([1], ["zz", "a"]), run([1, 2], ["mmm"])
    assert_close(obc.merge(parts), run([1, 2], ["zz", "a", "mmm"]))
    with pytest.raises(ValueError, match="do not hold them all"):
        obc.merge(parts[0], parts[2])


def test_sweeps_that_differ_in_anything_else_are_refused(run):
    first, loss = run("obc own", [0.5, 2]), {"loss": [[0, 2], [1, 0]]}
    for message, other in {
        "must hold the same trials": run("obc own", [1], 400),
        "differs, in loss, which one's grid does not change": run("obc own", [1], fields=loss),
        "differs, in loss": run("obc", [0.5, 2], fields=loss),
        "differs, in rules.own": run("own", [0.5, 2], fields={"label": 0}),
        "No part has the rule 'own' at the grid point {'strength': 1.0}": run("obc", [1]),
        "the grid differs": run("obc"),
    }.items():
        with pytest.raises(ValueError, match=message):
            obc.merge(first, other)


def test_a_truth_of_ones_own_is_known_by_what_it_computes(run):
    def truth(p):
        return {"truth": lambda key: obc.discrete_population(p=jnp.array([[p, 1 - p], [0.5, 0.5]]))}

    first = run("obc", fields=truth(0.25))
    assert obc.merge(first, run("histogram", fields=truth(0.25)))["rule"].values.tolist() == ["obc", "histogram"]
    with pytest.raises(ValueError, match="differs, in truth"):
        obc.merge(first, run("histogram", fields=truth(0.75)))


def shifted(shift):
    return lambda key, rule, classifier, X, y, weights, loss: y.astype(weights.dtype).mean() + shift


def locked(lock):
    return lambda key, *_: jnp.float32(lock.locked())


def piece(names, sizes, trials=50, strengths=None, replaced=(), sampling="random", **options):
    """A sweep of the named rules, estimators and metrics."""

    def make(strength=1):
        prior = obc.discrete_model(beta=strength * np.array([[2.0, 1], [1, 2]]))
        kinds = {
            "rules": {"obc": obc.rules.optimal(prior), "histogram": obc.rules.histogram(), "own": always(1)},
            "estimators": {
                "resub": obc.estimators.resubstitution(),
                "bee": obc.estimators.bayesian(prior),
                "share": shifted(0),
            },
            "metrics": {
                "bayes": obc.metrics.bayes_error(),
                "named": lambda key, trial: trial.estimates["resub"].value,
                "sum": lambda key, trial: sum(each.value for each in trial.estimates.values()),
            },
        }
        chosen = {
            kind: {name: dict(replaced).get(name, each) for name, each in known.items() if name in names.split()}
            for kind, known in kinds.items()
        }
        return obc.Study(truth=prior, sizes=sizes, sampling=sampling, **chosen)

    grid = strengths and {"strength": strengths}
    return obc.sweep(jax.random.key(0), make if grid else make(), trials, grid=grid, **options)


@functools.cache
def kept(names, *sizes):
    return piece(names, sizes, keep_trials=True)


def test_parts_of_any_sizes_estimators_and_metrics_give_the_whole_sweep_which_then_extends(tmp_path):
    names, out = "obc histogram resub bee bayes", tmp_path / "all.nc"
    early = obc.merge(kept("obc resub", 5), kept("obc bee bayes", 5))
    obc.save(out, obc.merge(kept("obc", 5), early, kept("histogram resub bee bayes", 5), kept(names, 3, 70)))
    whole = kept(names, 3, 5, 70)
    assert_close(obc.load(out), whole)
    assert json.loads(obc.load(out).attrs["study"]) == json.loads(whole.attrs["study"])
    longer = piece(names, [3, 5, 70], 100, keep_trials=True)
    assert_close(obc.merge(out, piece(names, [3, 5, 70], start=50, keep_trials=True)), longer)
    with pytest.raises(ValueError, match=r"differs, in estimators\.bee"):
        piece(names, [3, 5, 70], 100, replaced={"bee": obc.estimators.resubstitution()}, out=out)
    assert_close(piece(names, [3, 5, 70], 100, keep_trials=True, out=out), longer)


def test_a_missing_cell_is_named():
    with pytest.raises(ValueError, match="No part has the estimator 'resub' for the rule 'obc' at n = 5"):
        obc.merge(kept("obc", 5), kept("obc histogram resub bee bayes", 3, 70))


@pytest.mark.slow
def test_one_label_for_two_things_is_refused():
    other = piece("obc resub", [3], replaced={"resub": obc.estimators.leave_one_out()}, keep_trials=True)
    with pytest.raises(ValueError, match=r"differs, in estimators\.resub"):
        obc.merge(kept("obc resub", 5), other)
    even, uneven = piece("obc", [(2, 2)], sampling="stratified"), piece("obc", [(1, 3), 6], sampling="stratified")
    with pytest.raises(ValueError, match=r"differs, in sizes\.4"):
        obc.merge(even, uneven)
    with pytest.raises(ValueError, match="differs, in sampling"):
        obc.merge(even, kept("obc", 5).drop_dims("trial"))


@pytest.mark.slow
def test_sizes_keep_their_order_unless_they_ascend_in_every_part():
    assert_close(obc.merge(kept("obc", 7, 3), kept("obc", 5)), kept("obc", 7, 3, 5))


@pytest.mark.slow
def test_code_of_ones_own_joins_by_its_contents_at_every_grid_point(tmp_path):
    run = functools.partial(piece, strengths=[1, 2])
    names, out = "obc own resub share named", tmp_path / "all.nc"
    first = run(names, [3])
    obc.save(out, obc.merge(first, run("obc own resub named", [5]), run("obc own share", [5])))
    unpaired = ["estimate_mse_difference_stderr", "estimate_mse_difference_moments"]  # two estimators, at n = 5
    assert obc.load(out)[unpaired[0]].isnull().any(["strength", "rule"]).sum() == 2
    assert_close(obc.load(out).drop_vars(unpaired), run(names, [3, 5]).drop_vars(unpaired))
    other = {"share": shifted(1)}
    with pytest.raises(ValueError, match=r"differs, in estimators\.share\. .* bytecode"):
        obc.merge(first, run(names, [5], replaced=other))
    with pytest.raises(ValueError, match=r"differs, in estimators\.share"):
        run(names, [3, 5], 100, replaced=other, out=out)
    assert_close(*(run(names, [3, 5], 100, out=each).drop_vars(unpaired) for each in (out, None)))


@pytest.mark.slow
def test_an_estimator_of_ones_own_is_checked_where_parts_share_no_rule():
    first = piece("obc share", [3])
    assert obc.merge(first, piece("histogram share", [3])).sizes["rule"] == 2
    with pytest.raises(ValueError, match=r"differs, in estimators\.share"):
        obc.merge(first, piece("histogram share", [3], replaced={"share": shifted(1)}))


@pytest.mark.slow
def test_code_that_cannot_be_seen_into_joins_only_by_its_program():
    run = functools.partial(piece, replaced={"share": locked(threading.Lock())})
    first = run("obc share", [3])
    assert obc.merge(first, run("obc histogram share", [3])).sizes["rule"] == 2
    with pytest.raises(ValueError, match=r"estimators\.share holds an object of type lock"):
        obc.merge(first, run("obc share", [5]))


@pytest.mark.slow
def test_a_metric_that_reads_all_the_estimates_needs_them_all():
    with pytest.raises(ValueError, match="Your metric 'sum' may depend on which estimators"):
        obc.merge(kept("obc resub sum", 5), kept("obc bee", 5))
    assert_close(obc.merge(kept("obc resub", 5), kept("obc resub bee sum", 5)), kept("obc resub bee sum", 5))


def as_released(results):
    """Releases before this attribute list only a study's parts."""
    return results.drop_attrs(deep=False).assign_attrs({k: v for k, v in results.attrs.items() if k != "study_members"})


@pytest.mark.slow
def test_an_earlier_releases_grid_takes_more_sizes_unless_it_has_code_of_ones_own(tmp_path):
    run = functools.partial(piece, strengths=[1, 2])
    old, out = as_released(run("obc bee", [3])), tmp_path / "all.nc"
    obc.save(out, obc.merge(old, run("obc bee", [5])))
    assert_close(run("obc bee", [3, 5], 100, out=out), run("obc bee", [3, 5], 100))
    constant = obc.estimators.bayesian(obc.discrete_model(beta=np.array([[2.0, 1], [1, 2]])))
    with pytest.raises(ValueError, match="differs, in estimators"):
        obc.merge(old, run("obc bee", [5], replaced={"bee": constant}))
    obc.save(out, as_released(piece("own", [3])))
    assert obc.merge(out, piece("obc", [3])).sizes["rule"] == 2
    with pytest.raises(ValueError, match="an earlier release recorded your own code"):
        obc.merge(out, piece("own", [5]))
    assert_close(obc.merge(piece("own", [3], out=out), piece("own", [5])), piece("own", [3, 5]))


def gaussian(estimators, sizes, trials=2000, **options):
    """A part of the released sweep's study."""
    prior = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], kappa=6, S=3)
    rules = {"obc": obc.rules.optimal(prior), "lda": obc.rules.lda()}
    known = {"bee": obc.estimators.bayesian(prior), "resub": obc.estimators.resubstitution()}
    study = obc.Study(truth=prior, rules=rules, estimators={name: known[name] for name in estimators}, sizes=sizes)
    return obc.sweep(jax.random.key(0), study, trials, **options)


@pytest.mark.slow
def test_the_released_sweep_takes_one_more_size_and_then_extends(tmp_path):
    run, out = functools.partial(gaussian, ["bee"], keep_trials=20), shutil.copy(RELEASED, tmp_path)
    obc.save(out, obc.merge(out, run([15])))
    assert_alike(run([10, 15, 20], 2100, out=out), run([10, 15, 20], 2100))


@pytest.mark.slow
def test_an_estimate_of_points_is_never_paired_with_an_error_of_statistics():
    statistics, points = obc.load(RELEASED), gaussian(["resub"], [10, 20], keep_trials=20)
    with pytest.raises(ValueError, match=r"estimator 'resub' .* beside the errors of other samples"):
        obc.merge(statistics, points)
    merged = obc.merge(statistics.drop_dims("trial"), points.drop_dims("trial"))
    assert merged.attrs["draw"] == "statistics; points"
    names = ["estimate_bias", "estimate_rms"]
    for part in (statistics, points):
        assert_close(merged[names].sel(estimator=part["estimator"]), part[names])
    assert_close(merged["error_difference"], statistics["error_difference"])


@pytest.mark.slow
def test_a_sequential_study_is_not_part_of_a_plain_one(key):
    prior = obc.discrete_model(beta=[[2, 1], [1, 2]])
    sequential = obc.SequentialStudy(truth=prior, prior=prior, policies={"obc": obc.policies.random()}, steps=5)
    with pytest.raises(ValueError, match="differs, in its type"):
        obc.merge(obc.sweep(key, sequential, 50, keep_trials=True), kept("obc", 5))

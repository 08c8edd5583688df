"""Sweeps of different rules and grid points, merged and held to the one sweep of them all."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray

import jaxobc as obc

STRENGTHS = [0.5, 1, 2]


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

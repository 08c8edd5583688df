"""A sweep in stages: what an edit compiles, and that the trials are those of one plain program."""

import sys
import threading
import time

import jax
import numpy as np
import pytest
import xarray

import jaxobc as obc
from jaxobc.base import progress
from jaxobc.compiler import executables, layout
from jaxobc.studies.sweeps import driver, runner
from jaxobc.studies.sweeps.fused import FusedPoint
from jaxobc.studies.sweeps.points import point_of


def prior(nu=2.0):
    return obc.gaussian_model(nu=nu, m=[[0], [1]], covariance="known", Sigma=1)


def study(sizes=(6, 20), rules=None, estimators=None, metrics=None):
    truth = prior()
    return obc.Study(
        truth=truth,
        rules={"obc": obc.rules.optimal(truth)} | (rules or {}),
        estimators={"bee": obc.estimators.bayesian(truth), "cv": obc.estimators.cross_validation(2)}
        | (estimators or {}),
        metrics=metrics,
        sizes=sizes,
        samples=32,
    )


@pytest.fixture
def compiled_by(key, monkeypatch, compilations):
    """The titles of the programs that an edit of the study compiles."""
    obc.sweep(key, study(), 70)
    titles = []
    prepare = executables.Executable.prepare
    monkeypatch.setattr(executables.Executable, "prepare", lambda self: titles.append(self.title) or prepare(self))

    def compiled_by(**edits):
        edited = study(**edits)
        compilations.clear()
        obc.sweep(key, edited, 90)
        assert len(compilations) == len(titles)
        return titles

    return compiled_by


@pytest.mark.parametrize(
    "edit",
    [
        lambda: {"sizes": [4, 7, (3, 9), 15]},
        lambda: {"sizes": [20]},
        lambda: {"rules": {"another": obc.rules.optimal(prior(9.0))}},
        lambda: {"estimators": {"another": obc.estimators.bayesian(prior(9.0))}},
    ],
    ids=["more and smaller sizes", "one size", "a rule", "an estimator"],
)
def test_other_sizes_and_parts_of_a_known_kind_compile_nothing(compiled_by, edit):
    assert compiled_by(**edit()) == []


def test_a_new_kind_of_part_compiles_alone(compiled_by):
    (title,) = compiled_by(estimators={"resubstitution": obc.estimators.resubstitution()})
    assert "Resubstitution" in title


def closure(key, X, y, weights, loss):
    middle = (X[:, 0] @ weights) / weights.sum()
    return obc.function_classifier(lambda x: x[0] - middle)


def rows(key, trial):
    return len(trial.y)


@pytest.mark.slow
def test_users_parts_and_costly_ones_get_the_trials_of_one_program(key, monkeypatch):
    """A closure cannot leave its stage, a user's metric sees no padding, and some stages loop over their block."""
    monkeypatch.setattr(layout, "CPU_BLOCK", (2**13, 2**10))
    mixed = study(rules={"own": closure, "knn": obc.rules.knn(1)}, metrics={"rows": rows})
    results = obc.sweep(key, mixed, 70, keep_trials=True)
    trials = obc.simulate(key, mixed, 70)
    for name, values in {"error": trials.error, "estimate": trials.estimate, "metric_value": trials.metric}.items():
        np.testing.assert_allclose(results[name], values, atol=1e-6)
    assert (results["metric_mean"] == results["n"]).all()


def is_fused(study, trials):
    return isinstance(point_of(study, tuple(jax.devices("cpu")[:1]), trials), FusedPoint)


def test_a_trial_is_one_program_only_if_the_sweep_repays_that():
    rules = {"lda": obc.rules.lda(), "nearest mean": obc.rules.nearest_mean()}
    light = obc.Study(truth=prior(), rules=rules, sizes=[20])
    assert [is_fused(light, 300), is_fused(light, 10**8)] == [False, True]
    heavy = study(estimators={"bootstrap": obc.estimators.bootstrap(1000)})
    assert [is_fused(heavy, layout.PILOT), is_fused(heavy, 10**8)] == [False, True]


def test_rules_of_one_kind_stay_in_stages_for_longer():
    def with_rules(count):
        rules = {f"nu {nu}": obc.rules.optimal(prior(nu)) for nu in range(3, 3 + count)}
        return study(rules=rules, estimators={"bootstrap": obc.estimators.bootstrap(1000)})

    assert [is_fused(with_rules(0), 20_000), is_fused(with_rules(5), 20_000)] == [True, False]


def test_stages_that_copy_their_rows_get_the_trials_of_one_program(key, monkeypatch):
    monkeypatch.setattr(layout, "is_light_work", lambda work, equations: False)
    with_rows = obc.Study(truth=prior(), rules={"knn": obc.rules.knn(1)}, sizes=[12, 20], samples=32)
    point = point_of(with_rows, tuple(jax.devices("cpu")[:1]), 70)
    assert all(each.transposes for each in point.layouts.values())
    results = obc.sweep(key, with_rows, 70, keep_trials=True)
    np.testing.assert_allclose(results["error"], obc.simulate(key, with_rows, 70).error, atol=1e-6)


def test_every_core_is_used_and_the_results_are_the_same_for_any_number(key, monkeypatch):
    run = runner.Runner._run

    def swept(cores, **options):
        meeting = threading.Barrier(len(options.get("devices", range(cores))), timeout=60)
        threads = set()

        def met(*arguments):
            if threading.get_ident() not in threads:
                threads.add(threading.get_ident())
                meeting.wait()
            return run(*arguments)

        monkeypatch.setattr(driver, "usable_cores", lambda: cores)
        monkeypatch.setattr(runner.Runner, "_run", met)
        return obc.sweep(key, study(), 500, keep_trials=100, **options)

    one = swept(1)
    for other in (swept(3), swept(3, devices=jax.devices()[:1])):
        xarray.testing.assert_allclose(other, one, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("wanted", [None, False])
def test_a_long_wait_shows_what_is_compiling(key, wanted, monkeypatch, capsys):
    def slowly(programs, report):
        report("1 of 1: a stage")
        time.sleep(0.3)
        executables.compile_side_by_side(programs, report)

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_PATIENCE", 0.01)
    monkeypatch.setattr(runner, "compile_side_by_side", slowly)
    obc.sweep(key, study(), 1, progress=wanted)
    assert ("Compiling 1 of 1: a stage" in capsys.readouterr().err) == (wanted is None)

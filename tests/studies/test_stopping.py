"""Sweeps to a tolerance."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from jaxobc.compiler import layout
from jaxobc.studies.sweeps import driver
from tests import sweeper
from tests.studies.test_sweeps import assert_same
from tests.sweeper import run

LOOKS = sorted(eighths * 2**power for eighths in range(8, 16) for power in range(5, 20))
TOLERANCE = 2e-3


@pytest.mark.slow
def test_it_stops_at_the_first_look_that_is_precise_enough(key, monkeypatch):
    errors = np.asarray(obc.simulate(key, sweeper.study(), 20_000).error)
    first = next(n for n in LOOKS if stats.sem(errors[..., :n], -1).max() <= TOLERANCE)
    results = run(10**12, tolerance=TOLERANCE)
    assert 1000 < first == results.attrs["trials"] and results["error_stderr"].max() <= TOLERANCE
    assert_same(results, run(first))
    assert run(10**12, tolerance=0.5).attrs["trials"] == 256
    monkeypatch.setattr(layout, "trials_in_block", lambda *_: 8)
    monkeypatch.setattr(driver, "_SECONDS_A_ROUND", 0)
    assert_same(run(10**6, tolerance=np.float32(TOLERANCE), devices=jax.devices()[:1]), results)


def test_it_resumes_to_the_same_stop_and_a_smaller_tolerance_extends(tmp_path, monkeypatch):
    whole, out = run(10**6, tolerance=TOLERANCE), tmp_path / "a.nc"
    cut = run(whole.attrs["trials"] - 1, out=out)
    assert cut["error_stderr"].max() <= TOLERANCE  # precise enough, but not at a look
    assert_same(run(10**6, tolerance=TOLERANCE, out=out), whole)
    assert_same(run(10**6, tolerance=TOLERANCE / 2, out=out), finer := run(10**6, tolerance=TOLERANCE / 2))
    monkeypatch.delattr(driver, "_Sweep")
    assert_same(run(10**6, tolerance=TOLERANCE, out=out), finer)


def test_too_few_trials_warn_and_say_how_many_are_needed():
    with pytest.warns(obc.ToleranceWarning, match="After all 1,000 trials") as caught:
        assert run(1000, tolerance=TOLERANCE / 2).attrs["trials"] == 1000
    foretold = float(str(caught[0].message).split()[-2])
    assert caught[0].filename == sweeper.__file__
    assert foretold == pytest.approx(run(10**6, tolerance=TOLERANCE / 2).attrs["trials"], rel=0.3)
    with pytest.warns(obc.ToleranceWarning, match="too few trials"):
        run(1, tolerance=0.5)


def test_a_rule_that_always_fails_does_not_hold_it_up(key):
    study = obc.Study(
        truth=obc.gaussian_population(mean=[[0], [1]], cov=1), rules={"a": obc.rules.lda()}, sizes=[2, 50]
    )
    with pytest.warns(RuntimeWarning, match="Trials failed: of 256, 256 at rule='a', n=2"):
        results = obc.sweep(key, study, 10**6, tolerance=0.01)
    assert results["failed"].values.tolist() == [[256, 0]]


@pytest.mark.parametrize("tolerance", [0, -1, np.nan, np.inf, "small", [0.1, 0.2], True])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(ValueError, match="tolerance"):
        run(10, tolerance=tolerance)

"""The way that a sweep runs on an accelerator, checked on any device."""

import re

import jax
import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxobc as obc
from jaxobc.compiler import layout, shortcuts, target
from jaxobc.studies.sweeps import runner
from tests import programs


def table_study(strength=1, bins=2):
    prior = obc.discrete_model(beta=strength * (1 + np.eye(2, bins)))
    return obc.Study(truth=prior, rules={"obc": obc.rules.optimal(prior)}, sizes=[4])


@pytest.fixture(params=["in stages", "fused"])
def engine(request):
    with shortcuts.turned_off(*["stages"] * (request.param == "fused")):
        yield


@pytest.fixture
def work(monkeypatch):
    """The trials that the devices run in each call, padding included."""
    sizes, launch = [], runner.Runner.launch

    def counted(self, *arguments):
        for call in launch(self, *arguments):
            sizes.append(self.engine.stride * self.engine.shape.points)
            yield call

    monkeypatch.setattr(runner.Runner, "launch", counted)
    return sizes


@pytest.mark.parametrize("keep", [0, 40])
def test_calls_of_a_fixed_length_give_the_same_results(key, monkeypatch, engine, keep):
    usual = obc.sweep(key, table_study(), 1001, start=7, keep_trials=keep)
    monkeypatch.setattr(layout, "trials_in_block", lambda *_: 16)
    with target.planned_for("gpu"):
        planned = obc.sweep(key, table_study(), 1001, start=7, keep_trials=keep)
    xarray.testing.assert_allclose(planned, usual, rtol=1e-5)


def test_stages_hand_over_empty_arrays_on_several_devices(key):
    """Part of the noise behind a few random labels is empty."""
    model = obc.gaussian_model(nu=2, m=[[0], [1]], covariance="known", Sigma=1)
    study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, sizes=[4], sampling="random", samples=16)
    usual = obc.sweep(key, study, 50)
    with target.planned_for("gpu"):
        planned = obc.sweep(key, study, 50)
    xarray.testing.assert_allclose(planned, usual, rtol=1e-5)


def test_the_points_of_a_grid_share_calls_and_keep_their_places(key, monkeypatch, engine, work):
    """Two programs alternate along the grid, and neither has a whole number of calls."""
    options = {"grid": {"strength": [1, 2, 3, 4, 5], "bins": [2, 3]}, "keep_trials": True}
    usual = obc.sweep(key, table_study, 100, **options)
    monkeypatch.setattr(layout, "trials_in_block", lambda *_: 256)
    work.clear()
    with target.planned_for("gpu"):
        planned = obc.sweep(key, table_study, 100, devices=jax.devices()[:1], **options)
    xarray.testing.assert_allclose(planned, usual, rtol=1e-5, atol=1e-7)
    assert work == [2 * 128] * 6


@pytest.mark.parametrize("options", [{}, {"keep_trials": 10}, {"tolerance": 0.002}])
def test_the_work_done_follows_the_work_asked_for(key, work, options):
    with target.planned_for("gpu"):
        results = obc.sweep(key, table_study(), 10_000, devices=jax.devices()[:1], **options)
    assert results.attrs["trials"] <= sum(work) <= 2 * results.attrs["trials"]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.integers(0, 18), st.integers(1, 10**4) | st.integers(1, 10**9), st.integers(1, 3000), st.booleans())
def test_padding_at_most_doubles_the_work_beyond_a_small_block(power, trials, count, keeps):
    with target.planned_for("gpu"):
        block, steps, at_once = layout.call_shape(2**power, trials, count, keeps)
    done = -(-trials // (block * steps)) * block * steps * -(-count // at_once) * at_once
    assert block * at_once <= 2**power and done <= 2 * count * (trials + layout.SMALL_BLOCK)


def test_a_thousand_points_of_a_thousand_trials_fill_a_card():
    with target.planned_for("gpu"):
        assert layout.call_shape(2**18, 1000, 1000, False) == (1024, 1, 250)


@pytest.mark.parametrize(("side", "trials"), [(2, 10**9), (12, 1000)])
def test_a_sweep_lowers_for_cuda_with_no_solver_and_loops_of_known_length(side, trials):
    prior = obc.gaussian_model(nu=2, m=[[0] * side, [1] * side], dof=5, mean_covariance=1, shared=True)
    study = obc.Study(truth=prior, sizes=[40], rules={"obc": obc.rules.optimal(prior), "qda": obc.rules.qda()})
    # Lines have one such loop, over the few trials that are counted.
    with target.planned_for("gpu"), shortcuts.turned_off(*["lines"] * (side > 2)):
        traces = programs.traces(study, trials)
        text = "".join(each.lower(lowering_platforms=("cuda",)).as_text() for each in traces)
    assert not any("while[" in str(each.jaxpr) for each in traces)
    assert not re.search(r"custom_call @\w*(callback|lapack|solver)|stablehlo\.(cholesky|triangular_solve)", text)
    assert all("[HIGHEST, HIGHEST]" in dot for dot in re.findall(r"stablehlo\.dot_general.*", text))

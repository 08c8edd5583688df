"""The way that a sweep runs on an accelerator, checked on any device."""

import re

import jax
import pytest
import xarray

import jaxobc as obc
from jaxobc.studies.sweeps import runner


@pytest.mark.parametrize("keep", [0, 40])
def test_calls_of_a_fixed_length_give_the_same_results(key, monkeypatch, keep):
    prior = obc.discrete_model(beta=[[2, 1], [1, 2]])
    study = obc.Study(truth=prior, rules={"obc": obc.rules.optimal(prior)}, sizes=[4])
    usual = obc.sweep(key, study, 1001, start=7, keep_trials=keep)
    monkeypatch.setattr(runner, "block_size", lambda *_: 16)
    monkeypatch.setattr(runner, "fixed_steps", lambda _: 8)
    xarray.testing.assert_allclose(obc.sweep(key, study, 1001, start=7, keep_trials=keep), usual, rtol=1e-5)


@pytest.mark.parametrize("side", [5, 12])
def test_a_sweep_lowers_for_cuda_with_loops_of_known_length(key, monkeypatch, side):
    monkeypatch.setattr(runner, "fixed_steps", lambda _: 8)
    monkeypatch.setattr(runner, "prefers_batch_last", lambda *_: False)
    prior = obc.gaussian_model(nu=2, m=[[0] * side, [1] * side], dof=5, mean_covariance=1, shared=True)
    parts = {"rules": {"obc": obc.rules.optimal(prior)}, "estimators": {"bee": obc.estimators.bayesian(prior)}}
    sweep = runner.Runner(key, obc.Study(truth=prior, sizes=[40], **parts), tuple(jax.devices()[:1]), keeps=False)
    traced = sweep.executable.traced()
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "while[" not in str(traced.jaxpr) and text.count("stablehlo.while") == 1
    assert not re.search(r"custom_call @\w*(callback|lapack)", text)
    assert all("[HIGHEST, HIGHEST]" in dot for dot in re.findall(r"stablehlo\.dot_general.*", text))

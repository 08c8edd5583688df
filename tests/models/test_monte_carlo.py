"""Posteriors held as draws, and what samples may carry beside their rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats

import jaxobc as obc
from jaxobc.models.monte_carlo import monte_carlo_model, warn_of_poor_draws
from jaxobc.numerics.chains import mixing, run_chains

BINS = obc.discrete_model(beta=[[3, 2, 1], [1, 1.5, 2]])


def drawn(key, count=512, **options):
    return monte_carlo_model(jax.vmap(BINS.sample)(jax.random.split(key, count)), 8, **options)


def test_chains_keep_every_so_many_steps_after_their_warm_up(key):
    def step(state, seed, number):
        return state + 1, {"steps": state + 1, "seed": seed}, number[None]

    draws, traces = run_chains(key, lambda seed: jnp.int32(0), step, chains=2, draws=4, thinning=3)
    assert draws["steps"].tolist() == [9, 12, 15, 18] * 2
    assert traces.tolist() == [[[8], [11], [14], [17]]] * 2
    seeds = np.reshape(draws["seed"], (2, 4, -1))
    assert (seeds == seeds[:, :1]).all() and (seeds[0] != seeds[1]).any()


def test_the_mixing_of_autoregressive_and_of_stuck_chains():
    traces = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(8, 4001, 1)), axis=1)
    r_hat, worth = jax.jit(mixing)(np.dstack([np.exp(3 * traces), np.ones_like(traces)]))
    assert r_hat < 1.005 and worth == pytest.approx(32_000 * 0.4 / 1.6, rel=0.15)
    r_hat, worth = jax.jit(mixing)(np.dstack([traces + np.arange(8)[:, None, None], traces]))
    assert r_hat > 1.5 and worth < 30


def test_standard_errors_hold_the_noise_of_the_draws():
    rule = obc.optimal_classifier(BINS)

    def results(model):
        return obc.estimate_error(model, rule), obc.estimate_rms(model, rule), obc.auc(model, rule)

    found = jax.jit(jax.vmap(lambda key: results(drawn(key))))(jax.random.split(jax.random.key(0), 400))
    for each, exact in zip(found, results(BINS), strict=True):
        assert np.sqrt(np.mean(each.stderr**2)) == pytest.approx(
            np.sqrt(np.mean((each.value - exact.value) ** 2)), rel=0.15
        )


def test_poor_draws_warn_and_cannot_plan(key, tmp_path):
    with pytest.warns(obc.MonteCarloWarning, match="R-hat is"):
        warn_of_poor_draws(drawn(key, traces=jnp.arange(512.0).reshape(8, 64, 1)))
    obc.save(tmp_path / "draws.nc", drawn(key))
    model = obc.load(tmp_path / "draws.nc")
    assert model.effective_draws == pytest.approx(512) and model.r_hat is None
    with pytest.warns(obc.MonteCarloWarning, match="worth"):
        obc.update(model, [2], [0], weights=[20])
    for call in (lambda: obc.forecast(model, 2, key=key), lambda: obc.log_evidence(model, [0], [0])):
        with pytest.raises(NotImplementedError, match="exact"):
            call()


def test_a_finite_and_a_transformed_model_read_gaps():
    means, X = np.array([[0, 1], [2, -1]]), np.array([[0.5, np.nan], [np.nan, 3], [1, 2], [np.nan, np.nan]])
    model = obc.finite_model([obc.gaussian_population(mean=[m, m], cov=1) for m in means])
    likelihoods, seen = np.exp(np.nansum(stats.norm.logpdf(X, means[:, None]), (1, 2))), {"observed": ~np.isnan(X)}
    y, bent = [0, 1, 0, 1], obc.transform(model, obc.log_scale())
    np.testing.assert_allclose(obc.update(model, X, y, **seen).weights, likelihoods / likelihoods.sum(), rtol=1e-5)
    assert obc.log_evidence(bent, np.exp(X), y, **seen) == pytest.approx(np.log(likelihoods.mean()) - np.nansum(X))
    objective = obc.objectives.evidence([X, X[:1]], [y, y[:1]], observed=[~np.isnan(X), ~np.isnan(X[:1])])
    assert -2 * objective(model) == pytest.approx(np.log(likelihoods.mean() * stats.norm.pdf(0.5, [0, 2]).mean()))
    assert obc.objectives.leave_one_out(X, y, **seen)(model) == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exposure": [1, 2]}, "has no size factors"),
        ({"exposure": [1, 0]}, r"positive and finite, but exposure\[1\] is 0"),
        ({"exposure": [1, 2, 3]}, "one for each row"),
        ({"observed": [[True], [False]]}, "boolean mask of real features"),
    ],
)
def test_what_a_model_cannot_read_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        obc.update(BINS, [0, 1], [0, 1], **options)

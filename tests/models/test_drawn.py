"""The draws of a user's own sampler. Chains are autoregressive, with a conjugate posterior as their stationary law."""

import dataclasses

import blackjax
import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from jaxobc.inference.chain_errors import _widened
from tests.families import MEANS, FullNormal, Means

BETA = np.array([[12, 6, 2], [3, 5, 14]], float)
EXACT = obc.discrete_model(beta=BETA)
RULE = obc.optimal_classifier(EXACT)


def autoregressive(shape, correlation, seed=0):
    """Standard normal chains along axis 2 of (repeat, chain, draw, ...)."""
    z = np.random.default_rng(seed).normal(size=shape)
    for step in range(1, shape[2]):
        z[:, :, step] = correlation * z[:, :, step - 1] + np.sqrt(1 - correlation**2) * z[:, :, step]
    return z


def tables(repeats, chains, draws, correlation=0.8):
    levels = np.linspace(-6, 6, 1001)
    z = autoregressive((repeats, chains, draws, BETA.size), correlation)
    each = [np.interp(z[..., i], levels, stats.gamma.ppf(stats.norm.cdf(levels), a)) for i, a in enumerate(BETA.flat)]
    gammas = np.stack(each, -1).reshape(repeats, chains, draws, *BETA.shape)
    return (gammas / gammas.sum(-1, keepdims=True)).astype(np.float32)


def populations(p):
    return jax.vmap(jax.vmap(lambda each: obc.discrete_population(p=each)))(p)


def assert_covered(values, stderrs, exact, name):
    """400 repeats give the ratio a standard error of 0.04, and the share one of 0.013."""
    misses = np.asarray(values) - np.asarray(exact)[None]
    assert np.sqrt(np.mean(stderrs**2, 0) / np.mean(misses**2, 0)) == pytest.approx(1, rel=0.15), name
    assert ((abs(misses) <= 2 * stderrs).mean(0) > 0.88).all(), name


@pytest.mark.exhaustive
def test_one_chain_gives_the_noise_of_its_draws():
    def errors(p):
        model = obc.drawn_model(populations(p))
        return obc.estimate_error(model, RULE), model.effective_draws, model.r_hat

    found, worth, r_hat = jax.jit(jax.vmap(errors))(tables(400, 1, 2000))
    assert_covered(found.value, found.stderr, obc.estimate_error(EXACT).value, "the BEE")
    # The least of six estimates, each of about 2000 (1 - 0.8) / (1 + 0.8).
    assert 0.7 * 222 < np.median(worth) < 222 and np.median(r_hat) < 1.02


def every_result(model, **options):
    """By name, each value and its standard error."""
    key = options.get("key")
    rates = obc.diagnostic_rates(model, RULE)
    curve = obc.roc(model, RULE, fpr=[0.05, 0.3])
    estimates = {
        "the OBC's BEE": obc.estimate_error(model),
        "a rule's BEE": obc.estimate_error(model, RULE),
        "class_errors": obc.class_errors(model, RULE),
        "confusion_matrix": obc.confusion_matrix(model, RULE),
        "estimate_mse": obc.estimate_mse(model, RULE),
        "estimate_rms": obc.estimate_rms(model, RULE),
        "auc": obc.auc(model),
        "auc_rms": obc.auc_rms(model, RULE),
        "mocu": obc.mocu(model, key=key),
        "roc": obc.Estimate(curve.tpr, curve.tpr_stderr),
        **{each.name: getattr(rates, each.name) for each in dataclasses.fields(rates)},
    }
    intervals = {
        "error_interval": obc.error_interval(model, RULE, level=0.9, **options),
        "auc_interval": obc.auc_interval(model, RULE, level=0.9, **options),
        "roc_interval": obc.roc_interval(model, RULE, fpr=0.3, level=0.9, **options),
        "diagnostic_intervals": obc.diagnostic_intervals(model, RULE, level=0.9, **options).sensitivity,
    }
    for name, each in intervals.items():
        estimates[name] = obc.Estimate(jnp.stack([each.low, each.high]), jnp.stack([each.low_stderr, each.high_stderr]))
    return estimates


@pytest.mark.long
def test_every_standard_error_covers_the_conjugate_answer(key):
    exact = every_result(EXACT, key=key, draws=2**18)
    found = jax.lax.map(lambda p: every_result(obc.drawn_model(populations(p))), tables(400, 1, 4000))
    for name, each in found.items():
        assert_covered(each.value, each.stderr, exact[name].value, name)


@pytest.mark.long
def test_the_standard_errors_of_a_conditional_models_own_classifier_cover():
    X = np.random.default_rng(1).normal(size=(100, 2))

    def results(z):
        def make(own):
            return obc.conditional_population(jnp.dot, np.float32([1, -1.5]) + 0.6 * own, X)

        model = obc.drawn_model(jax.vmap(jax.vmap(make))(z))
        return {"BEE": obc.estimate_error(model), "RMS": obc.estimate_rms(model), "AUC": obc.auc(model)}

    even = stats.norm.ppf(stats.qmc.Sobol(2, seed=0).random(2**16))
    exact = jax.jit(results)(np.float32(even[None]))
    for name, each in jax.lax.map(results, np.float32(autoregressive((400, 2, 1000, 2), 0.8))).items():
        assert_covered(each.value, each.stderr, exact[name].value, name)


def test_chains_may_be_a_stack_or_lists():
    stack = populations(tables(1, 2, 300, 0)[0])
    model = obc.drawn_model(stack)
    chains = [jax.tree.map(lambda leaf, i=i: leaf[i], stack) for i in range(2)]
    chex.assert_trees_all_equal(obc.drawn_model(chains), model)
    assert (model.chains, model.batches, model.members.p.shape) == (2, 16, (600, 2, 3))
    joined = obc.drawn_model(model.members)
    worth = blackjax.ess(np.reshape(stack.p, (2, 300, 6))).min().item()  # of the values, and not of their ranks
    assert joined.chains == 1 and joined.effective_draws == pytest.approx(worth, rel=0.05)


def test_poor_draws_warn_and_bad_ones_are_refused():
    p = tables(1, 2, 300, 0)[0]
    apart = p.copy()
    apart[1, :, 0] = p[1, :, 1]
    with pytest.warns(obc.MonteCarloWarning, match="R-hat is 1.[5-9]"):
        obc.drawn_model(populations(apart))
    with pytest.warns(obc.MonteCarloWarning, match="worth 1 independent"):
        obc.drawn_model(populations(np.broadcast_to(p[0, 0], p.shape)))
    p[1, 7] = np.inf
    stack = populations(p)

    def part(*index):
        return jax.tree.map(lambda leaf: leaf[index], jax.device_get(stack))

    for given, message in [
        (stack, "Draw 7 of chain 1 holds NaN"),
        (p, "must be a stack of populations.*not a ndarray"),
        (part(0, 0), r"but has \(\)"),
        (part(0, slice(3)), r"at least 4 draws in a chain, but has \(3,\)"),
        (part(None), r"but has \(1, 2, 300\)"),
        ([part(0), part(0, slice(9))], "chains of them of one length"),
        ([], "not an empty list"),
        (dataclasses.replace(part(0), p=p[0, 0]), "or a stack of them"),
    ]:
        with pytest.raises(ValueError, match=message):
            obc.drawn_model(given)


@pytest.mark.exhaustive
def test_a_bad_draw_spoils_its_own_model_alone():
    p = tables(2, 1, 64)
    p[1, 0, 5] = np.nan
    found = jax.jit(jax.vmap(lambda each: obc.estimate_error(obc.drawn_model(populations(each)), RULE)))(p)
    assert np.isnan(found.value).tolist() == np.isnan(found.stderr).tolist() == [False, True]


def test_a_result_that_one_batch_lacks_has_an_infinite_standard_error():
    whole = obc.Estimate(jnp.array([1, 1, np.nan]), jnp.array([0.75, 0.75, np.nan]))
    values = jnp.array([[0, 0, np.nan], [2, np.nan, np.nan]])
    found = _widened(whole, obc.Estimate(values, jnp.zeros_like(values)))
    np.testing.assert_allclose(found.stderr, [1.25, np.inf, np.nan], rtol=1e-6, equal_nan=True)


@pytest.mark.parametrize(
    ("chains", "draws", "batches"),
    [(1, 999, 16), *(pytest.param(*each, marks=pytest.mark.exhaustive) for each in [(10, 100, 10), (250, 4, 16)])],
)
def test_the_standard_error_is_that_of_batch_means(x64, chains, draws, batches):
    p = tables(1, chains, draws, 0)[0].astype(float)
    model = jax.jit(obc.drawn_model)(populations(p / p.sum(-1, keepdims=True)))
    errors = (p[..., 0, 2] + p[..., 1, 0] + p[..., 1, 1]).ravel() / 2
    means = errors[: len(errors) // batches * batches].reshape(batches, -1).mean(1)
    found = obc.estimate_error(model, obc.function_classifier(lambda x: x == 2))
    assert (found.value, found.stderr) == pytest.approx((errors.mean(), stats.sem(means)), rel=1e-5)


class Holder(obc.Model):
    held: obc.Model
    classes = 2
    space = obc.Reals(1)

    def effective(self):
        return obc.effective(self.held)


@pytest.mark.exhaustive
def test_draws_of_models_and_of_users_families_and_models_that_hold_draws(key, tmp_path):
    gaps = jnp.asarray(2 + 0.5 * autoregressive((1, 2, 400), 0)[0], jnp.float32)
    line = obc.linear_classifier([1], -1)

    def drawn(make):
        return obc.drawn_model(jax.vmap(jax.vmap(lambda gap: make(gap * jnp.array([[0.0], [1]]))))(gaps))

    def assert_noise(model, spread):
        errors = (stats.norm.cdf(-1 / spread) + stats.norm.cdf((1 - gaps) / spread)) / 2
        found = obc.estimate_error(model, line, key=key, samples=2**16)
        assert found.value == pytest.approx(errors.mean(), abs=3e-4)
        assert found.stderr == pytest.approx(stats.sem(errors.reshape(16, -1).mean(1)), rel=0.05)

    model = drawn(lambda mean: obc.gaussian_population(mean=mean, cov=1))
    obc.save(tmp_path / "draws.nc", model)
    for same in (obc.load(tmp_path / "draws.nc"), Holder(model), obc.mixture_model([model]), obc.marginal(model, [0])):
        assert_noise(same, 1)
    assert_noise(drawn(lambda mean: FullNormal([0.5, 0.5], mean, jnp.ones(2))), 1)
    assert_noise(drawn(lambda m: obc.gaussian_model(nu=1, m=m, Sigma=1, covariance="known")), 2**0.5)


class Sampled(Means):
    def update(self, sample, key):
        exact = Means(self.c, self.m, self.nu).update(sample, None)
        return obc.drawn_model(jax.vmap(exact.sample)(jax.random.split(key, 512)))


@pytest.mark.exhaustive
def test_a_users_update_may_return_its_draws(key):
    given = np.eye(2), [0, 1]
    line = obc.linear_classifier([1, 1], -1)
    posterior = obc.update(Sampled(**MEANS), *given, key=key)
    found, exact = (obc.estimate_error(each, line, key=key) for each in (posterior, obc.update(Means(**MEANS), *given)))
    assert posterior.r_hat < 1.05 and abs(found.value - exact.value) < 4 * np.hypot(found.stderr, exact.stderr)

"""The conditional MSE and credible intervals, and the identities that tie them to true errors."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from jaxobc.numerics.special.bivariate import location_variance, scale_covariance
from tests import oracle, reference


@pytest.mark.parametrize("case", reference.CASES)
def test_toolbox_mse(x64, case):
    posterior = obc.update(obc.gaussian_model(**case["model"]), reference.X, reference.Y, sampling="random")
    arguments = posterior, obc.linear_classifier(**reference.RULE)
    mse, rms = obc.estimate_mse(*arguments, loss=case["loss"]), obc.estimate_rms(*arguments, loss=case["loss"])
    assert abs(mse.value - case["mse"]) < 1e-8 and mse.stderr == 0 == rms.stderr
    np.testing.assert_allclose(rms.value, case["mse"] ** 0.5, rtol=1e-7)


@pytest.mark.parametrize(("h", "nu", "k"), [(-1, 0.01, 0.1), (-40, 3, 0.5), (0.01, 5, 4), (-4, 20, 60), (-1, 1e5, 1e5)])
def test_the_variance_of_a_mistake_keeps_relative_accuracy(x64, h, nu, k):
    with mpmath.workdps(30):
        k = mpmath.mpf(k)
        tail = mpmath.betainc(k / 2, 0.5, 0, k / (k + h * h), regularized=True) / 2
        owen = mpmath.quad(
            lambda u: (1 + h * h * (1 + u * u) / k) ** (-k / 2) / (1 + u * u),
            [0, mpmath.sqrt(nu / (nu + mpmath.mpf(2)))],
        )
        expected = float(tail * (1 - tail) - owen / mpmath.pi)
    for dtype, tolerance in [(np.float64, 1e-8), (np.float32, 1e-3)]:
        arguments = jnp.array([[h], [nu], [float(k)]], dtype)
        variance = jax.jit(lambda h, nu, k: location_variance(h, nu, k) + scale_covariance(h, k[0])[0])(*arguments)
        np.testing.assert_allclose(variance, expected, rtol=tolerance)


def test_a_constant_rule_varies_only_with_the_class_probabilities():
    model = obc.gaussian_model(nu=1, m=[[0], [1]], kappa=3, S=1, alpha=[2, 3])
    np.testing.assert_allclose(obc.estimate_mse(model, obc.linear_classifier([0], 0)).value, stats.beta.var(2, 3), 1e-6)


@pytest.mark.long
def test_sampled_mse_is_unbiased_and_its_standard_error_covers(key):
    model, weights = obc.gaussian_model(**oracle.random_prior("general", True)), jnp.array([1.0, -1.0])
    exact = obc.estimate_mse(model, obc.linear_classifier(weights, 0)).value
    opaque, repeats = obc.function_classifier(lambda x: (weights * x).sum()), 400
    estimates = jax.lax.map(
        lambda key: obc.estimate_mse(model, opaque, key=key, samples=16), jax.random.split(key, repeats)
    )
    errors = np.asarray(estimates.value - exact)
    assert estimates.value.min() >= 0 and abs(errors.mean()) < 4 * stats.sem(errors) < exact / 50
    assert abs(np.mean(abs(errors) < 1.96 * estimates.stderr) - 0.95) < 4 * np.sqrt(0.95 * 0.05 / repeats)


def test_an_interval_is_not_widened_by_integration_noise(key):
    model = obc.gaussian_model(nu=200, m=[[-1], [1]], covariance="known", Sigma=1, c=[1, 0])
    expected = stats.norm.cdf(-1 + stats.norm.ppf([0.025, 0.975]) / 200**0.5)
    exact = obc.error_interval(model, obc.linear_classifier([1], 0), key=key, draws=20_000)
    assert (
        abs(np.array([exact.low, exact.high]) - expected) < 4 * np.array([exact.low_stderr, exact.high_stderr])
    ).all()
    noisy = obc.error_interval(model, obc.function_classifier(lambda x: x[0]), key=key, draws=20_000, samples=128)
    assert abs((noisy.high - noisy.low) / np.ptp(expected) - 1) < 0.05  # the raw errors spread a third wider


def test_bad_requests(key):
    model = obc.gaussian_model(nu=1, m=[[0], [1]], kappa=3, S=1)
    for message, call in {
        "needs sampling, and so a key": lambda: obc.estimate_mse(model),
        "no exact route": lambda: obc.error_interval(model, key=key, method="exact"),
        "level must be strictly between 0 and 1": lambda: obc.error_interval(model, key=key, level=95),
        "cannot reach so far": lambda: obc.error_interval(model, key=key, level=0.9999),
        "improper in class 0": lambda: obc.estimate_rms(
            obc.noninformative_model("flat", classes=2, features=1), key=key
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def prior_named(name):
    if name == "discrete":
        return obc.discrete_model(beta=[[2, 1, 1, 0.5], [0.5, 1, 1, 2]], alpha=[3, 2])
    if name in ("finite", "transformed"):
        base = obc.gaussian_model(**oracle.random_prior("general", False, 2, 1))
        if name == "transformed":
            return obc.transform(base, obc.johnson("SU", gamma=[[0], [0.5]], delta=2))
        return obc.finite_model(jax.vmap(obc.draw_population, (0, None))(jax.random.split(jax.random.key(1), 6), base))
    return obc.gaussian_model(**oracle.random_prior(*name) | ({"c": None, "alpha": [3, 2]} if name[1] else {}))


@pytest.mark.parametrize("name", [*oracle.STRUCTURES, "discrete", "finite", "transformed"], ids=str)
@pytest.mark.long
def test_identities(key, name):
    prior, trials = prior_named(name), 3000

    def trial(key):
        keys = jax.random.split(key, 4)
        truth = obc.draw_population(keys[0], prior)
        X, y = obc.draw_sample(keys[1], truth, 6)
        posterior = obc.update(prior, X, y, sampling="random")
        best, other = obc.optimal_classifier(posterior), obc.optimal_classifier(prior)
        if name != "discrete":
            other = obc.linear_classifier(jnp.where(y[:, None] == 1, X, -X).sum(0), 0.1)
        errors = [obc.true_error(truth, classifier, key=keys[2], samples=256) for classifier in (best, other)]
        estimates = [
            obc.estimate_error(posterior, classifier, key=keys[3], samples=256) for classifier in (None, other)
        ]
        options = {"key": keys[3], "samples": 256, "draws": 39}
        mse, interval = obc.estimate_mse(posterior, other, **options), obc.error_interval(posterior, other, **options)
        return errors, estimates, mse, interval, jnp.mean(obc.predict(other, X) != y)

    errors, estimates, mse, interval, resubstitution = jax.device_get(
        jax.jit(jax.vmap(trial))(jax.random.split(key, trials))
    )

    def z(values):
        return values.mean() / stats.sem(values)

    for error, estimate in zip(errors, estimates, strict=True):
        assert abs(z(estimate.value - error.value)) < 4
    squares = (estimate.value - error.value) ** 2
    assert abs(z(squares - error.stderr**2 - estimate.stderr**2 - mse.value)) < 4
    slack = 1e-6 if name == "finite" else 0  # an atom at an end is inside, whatever the rounding
    coverage = np.mean((interval.low - slack <= error.value) & (error.value <= interval.high + slack))
    bound = 4 * np.sqrt(0.95 * 0.05 / trials)
    assert coverage > 0.95 - bound and (coverage < 0.95 + bound or name == "finite")
    assert z(errors[1].value - errors[0].value) > 4 and z((resubstitution - error.value) ** 2 - squares) > 4


@pytest.mark.long
def test_sampling_until_the_rms_is_small_in_a_while_loop(key):
    prior = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], kappa=6, S=3, shared=True)
    rule, bound, trials = obc.linear_classifier([1, 1], -1), 0.04, 2000

    def run(key):
        first, second = jax.random.split(key)
        truth = obc.draw_population(first, prior)

        def observe(state):
            model, pairs = state
            return obc.update(model, *obc.draw_sample(jax.random.fold_in(second, pairs), truth, (1, 1))), pairs + 1

        model, pairs = jax.lax.while_loop(lambda s: obc.estimate_rms(s[0], rule).value > bound, observe, (prior, 0))
        deviation = obc.estimate_error(model, rule).value - obc.true_error(truth, rule).value
        return pairs, obc.estimate_rms(model, rule).value, deviation

    pairs, rms, deviation = jax.device_get(jax.jit(jax.vmap(run))(jax.random.split(key, trials)))
    assert rms.max() <= bound and 0 < pairs.min() < pairs.max() / 3
    assert abs(np.mean(deviation**2 - rms**2)) < 4 * stats.sem(deviation**2 - rms**2)

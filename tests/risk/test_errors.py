"""Classifiers and their errors, exact and sampled."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from tests import oracle, reference
from tests.classifiers.test_decisions import LOSS


@pytest.mark.parametrize("case", reference.CASES)
def test_toolbox_errors_and_labels(x64, case):
    posterior = obc.update(obc.gaussian_model(**case["model"]), reference.X, reference.Y, sampling="random")
    estimate = obc.estimate_error(posterior, obc.linear_classifier(**reference.RULE), loss=case["loss"])
    assert abs(estimate.value - case["error"]) < 1e-8 and estimate.stderr == 0
    classifier = obc.optimal_classifier(posterior, loss=case["loss"])
    assert obc.predict(classifier, reference.POINTS).tolist() == case["labels"]


@pytest.mark.parametrize("side", [2, 11])
def test_true_error_of_a_plane(x64, side):
    rng = np.random.default_rng(0)
    mean, a = rng.normal(size=(2, side)), rng.normal(size=side)
    cov = np.array([oracle.random_matrix(rng, side) for _ in range(2)])
    above = stats.norm.cdf((mean @ a + 0.3) / np.sqrt(cov @ a @ a))
    truth = obc.gaussian_population(c=[0.4, 0.6], mean=mean, cov=cov)
    for scale in (1, 1e-200, 1e200):
        error = obc.true_error(truth, obc.linear_classifier(a * scale, 0.3 * scale), method="exact")
        np.testing.assert_allclose(error.value, 0.4 * above[0] + 0.6 * (1 - above[1]), rtol=1e-12)


@pytest.mark.parametrize(("b", "error"), [(-1, 0.6), (0, 0.6), (1, 0.4)])
def test_a_constant_rule(b, error):
    model = obc.gaussian_model(nu=1, m=[[0, 0], [1, 1]], kappa=4, S=1, c=[0.4, 0.6])
    np.testing.assert_allclose(obc.estimate_error(model, obc.linear_classifier([0, 0], b)).value, error)


@pytest.mark.parametrize(
    ("covariance", "shared", "side"),
    [("known", False, 2), ("spherical", True, 2), ("diagonal", False, 2), ("general", False, 2), ("general", True, 11)],
)
def test_sampled_errors_match_brute_force(key, covariance, shared, side):
    arguments, count = oracle.random_prior(covariance, shared, 3, side), 200_000
    losses = [
        LOSS[(oracle.predict_proba(arguments, x) @ LOSS.T).argmin(1), y]
        for y, x in enumerate(oracle.draw_effective(arguments, count, np.random.default_rng(0)))
    ]
    expected, variance = arguments["c"] @ np.mean(losses, 1), arguments["c"] ** 2 @ np.var(losses, 1) / count
    model = obc.gaussian_model(**arguments)
    for classifier in (None, obc.optimal_classifier(model, loss=LOSS)):
        estimate = obc.estimate_error(model, classifier, loss=LOSS, key=key, samples=2**15)
        assert 0 < estimate.stderr < 0.003
        assert abs(estimate.value - expected) < 4 * np.sqrt(variance + estimate.stderr**2)


@pytest.mark.parametrize(("side", "samples"), [(1, 1024), (3, 100), (3, 1024), (200, 256)])
@pytest.mark.parametrize("own", [False, True])
@pytest.mark.long
def test_standard_errors_cover_the_exact_value(key, side, samples, own):
    truth = obc.gaussian_population(c=[0.3, 0.7], mean=[[0] * side, [1.3 / side**0.5] * side], cov=1)
    options = {"samples": samples, "method": "sampled"}

    def sampled(key):
        if own:
            return obc.bayes_error(truth, key=key, **options)
        return obc.true_error(truth, obc.bayes_classifier(truth), key=key, **options)

    repeats = 1000
    estimates = jax.jit(lambda keys: jax.lax.map(sampled, keys))(jax.random.split(key, repeats))
    errors, stderrs = np.asarray(estimates.value - obc.bayes_error(truth).value), np.asarray(estimates.stderr)
    assert abs(errors.mean()) < 4 * errors.std() / repeats**0.5
    assert abs(np.mean(stderrs**2) / np.mean(errors**2) - 1) < 4 * np.sqrt(2.3 / repeats)
    assert np.mean(np.abs(errors) < stats.t.ppf(0.975, 15) * stderrs) > 0.95 - 4 * np.sqrt(0.95 * 0.05 / repeats)


def test_no_mistakes_seen_is_not_a_zero_standard_error(key):
    truth = obc.gaussian_population(mean=[[-5], [5]], cov=1)
    error = obc.true_error(truth, obc.bayes_classifier(truth), key=key, method="sampled")
    assert error.value == 0 and error.stderr > stats.norm.cdf(-5)


@pytest.mark.parametrize("gap", [6, 8, 10])
def test_a_small_bayes_error_is_covered_too(key, gap):
    truth = obc.gaussian_population(mean=[[0, 0, 0], [gap, 0, 0]], cov=1)
    errors = jax.vmap(lambda key: obc.bayes_error(truth, key=key, method="sampled"))(jax.random.split(key, 400))
    covered = abs(errors.value - stats.norm.cdf(-gap / 2)) < stats.t.ppf(0.975, 15) * errors.stderr
    assert covered.mean() > 0.95 - 4 * np.sqrt(0.95 * 0.05 / 400)


def test_many_samples_run_in_groups(key):
    truth = obc.gaussian_population(mean=[[-1], [1]], cov=1)
    error = obc.true_error(truth, obc.bayes_classifier(truth), key=key, method="sampled", samples=3_000_000)
    assert abs(error.value - stats.norm.cdf(-1)) < 4 * error.stderr < 2e-5

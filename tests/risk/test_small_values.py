"""Small errors are accurate relative to their size, or have a standard error that says otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxobc as obc
from jaxobc.numerics.special.quadratic_form import sign_probabilities

pytestmark = pytest.mark.slow

LOSS = np.array([[0, 1e6], [1, 0]])


def risk(gap):
    """N(0, I) against N((gap, 0), 2 I): class 0 is decided within a circle about (-gap, 0)."""
    square = 2 * gap**2 - 4 * np.log(1e6 / 2)
    return (stats.ncx2.sf(square, 2, gap**2) + 1e6 * stats.ncx2.cdf(square / 2, 2, 2 * gap**2)) / 2


def our_risk(gap):
    truth = obc.gaussian_population(mean=jnp.array([[0.0, 0], [1, 0]]) * gap, cov=[np.eye(2), 2 * np.eye(2)])
    return obc.bayes_error(truth, loss=LOSS).value


@pytest.mark.parametrize("gap", [9.0, 12.0, 16.0, 24.0])
def test_a_costly_rare_mistake_and_its_gradient(gap):
    value, slope = jax.jit(jax.value_and_grad(our_risk))(gap)
    np.testing.assert_allclose([value, slope], [risk(gap), (risk(gap + 1e-4) - risk(gap - 1e-4)) / 2e-4], rtol=3e-4)


def student_tail(square, side, shift, dof, upper):
    """P(|z + shift|**2 > square), or its complement, as a mixture of non-central chi-squares over log w."""

    def at(t):
        w = np.exp(t)
        tail = (stats.ncx2.sf if upper else stats.ncx2.cdf)(square * w, side, shift**2 * w)
        return tail * np.exp(stats.gamma.logpdf(w, dof / 2, scale=2 / dof) + t)

    t = np.linspace(-60, 5, 6501)
    return integrate.trapezoid(at(t), t)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-6)])
@pytest.mark.parametrize("student", [False, True])
def test_both_tails_of_a_sphere(x64, dtype, tolerance, student):
    rows = [
        (s, r, k) for s in (0, 2, 8) for r in (2**-10, 0.25, 2, 6, 12, 2**10) for k in ((1, 4, 60) if student else (0,))
    ]
    shift, radius, dof = np.array(rows, float).T
    keep = (shift == 0) | (radius >= 0.25)  # otherwise float32 rounds the radius out of the constant
    expected = np.array(
        [
            [student_tail(r * r, 3, s, k, upper) for upper in (False, True)]
            if student
            else [stats.ncx2.cdf(r * r, 3, s * s), stats.ncx2.sf(r * r, 3, s * s)]
            for s, r, k in rows
        ]
    )
    forms = np.tile(np.eye(3), (len(rows), 1, 1)), shift[:, None] * [1, 0, 0], shift**2 - radius**2
    got = jax.vmap(sign_probabilities)(*(each.astype(dtype) for each in (*forms, *[dof] * student)))
    assert expected[keep].min() < 1e-25
    np.testing.assert_allclose(got[keep], expected[keep], rtol=tolerance, atol=1e-36)


@pytest.mark.parametrize("side", [1, 2])
@pytest.mark.parametrize("quadratic", [False, True])
def test_every_entry_of_a_confusion_matrix(side, quadratic):
    truth, a = obc.gaussian_population(mean=np.outer([0, 1], np.eye(side)[0]), cov=1), np.eye(side)[0]
    rule = obc.quadratic_classifier(0, -a, 8) if quadratic else obc.linear_classifier(-a, 8)
    tails = stats.norm.sf([8, 7])
    np.testing.assert_allclose(obc.confusion_matrix(truth, rule).value, [tails, 1 - tails], rtol=1e-4)


def test_a_region_that_is_empty_has_no_probability_under_heavy_tails():
    assert sign_probabilities(-1e-6 * jnp.ones(2), jnp.array([1e-3, 0]), -12.0, 0.1).tolist() == [1, 0]


def test_a_narrow_interval():
    truth = obc.gaussian_population(mean=[[0.0], [0.0]], cov=1)
    inside = obc.confusion_matrix(truth, obc.quadratic_classifier(1, [0], -1e-12)).value[0]
    np.testing.assert_allclose(inside, special.erf(1e-6 / 2**0.5), rtol=1e-5)


def test_the_log_of_a_probability_near_one():
    logs = obc.predict_log_proba(obc.gaussian_population(mean=[[-1.0], [1.0]], cov=1), [10.0])
    np.testing.assert_allclose(logs, special.log_expit([-20, 20]), rtol=1e-5)


FAR = obc.gaussian_model(nu=50, m=[[-4.75], [4.75]], covariance="known", Sigma=1)
LINE, OPAQUE = obc.linear_classifier([1], 0), obc.function_classifier(lambda x: x[0])


@pytest.mark.parametrize("finite", [False, True])
def test_errors_too_small_to_count_have_standard_errors_that_cover_them(key, finite):
    model = obc.finite_model(jax.vmap(obc.draw_population, (0, None))(jax.random.split(key, 9), FAR)) if finite else FAR
    exact, counted = (obc.error_interval(model, each, key=key, draws=64) for each in (LINE, OPAQUE))
    assert 1e-7 < exact.low < exact.high < 1e-5
    assert abs(counted.low - exact.low) < counted.low_stderr and abs(counted.high - exact.high) < counted.high_stderr
    for function in (obc.estimate_mse, obc.estimate_rms):
        exact, counted = (function(model, each, key=key, draws=64) for each in (LINE, OPAQUE))
        assert counted.value >= 0 and abs(counted.value - exact.value) < 2 * counted.stderr


def test_the_standard_error_of_a_skewed_mse_covers(key):
    model, repeats = obc.gaussian_model(nu=10, m=[[-3], [3]], dof=30, mean_covariance=1), 400
    keys, exact = jax.random.split(key, repeats), obc.estimate_mse(model, LINE).value
    drawn = jax.vmap(lambda key: obc.estimate_mse(model, LINE, key=key, method="sampled"))(keys)
    assert abs(np.mean(abs(drawn.value - exact) < 2 * drawn.stderr) - 0.95) < 3 * (0.95 * 0.05 / repeats) ** 0.5


def test_so_do_a_studys_and_a_bolstered_estimate(key):
    study = obc.Study(truth=FAR, rules={"opaque": lambda *_: OPAQUE, "line": lambda *_: LINE}, sizes=[2], samples=16)
    results = obc.sweep(key, study, 8, keep_trials=True, progress=False).squeeze()
    assert results["error_mean"][0] == 0 < results["error_mean"][1] < results["error_stderr"][0]
    assert results["error_difference_stderr"].values.tolist() == [[0, 1 / 32 / 8], [1 / 32 / 8, 0]]
    assert (results["error_noise"].values == [[1 / 32], [0]]).all()
    estimate = obc.estimators.bolstered()(key, None, OPAQUE, [[-9], [-8], [8], [9]], [0, 0, 1, 1])
    assert estimate.value == 0 < estimate.stderr


def test_the_spread_of_tiny_errors_does_not_underflow(key):
    far = obc.gaussian_model(nu=500, m=[[-11], [11]], covariance="known", Sigma=1)
    study = obc.Study(truth=far, rules={"mean": obc.rules.optimal(far)}, sizes=[2])
    results = obc.sweep(key, study, 100, keep_trials=True, progress=False)
    errors = results["error"].values.astype(float)
    assert errors.max() < 1e-25
    np.testing.assert_allclose(results["error_stderr"], stats.sem(errors, -1), rtol=1e-4)


def test_a_studys_mean_of_small_sampled_mses_is_unbiased(key):
    prior = obc.gaussian_model(nu=2000, m=[[-1], [1]], covariance="known", Sigma=1)
    metrics = {"mse": obc.metrics.conditional_mse(prior, samples=16, draws=16)}
    study = obc.Study(
        truth=prior, rules={"opaque": lambda *_: OPAQUE, "line": lambda *_: LINE}, metrics=metrics, sizes=[2]
    )
    results = obc.sweep(key, study, 20_000, progress=False).squeeze()
    (counted, exact), stderr = results["metric_mean"].values, results["metric_stderr"].values[0]
    assert abs(counted - exact) < 4 * stderr < 3 * exact

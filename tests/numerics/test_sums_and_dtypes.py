"""Long sums, short and unsigned types, and extreme units give the float64 answer, or are refused."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.special

import jaxobc as obc
from jaxobc.numerics import linalg, sums
from tests import oracle

X, Y = oracle.random_sample(12)
FLAT = obc.noninformative_model("jeffreys", classes=2, features=1)


@pytest.mark.parametrize("count", [1, 8, 9, 130])
def test_sums_are_the_same_taken_entry_by_entry_or_whole(count):
    values = np.random.default_rng(count).normal(size=(count, 5)).astype("f4")
    terms = jax.jit(lambda a: linalg.sum_of(jnp.multiply, a, a[:, :1]))(values)
    np.testing.assert_allclose(terms, values.sum(1) * values[:, 0], atol=1e-5)
    np.testing.assert_allclose(jax.jit(sums.chained_sum)(values[:, 0]), values[:, 0].sum(), atol=1e-5)
    logs = 300 * values
    logs[:, 1] = -np.inf
    logs[0, 2:] = -np.inf, np.inf, np.nan
    total = jax.jit(sums.log_total, static_argnums=1)(logs, 0)
    np.testing.assert_allclose(total, scipy.special.logsumexp(logs, 0, keepdims=True), rtol=1e-6, equal_nan=True)


def test_ten_million_small_weights_in_one_bin():
    rows = 10**7
    bins, weights = np.zeros(rows, np.int32), np.full(rows, 0.1, np.float32)
    posterior = obc.update(obc.discrete_model(beta=np.ones((2, 2))), bins, bins, weights=weights)
    np.testing.assert_allclose(posterior.beta, [[1e6 + 1, 1], [1, 1]], rtol=5e-6)


def test_the_moments_of_millions_of_rows():
    rows = 3 * 10**6 + 2
    points, y = np.where(np.arange(rows) % 4 < 2, 0.3, 1.1).astype(np.float32)[:, None], np.arange(rows) % 2
    weights, arguments = np.full(rows, 0.1), {"nu": 1, "m": [[0], [0]], "kappa": 3, "S": 1}
    ours, theirs = (
        obc.update(obc.gaussian_model(**arguments), points, y, weights=weights),
        oracle.update(arguments, points, y, weights),
    )
    for name in ("nu", "m", "S"):
        np.testing.assert_allclose(getattr(ours, name), theirs[name], rtol=2e-5)


def test_an_error_over_a_million_bins():
    bins = 10**6
    truth, rule = obc.discrete_population(p=np.full((2, bins), 1 / bins)), obc.function_classifier(lambda x: x >= 0)
    np.testing.assert_allclose(obc.class_errors(truth, rule).value, [1, 0], rtol=2e-5)


@pytest.mark.parametrize("counts", [(10**7, 0, 0), (10**7, 3, 0), (10**6, 10**6, 5), (2, 1, 0)])
@pytest.mark.parametrize("beta", [0.5, 1e6])
def test_the_evidence_of_large_counts(counts, beta):
    with mpmath.workdps(40):
        expected = mpmath.log(mpmath.fprod(mpmath.rf(beta, n) for n in counts) / mpmath.rf(3 * beta, sum(counts)))
    ours = obc.log_evidence(obc.discrete_model(beta=np.full((1, 3), beta)), [0, 1, 2], [0, 0, 0], weights=counts)
    np.testing.assert_allclose(ours, float(expected), rtol=2e-5)


ENTRIES = {
    "update": lambda X: obc.update(FLAT, X, Y).S,
    "lda": lambda X: obc.rules.lda()(None, X, Y).population.mean,
    "feature_log_odds": lambda X: obc.feature_log_odds(X, Y),
    "objective": lambda X: obc.objectives.leave_one_out(X, Y)(FLAT),
    "centres": lambda X: obc.gaussian_population(mean=X[:2], cov=1).cov,
}


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_timestamps_are_refused_eagerly_and_marked_under_jit(entry, dtype):
    ticks = 7 * np.arange(12, dtype=dtype)[:, None]
    with pytest.raises(ValueError, match="float32 cannot resolve"):
        ENTRIES[entry](1_700_000_003 + ticks)
    compiled = jax.jit(ENTRIES[entry])
    assert np.isnan(compiled(1_700_000_003 + ticks)).all()
    np.testing.assert_allclose(compiled(ticks), ENTRIES[entry](ticks.astype(float)), rtol=1e-5)


def test_float64_and_int64_that_a_model_cannot_hold(x64):
    single = jax.tree.map(lambda leaf: leaf.astype(np.float32), FLAT)
    assert np.isnan(jax.jit(lambda X: obc.update(single, X, Y).S)(1e9 + X[:, :1])).all()
    with pytest.raises(ValueError, match="float64 cannot resolve"):
        obc.update(
            jax.tree.map(lambda leaf: leaf.astype(float), FLAT), 1_700_000_000 * 10**9 + 30 * np.arange(12)[:, None], Y
        )


def test_a_traced_bin_past_what_a_float_holds():
    rule = obc.function_classifier(lambda x: x % 2, classes=2, bins=2**25)
    assert jax.jit(obc.predict)(rule, np.int32(2**24 + 1)) == 1


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.uint8, jnp.int8])
@pytest.mark.parametrize("traced", [False, True])
def test_short_types_give_the_answer_of_their_values(dtype, traced):
    def results(X, weights, mean, cov, loss):
        prior = obc.gaussian_model(nu=weights[0], m=mean, kappa=weights[1], S=cov)
        error = obc.bayes_error(obc.gaussian_population(mean=mean, cov=cov), loss=loss).value
        return obc.predict_proba(obc.update(prior, X, Y, weights=weights), X), error

    arrays = (45 + 12 * X).round(), np.full(12, 120), [[30, 40], [35, 38]], [[110, 30], [30, 70]], [[0, 3], [1, 0]]
    ours = (jax.jit(results) if traced else results)(*(jnp.asarray(each, dtype) for each in arrays))
    for got, expected in zip(ours, results(*(np.asarray(each, float) for each in arrays)), strict=True):
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-7)


def test_unsigned_scores_do_not_wrap():
    votes = obc.function_classifier(lambda x: jnp.array([5, 2], jnp.uint8))
    assert obc.discriminant(votes, [0.0]) == -3 and obc.predict(votes, [0.0]) == 0


def scaled_results(unit):
    points, rules, line = X * unit, obc.rules, obc.linear_classifier([1, 1], -0.7 * unit)
    vague = obc.noninformative_model("jeffreys", classes=2, features=2)
    named = {"lda": rules.lda(), "auto": rules.qda(shrinkage="auto"), "mean": rules.nearest_mean(), "knn": rules.knn(1)}
    calls = {name: lambda rule=rule: obc.predict(rule(None, points, Y), points) for name, rule in named.items()}
    return calls | {
        "obc": lambda: obc.predict_proba(obc.update(vague, points, Y), points),
        "bolstered": lambda: obc.estimators.bolstered()(jax.random.key(0), None, line, points, Y).value,
        "feature_log_odds": lambda: obc.feature_log_odds(points, Y),
        "error": lambda: obc.true_error(obc.gaussian_population(mean=points[:2], cov=unit**2), line).value,
        "bayes": lambda: obc.bayes_error(obc.gaussian_population(mean=points[:2], cov=unit**2)).value,
        "calibrated": lambda: obc.calibrated_model(np.c_[points, points[::-1], points * X], Y, [0]).nu,
    }


@pytest.mark.parametrize("name", scaled_results(1))
def test_extreme_units_change_nothing_or_are_refused(name):
    expected = scaled_results(1)[name]()
    for power in (-30, -22, -20, -19, -18, -17, -12, 12, 18, 19, 20, 30):
        try:
            np.testing.assert_allclose(scaled_results(10.0**power)[name](), expected, rtol=2e-3, err_msg=str(power))
        except ValueError:
            assert abs(power) > 12


def test_an_evidence_that_overflows_is_refused():
    prior = obc.gaussian_model(nu=1, m=[[0], [0]], kappa=3, S=1, covariance="diagonal")
    with pytest.raises(ValueError, match="beyond the range"):
        obc.log_evidence(prior, 1e25 * X[:, :1], Y)

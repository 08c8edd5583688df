"""Populations from a model of P(y | x), against sums over their rows in NumPy."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score, roc_curve

import jaxobc as obc
from jaxobc.compiler import shortcuts
from jaxobc.compiler.batching import WORKING_SET
from jaxobc.compiler.jaxprs import footprint, operations
from jaxobc.testing import check

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))[[*range(30), 0, 0]]
NEW = 3 * RNG.normal(size=(5, 2))
W = np.array([1, -2]) + RNG.normal(size=(6, 2))
SHARES = np.arange(1, 7) / 21
LINE = obc.linear_classifier([1, -1], 0.2)
GAUSSIAN = obc.gaussian_population(mean=[[0, 0], [1, -1]], cov=1)


def log_odds(weights, x):
    return weights @ x + 0.3


def chances(points):
    """P(1 | x) at [member, point]."""
    return special.expit(W @ points.T + 0.3)


def make(weights=W[0], rows=X):
    return obc.conditional_population(log_odds, weights, rows)


def ensemble():
    return obc.finite_model(jax.vmap(make)(W), SHARES)


def errors(p, calls):
    return np.where(calls[None], 1 - p, p).mean(1)


def as_cases(p, scores):
    """Each row twice, as scikit-learn takes them."""
    return {"y_true": np.repeat([0, 1], len(p)), "y_score": np.tile(scores, 2), "sample_weight": np.hstack([1 - p, p])}


def test_three_classes_and_a_loss():
    params = {"weights": W[:3], "bias": np.array([0, 0.5, -1])}
    population = obc.conditional_population(lambda own, x: own["weights"] @ x + own["bias"], params, X)
    p = special.softmax(X @ W[:3].T + params["bias"], 1)
    loss = np.array([[0, 2, 1], [1, 0, 3], [1, 1, 0], [0.4, 0.4, 0.4]])
    rule = obc.function_classifier(lambda x: jnp.int32(x[0] > 0) + jnp.int32(x[1] > 0))
    np.testing.assert_allclose(population.c, p.mean(0), rtol=1e-5)
    least = obc.bayes_error(population, loss=loss)
    assert least.value == pytest.approx((p @ loss.T).min(1).mean(), rel=1e-5) and least.stderr == 0
    confusion = obc.confusion_matrix(population, rule)
    np.testing.assert_allclose(confusion.value, np.eye(3)[(X > 0).sum(1)].T @ p / p.sum(0), rtol=1e-5)
    assert not confusion.stderr.any()


def test_an_ensemble_follows_the_mean_probability_at_any_point():
    model = ensemble()
    assert model.members.X.shape == (1, *X.shape)
    np.testing.assert_allclose(obc.predict_proba(obc.optimal_classifier(model), NEW)[:, 1], SHARES @ chances(NEW), 1e-4)
    each = errors(chances(X), SHARES @ chances(X) > 0.5)
    assert obc.estimate_error(model).value == pytest.approx(SHARES @ each, rel=1e-5)
    assert obc.estimate_rms(model).value == pytest.approx(np.sqrt(np.cov(each, aweights=SHARES, ddof=0)), rel=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("double", [False, True])
def test_an_ensembles_curves_intervals_and_update(double):
    p = chances(X)
    scores = X @ [1, -1] + 0.2
    with jax.enable_x64(double):
        rel = 1e-10 if double else 1e-4
        model = ensemble()
        areas = np.array([roc_auc_score(**as_cases(each, SHARES @ p)) for each in p])
        assert obc.auc(model).value == pytest.approx(SHARES @ areas, rel=rel)
        assert obc.auc_rms(model).value == pytest.approx(np.sqrt(np.cov(areas, aweights=SHARES, ddof=0)), rel=10 * rel)
        fpr, tpr, _ = roc_curve(**as_cases(p[0], scores))
        np.testing.assert_allclose(obc.roc(make(), LINE, fpr=[0.1, 0.4]).tpr, np.interp([0.1, 0.4], fpr, tpr), rel)
        sensitivity = obc.diagnostic_rates(model, LINE).sensitivity
        assert sensitivity.value == pytest.approx(SHARES @ (p @ (scores > 0) / p.sum(1)), rel=rel)
        each = errors(p, scores > 0)
        interval = obc.error_interval(model, LINE, level=0.99)
        assert (interval.low, interval.high) == pytest.approx((each.min(), each.max()), rel=rel)
        regrets = errors(p, SHARES @ p > 0.5) - np.minimum(p, 1 - p).mean(1)
        assert obc.mocu(model).value == pytest.approx(SHARES @ regrets, rel=rel)
        y = np.array([0, 1, 1, 0, 1])
        weights = SHARES * np.where(y[None], chances(NEW / 3), 1 - chances(NEW / 3)).prod(1)
        np.testing.assert_allclose(
            obc.update(model, NEW / 3, y, sampling="random").weights, weights / weights.sum(), rel
        )
        assert interval.low.dtype == (np.float64 if double else np.float32)


@pytest.mark.exhaustive
def test_the_plain_path_and_a_transform_agree(key):
    model = ensemble()
    exact = obc.estimate_error(model, LINE), obc.estimate_error(model), obc.auc(make(), LINE)
    with shortcuts.turned_off(*shortcuts.ALL):
        sampled = obc.estimate_error(model, LINE, key=key), obc.estimate_error(model, key=key)
        sampled += (obc.auc(make(), LINE, key=key),)
    for one, other in zip(exact, sampled, strict=True):
        assert one.stderr == 0 and abs(one.value - other.value) < 4 * other.stderr
    bent = obc.estimate_error(obc.transform(model, obc.log_scale()), obc.transform(LINE, obc.log_scale()))
    assert bent.value == pytest.approx(exact[0].value.item(), rel=1e-5) and bent.stderr == 0


@pytest.mark.exhaustive
def test_the_derivative_in_the_fields_is_that_through_the_factory():
    def measure(population):
        return obc.bayes_error(population).value + obc.auc(population, LINE).value

    in_fields = jax.grad(measure)(make())
    through = jax.grad(lambda given: measure(make(*given)))((jnp.float32(W[0]), jnp.float32(X)))
    np.testing.assert_allclose(in_fields.params, through[0], rtol=1e-4)
    np.testing.assert_allclose(in_fields.X, through[1], atol=1e-6)


@pytest.mark.exhaustive
def test_extreme_logits_keep_their_digits():
    population = obc.conditional_population(lambda shift, x: x[0] - shift, 150.0, X)
    np.testing.assert_allclose(obc.predict_proba(population, [[151.0, 0]])[:, 1], special.expit(1), rtol=1e-4)
    assert obc.auc(population).value == pytest.approx(
        roc_auc_score(**as_cases(special.expit(X[:, 0] - 150), X[:, 0])), 1e-4
    )
    sure = obc.conditional_population(lambda _, x: jnp.log(jnp.float32(jnp.stack([x[0] <= 0, x[0] > 0]))), None, X)
    assert obc.bayes_error(sure).value == 0
    assert obc.true_error(sure, LINE).value == pytest.approx(np.mean((X[:, 0] > 0) != (X @ [1, -1] + 0.2 > 0)))


@pytest.mark.exhaustive
def test_as_the_truth_of_a_study(key):
    model = ensemble()
    study = obc.Study(
        truth=model,
        rules={"obc": obc.rules.optimal(model), "lda": obc.rules.lda()},
        estimators={"bee": obc.estimators.bayesian(model)},
        sizes=[30],
        sampling="random",
    )
    trials = obc.simulate(key, study, trials=1000)
    misses = np.reshape(trials.estimate, (1000, 2)) - np.reshape(trials.error, (1000, 2))
    assert (abs(misses.mean(0)) < 4 * stats.sem(misses)).all()


@pytest.mark.exhaustive
def test_chains_are_judged_by_their_predictions():
    """The second chain is the first one's network with its signs turned, and the third is another function."""
    draws = np.array([1, 2]) + 0.1 * np.random.default_rng(1).normal(size=(2, 300, 2))

    def model(signs):
        def member(weights):
            return obc.conditional_population(lambda w, x: w[0] * jnp.tanh(w[1] * x[0]), weights, X)

        return obc.drawn_model(jax.vmap(jax.vmap(member))(draws * np.array([[1, 1], signs])[:, None]))

    assert model([-1, -1]).r_hat < 1.02
    with pytest.warns(obc.MonteCarloWarning, match="R-hat"):
        assert model([-1, 1]).r_hat > 1.5


def test_the_work_and_memory_of_an_rms_grow_only_as_draws_times_rows():
    def rms(weights, rows):
        return obc.estimate_rms(obc.finite_model(jax.vmap(make, (0, None))(weights, rows))).value

    small, large = (
        jax.make_jaxpr(rms)(*(jax.ShapeDtypeStruct((count, 2), jnp.float32) for count in (draws, 2000)))
        for draws in (20_000, 80_000)
    )
    assert operations(large) < 4.2 * operations(small)
    model = jax.eval_shape(
        lambda: obc.finite_model(jax.vmap(make, (0, None))(jnp.ones((80_000, 2)), jnp.ones((2000, 2))))
    )
    assert footprint(jax.make_jaxpr(obc.estimate_rms)(model)).largest <= WORKING_SET


def test_frames_and_lists_are_rows():
    expected = make()
    for rows in (pd.DataFrame(X), X.tolist(), np.ma.array(X)):
        np.testing.assert_array_equal(make(pd.Series(W[0]), rows).c, expected.c)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((W[0], log_odds, X), "logits must be a function"),
        ((log_odds, W[0], X[:, 0]), r"X must have shape \(n, D\)"),
        ((log_odds, W[0], X[:0]), "at least one row"),
        ((log_odds, W[0], np.ma.masked_equal(X, X[3, 1])), r"X\[3, 1\] is nan"),
        ((log_odds, {"w": np.array([1, np.inf])}, X), r"params\['w'\] must be finite"),
        ((log_odds, {"w": jnp.tanh}, X), r"params\['w'\] must be a rectangular array"),
        ((jnp.outer, W[0], X), r"with shape \(2, 2\)"),
        ((lambda w, x: w @ x > 0, W[0], X), "returns bool"),
        ((lambda w, x: jnp.log(x[0]), W[0], X), "NaN or infinity at row 2 of X"),
        ((lambda w, x: -jnp.inf, W[0], X), "minus infinity at every row"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        obc.conditional_population(*arguments)


def test_a_failure_of_logits_says_how_it_is_called():
    with pytest.raises(TypeError, match=r"calls logits\(params, x\) on one traced row, of shape \(2,\)"):
        obc.conditional_population(lambda w, x: w @ x, [1.0, 2.0], X)


def test_what_needs_a_density_or_a_file_is_refused(tmp_path):
    for members in ([make(), GAUSSIAN], [make(), make(rows=X + 1)]):
        with pytest.raises(ValueError, match="only with other conditional populations of the same rows"):
            obc.mixture_population(members)
    model = ensemble()
    with pytest.raises(ValueError, match="same rows"):
        obc.effective(obc.mixture_model([model, obc.finite_model([GAUSSIAN])]))
    with pytest.raises(NotImplementedError, match="no evidence"):
        obc.log_evidence(model, X[:2], [0, 1])
    with pytest.raises(ValueError, match="takes no observed="):
        obc.predict_proba(make(), NEW, observed=[True, False])
    with pytest.raises(ValueError, match="never code"):
        obc.save(tmp_path / "rows.nc", obc.optimal_classifier(model), rows=True)
    with pytest.raises(ValueError, match="copies of X that vmap makes"):
        jax.vmap(make, (0, None))(np.ones((2**15, 2)), np.ones((2**15, 2)))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).members.X, model.members.X)


@pytest.mark.exhaustive
def test_other_rows_are_refused_or_under_jit_are_nan():
    def members(shift):
        return jax.vmap(make)(W, X[None] + shift * jnp.arange(6.0)[:, None, None])

    for factory in (obc.finite_model, obc.drawn_model):
        with pytest.raises(ValueError, match="same rows"):
            factory(members(1.0))
        found = jax.jit(jax.vmap(lambda shift, factory=factory: obc.effective(factory(members(shift))).c))
        assert np.isnan(found(jnp.arange(2.0))).all(1).tolist() == [False, True]


@pytest.mark.exhaustive
def test_the_check_finds_class_probabilities_that_are_not_the_rows(key):
    with pytest.raises(AssertionError, match="probabilities of its rows sum to"):
        check(dataclasses.replace(make(), c=jnp.array([0.3, 0.7])), key, samples=2**10)

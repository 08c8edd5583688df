"""A whole weight is a count, in every function that takes one; and the model check finds the worst samples."""

import inspect

import chex
import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.naive_bayes import GaussianNB

import jaxobc as obc
from jaxobc.inference.table_probability import log_table_probability
from jaxobc.sklearn import BayesianFeatureSelector, OptimalBayesianClassifier
from tests import oracle
from tests.test_interface import CALLABLES

pytestmark = pytest.mark.slow

(X, Y), KEY = oracle.random_sample(12, 2, 5), jax.random.key(0)
COUNTS, BINS = np.array([1, 3, 0, 2, 5, 1, 1, 2, 1, 4, 0, 1]), np.arange(12) % 3
ROWS = np.repeat(np.arange(12), COUNTS)
PRIOR = obc.gaussian_model(**oracle.random_prior("general", True))
DIAGONAL = obc.gaussian_model(**oracle.random_prior("diagonal", True))
TABLE, LINE = obc.discrete_model(beta=[[3, 1, 2], [1, 2, 2]]), obc.linear_classifier([1, 1], -0.7)
FINITE = obc.finite_model([obc.gaussian_population(mean=[[0, 0], [gap, gap]], cov=1) for gap in (0.5, 1)])


def of_rule(rule):
    return lambda rows, w: obc.discriminant(rule(KEY, X[rows], Y[rows], w, 1 - np.eye(2)), X + 0.3)


def of_estimator(estimator):
    return lambda rows, w: estimator(KEY, obc.rules.knn(1), LINE, X[rows, :2], Y[rows], w).value


FUNCTIONS = {
    "obc.update": lambda rows, w: [obc.update(each, X[rows, :2], Y[rows], weights=w) for each in (PRIOR, FINITE)],
    "obc.log_evidence": lambda rows, w: obc.log_evidence(TABLE, BINS[rows], Y[rows], weights=w, sampling="random"),
    "obc.check_model": lambda rows, w: obc.check_model(PRIOR, X[rows, :2], Y[rows], weights=w, key=KEY, draws=19),
    "check of a table": lambda rows, w: obc.check_model(TABLE, BINS[rows], Y[rows], weights=w, key=KEY, draws=99),
    "obc.feature_log_odds": lambda rows, w: obc.feature_log_odds(X[rows], Y[rows], weights=w, classes=2),
    "obc.calibrated_model": lambda rows, w: obc.calibrated_model(X[rows], Y[rows], [0], weights=w, classes=2),
    "obc.objectives.evidence": lambda rows, w: obc.objectives.evidence(X[rows, :2], Y[rows], weights=w)(PRIOR),
    "obc.objectives.leave_one_out": lambda rows, w: obc.objectives.leave_one_out(X[rows, :2], Y[rows], weights=w)(
        FINITE
    ),
    "obc.objectives.held_out": lambda rows, w: obc.objectives.held_out(
        *(X[rows, :2], Y[rows]) * 2, weights=w, test_weights=w
    )(PRIOR),
    "obc.power_prior": lambda rows, w: obc.power_prior(PRIOR, X[rows, :2], Y[rows], weights=w, tau=3),
    "obc.transfer_prior": lambda rows, w: obc.transfer_prior(DIAGONAL, DIAGONAL, X[rows, :2], Y[rows], weights=w),
    "lda": of_rule(obc.rules.lda(shrinkage="auto", unbiased=True)),
    "filtered": of_rule(obc.rules.filtered(2)),
    "scikit-learn": of_rule(obc.rules.sklearn(GaussianNB())),
    **{
        name: of_estimator(getattr(obc.estimators, name)())
        for name in obc.estimators.__all__
        if name not in ("bayesian", "calibrated")
    },
    "calibrated": lambda rows, w: (
        obc.estimators.calibrated()(KEY, None, obc.rules.filtered(1)(KEY, X, Y), X[rows], Y[rows], w).value
    ),
}


def test_every_function_that_takes_weights_is_listed():
    taking = {
        name
        for name, each in CALLABLES.items()
        if inspect.isfunction(each) and "weights" in inspect.signature(each).parameters
    }
    of_members = {"obc.finite_model", "obc.mixture_model", "obc.mixture_population"}
    assert taking - set(FUNCTIONS) == of_members


@pytest.mark.parametrize("name", FUNCTIONS)
def test_whole_weights_are_repeated_rows(name):
    expected, weighted = FUNCTIONS[name](ROWS, None), lambda weights: FUNCTIONS[name](slice(None), weights)
    chex.assert_trees_all_close(weighted(COUNTS), expected, rtol=2e-4, atol=2e-5)
    if name in ("obc.check_model", "check of a table", "cross_validation", "bootstrap"):  # these take copies one by one
        chex.assert_trees_all_close(jax.jit(weighted)(COUNTS), expected, rtol=2e-4, atol=2e-5)


def test_copies_past_the_room_for_them_are_refused_or_marked():
    with pytest.raises(ValueError, match="weights stand for 12,000,000,000 points"):
        FUNCTIONS["cross_validation"](slice(None), np.full(12, 1e9))
    values = jax.vmap(lambda w: FUNCTIONS["cross_validation"](slice(None), w))(
        np.array([[1], [85], [86]]) * np.ones(12)
    )
    assert np.isnan(values).tolist() == [False, False, True]


def test_a_fractional_weight_under_two_is_one_point():
    estimate = FUNCTIONS["cross_validation"]
    np.testing.assert_allclose(estimate(slice(None), np.full(12, 1.7)), estimate(slice(None), None), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxobc.sklearn.ModelCheckWarning")
@pytest.mark.parametrize("scale", [1, 30])
def test_the_estimators_error_and_check_count_weights_as_rows(scale):
    rows = np.repeat(np.arange(12), scale * COUNTS)
    weighted, repeated = (
        OptimalBayesianClassifier().fit(X, Y, scale * COUNTS),
        OptimalBayesianClassifier().fit(X[rows], Y[rows]),
    )
    for each in (lambda fit: (fit.error_, fit.error_rms_, fit.error_interval()), lambda fit: fit.model_check_):
        chex.assert_trees_all_close(each(weighted), each(repeated), rtol=1e-6, atol=1e-9)
    selector = BayesianFeatureSelector()
    np.testing.assert_allclose(selector.fit(X, Y, scale * COUNTS).scores_, selector.fit(X[rows], Y[rows]).scores_, 1e-8)


def test_the_probability_of_a_table_is_scipys():
    tables = np.array([[[5, 0, 1], [2, 2, 9]], [[1, 2, 3], [13, 0, 0]]], np.float32)
    members = np.array([[[0.5, 0.2, 0.3], [0.1, 0.3, 0.6]], [[0.8, 0, 0.2], [0.4, 0.3, 0.3]]])
    finite = obc.finite_model([obc.discrete_population(p=each) for each in members], [0.3, 0.7])
    for model, probability in [
        (TABLE, lambda t: stats.dirichlet_multinomial.pmf(t, np.asarray(TABLE.beta), t.sum(1)).prod()),
        (
            finite,
            lambda t: sum(
                w * stats.multinomial.pmf(t, t.sum(1), p).prod() for w, p in zip([0.3, 0.7], members, strict=True)
            ),
        ),
    ]:
        ours = [log_table_probability(model, each)[0] for each in tables]
        np.testing.assert_allclose(
            ours[0] - ours[1], np.log(probability(tables[0]) / probability(tables[1])), rtol=1e-4
        )


def check_table(model, counts, key=KEY, draws=199):
    return obc.check_model(model, [0, 1, 0, 1], [0, 0, 1, 1], weights=counts, key=key, draws=draws).p_value


EVEN, COIN = obc.discrete_model(beta=np.full((2, 2), 500)), obc.discrete_population(p=np.full((2, 2), 0.5))
LOPSIDED = obc.discrete_population(p=[[1, 0], [0.5, 0.5]])
WORST = {
    "lopsided counts": lambda: check_table(EVEN, [50, 0, 0, 50]),
    "lopsided counts of a finite model": lambda: check_table(obc.finite_model([COIN]), [50, 0, 0, 50]),
    "millions of counts": lambda: check_table(obc.finite_model([COIN]), [5_010_000, 4_990_000, 5e6, 5e6]),
    "a bin of beta 0": lambda: check_table(obc.discrete_model(beta=[[1, 0], [1, 1]]), [9, 1, 5, 5]),
    "a bin that no member allows": lambda: check_table(obc.finite_model([LOPSIDED]), [9, 1, 5, 5]),
    "a point outside every member's domain": lambda: (
        obc.check_model(
            obc.finite_model([obc.transform(obc.effective(PRIOR), obc.log_scale())]), X[:, :2], Y, key=KEY, draws=199
        ).p_value
    ),
    **{
        f"a sample at {far:g}": lambda far=far: (
            obc.check_model(FINITE, X[:, :2] + far * Y[:, None], Y, key=KEY, draws=199).p_value
        )
        for far in (1e12, 1e25)
    },
}


@pytest.mark.parametrize("name", WORST)
def test_the_worst_samples_get_the_least_p_value(name):
    assert WORST[name]() == pytest.approx(1 / 200)


def test_ordinary_tables_pass_and_rounding_decides_nothing():
    assert check_table(EVEN, [26, 24, 23, 27]) > 0.3
    assert check_table(obc.discrete_model(beta=[[1, 0], [1, 1]]), [9, 0, 5, 5]) > 0.3
    assert check_table(obc.discrete_model(beta=np.ones((2, 2))), [49, 1, 7, 43]) == 1  # every table is as likely


def test_the_check_of_a_table_has_its_false_alarm_rate():
    rng, count = np.random.default_rng(0), 1000
    first = rng.binomial(300, rng.beta(20, 20, (count, 2)))
    tables, prior = np.stack([first, 300 - first], -1).reshape(count, 4), obc.discrete_model(beta=np.full((2, 2), 20))
    p_values = jax.vmap(lambda *each: check_table(prior, *each, draws=19))(tables, jax.random.split(KEY, count))
    for level in (0.05, 0.5):
        assert stats.binomtest(int((p_values <= level + 1e-6).sum()), count, level).pvalue > 1e-3

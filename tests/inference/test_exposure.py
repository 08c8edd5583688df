"""Size factors in queries and errors, and the filter of counts."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxobc as obc
from jaxobc.base.types import is_key
from jaxobc.compiler.calls import Jitted
from tests.models.test_counts import log_marginal

RATE, C = np.array([[2.0, 5.0], [4.0, 3.0]]), np.array([0.3, 0.7])
POINTS, DEPTHS = np.array([[[3, 9], [3, 9]], [[0, 1], [40, 30]]]), np.array([[0.5, 8], [1, 10]])


def test_each_point_is_judged_at_its_own_exposure():
    truth = obc.poisson_population(c=C, rate=RATE)
    logs = stats.poisson.logpmf(POINTS[..., None, :], DEPTHS[..., None, None] * RATE).sum(-1)
    joint, rule = logs + np.log(C), obc.bayes_classifier(obc.at_exposure(truth, 77))
    np.testing.assert_allclose(obc.log_density(truth, POINTS, exposure=DEPTHS), logs, 1e-5)
    np.testing.assert_allclose(obc.predict_proba(truth, POINTS, exposure=DEPTHS), special.softmax(joint, -1), 1e-4)
    np.testing.assert_allclose(
        obc.predict_log_proba(truth, POINTS[1, 1], exposure=10), special.log_softmax(joint[1, 1]), 1e-4
    )
    np.testing.assert_allclose(obc.discriminant(rule, POINTS, exposure=DEPTHS), np.diff(joint)[..., 0], 1e-4)
    assert (obc.predict(rule, POINTS, exposure=DEPTHS) == joint.argmax(-1)).all()


def test_a_bad_traced_exposure_spoils_only_its_own_point():
    rule = obc.bayes_classifier(obc.poisson_population(rate=RATE))
    assert jax.jit(lambda s: obc.predict(rule, [[0, 4]] * 3, exposure=s))(jnp.array([1.0, 0, -1])).tolist() == [
        0,
        -1,
        -1,
    ]


def test_what_has_no_size_factors_says_so():
    with pytest.raises(ValueError, match="LinearClassifier has no size factors"):
        obc.predict(obc.linear_classifier([1.0, -1.0], 0.0), POINTS, exposure=2)
    with pytest.raises(ValueError, match="must be a scalar"):
        obc.at_exposure(obc.poisson_population(rate=RATE), [1, 2])


def test_errors_at_an_exposure_are_sums_over_the_counts(key):
    model, x = obc.poisson_model(a=[[22], [18]], b=[[5], [2]]), np.arange(400)
    pmf = np.array([stats.nbinom.pmf(x, 22, 5 / 8), stats.nbinom.pmf(x, 18, 2 / 5)])
    least, rule, options = pmf.min(0).sum() / 2, obc.optimal_classifier(model), {"key": key, "exposure": 3}
    by_class = np.array([pmf[0] @ (pmf[1] > pmf[0]), pmf[1] @ (pmf[1] <= pmf[0])])
    fixed = obc.linear_classifier([1.0], -6.5)
    for found, expected in [
        (obc.estimate_error(model, **options), least),
        (obc.estimate_error(model, rule, **options), least),
        (obc.true_error(obc.effective(model), fixed, **options), (pmf[0, 7:].sum() + pmf[1, :7].sum()) / 2),
        (obc.class_errors(model, rule, **options), by_class),
        (
            obc.confusion_matrix(model, rule, **options),
            [[1 - by_class[0], by_class[1]], [by_class[0], 1 - by_class[1]]],
        ),
    ]:
        assert (abs(found.value - np.array(expected)) < 4 * found.stderr).all() and found.stderr.max() < 4e-3


SAMPLED = {"key": jax.random.key(0), "samples": 16}
DRAWN = SAMPLED | {"draws": 64}
OF_A_CLASSIFIER = {
    "roc": SAMPLED,
    "roc_interval": DRAWN,
    "auc": DRAWN,
    "auc_rms": DRAWN,
    "auc_interval": DRAWN,
    "threshold": DRAWN | {"fpr": 0.1},
    "diagnostic_rates": SAMPLED,
    "diagnostic_intervals": DRAWN,
}
OF_A_MODEL = {
    "neyman_pearson_classifier": DRAWN | {"fpr": 0.1},
    "mocu": DRAWN,
    "forecast": DRAWN | {"size": 2},
    "sample_size": DRAWN | {"rms": 0.1, "most": 2},
    "label_gain": SAMPLED | {"pool": [[3]]},
    "model_constrained_classifier": SAMPLED,
    "minimax_classifier": SAMPLED,
}
MEMBER_RATES = np.array([[2.0, 4.0], [3.0, 2.5]])


def pair_of_populations():
    return obc.finite_model([obc.poisson_population(rate=rates[:, None]) for rates in MEMBER_RATES])


class Reached(Exception):
    pass


def core_call(query, *things, **options):
    """The compiled function that a query goes on to, and its arguments, which decide the answer. It is not run."""
    run = Jitted.__call__

    def stop(core, *arguments):
        if core.__module__ == obc.at_exposure.__module__:
            return run(core, *arguments)
        raise Reached(core, arguments)

    with mock.patch.object(Jitted, "__call__", stop), pytest.raises(Reached) as reached:
        query(*things, **options)
    leaves, structure = jax.tree.flatten(reached.value.args)
    return structure, [jax.random.key_data(each) if is_key(each) else each for each in leaves]


@pytest.mark.parametrize("name", OF_A_CLASSIFIER | OF_A_MODEL)
def test_a_query_at_an_exposure_is_that_of_the_things_at_it(name):
    query = getattr(obc, name)
    options = (OF_A_CLASSIFIER | OF_A_MODEL)[name]
    things = [pair_of_populations()]
    if name in OF_A_CLASSIFIER:
        things.append(obc.bayes_classifier(obc.poisson_population(rate=[[1.0], [2.0]])))
    structure, leaves = core_call(query, *things, exposure=3, **options)
    expected_structure, expected = core_call(query, *(obc.at_exposure(thing, 3) for thing in things), **options)
    assert structure == expected_structure != core_call(query, *things, **options)[0]
    assert all(map(np.array_equal, leaves, expected))


def test_a_sample_is_drawn_at_an_exposure(key):
    truth = obc.poisson_population(rate=RATE)
    X, y = obc.draw_sample(key, truth, 200, exposure=1000)
    np.testing.assert_array_equal(X, obc.draw_sample(key, obc.at_exposure(truth, 1000), 200)[0])
    assert abs((X - 1000 * RATE[y]) / np.sqrt(1000 * RATE[y])).max() < 4.5


def test_the_auc_at_an_exposure_is_a_sum_over_the_counts(key):
    negative, positive = stats.poisson.pmf(np.arange(80), [[3 * 2], [3 * 4]])
    truth = obc.poisson_population(rate=[[2.0], [4.0]])
    found = obc.auc(truth, obc.linear_classifier([1.0], 0.0), key=key, exposure=3)
    assert abs(found.value - positive @ (negative.cumsum() - negative / 2)) < 4 * found.stderr < 0.01


@pytest.mark.slow
def test_the_mocu_at_an_exposure_is_a_sum_over_the_counts(key):
    pmf = stats.poisson.pmf(np.arange(80), 3 * MEMBER_RATES[..., None])  # (member, class, count)
    regret = (pmf.mean(0).min(0).sum() - pmf.min(1).sum(1).mean()) / 2
    found = obc.mocu(pair_of_populations(), key=key, exposure=3)
    assert abs(found.value - regret) < 4 * found.stderr < 0.01


def test_a_model_is_checked_at_the_exposures_of_its_rows(key):
    rng = np.random.default_rng(0)
    y = np.arange(30) % 2
    s = np.exp(rng.normal(size=30))
    X = rng.poisson(s[:, None] * rng.gamma(20, 1, (2, 2))[y])
    prior = obc.poisson_model(a=np.full((2, 2), 20), b=1)
    assert obc.check_model(prior, X, y, key=key, draws=99, exposure=s).p_value > 0.1
    assert obc.check_model(prior, X, y, key=key, draws=99, exposure=s[::-1]).p_value == pytest.approx(0.01)
    bins = obc.finite_model([obc.discrete_population(p=[[0.5, 0.5], [0.2, 0.8]])])
    with pytest.raises(ValueError, match="exposure is for counts"):
        obc.check_model(bins, y, y, key=key, exposure=s)


@pytest.mark.slow
def test_a_check_at_one_exposure_is_that_of_the_prior_at_it(key):
    """The negative binomial's posterior then keeps its rows, and so has another form than its prior."""
    prior = obc.negative_binomial_model(a=[[10], [10]], b=1, size=[2.0])
    sample = [[25], [40], [12], [31], [70], [22]], [0, 1] * 3
    found = obc.check_model(prior, *sample, key=key, draws=19, exposure=4)
    expected = obc.check_model(obc.at_exposure(prior, 4), *sample, key=key, draws=19)
    np.testing.assert_allclose(jax.tree.leaves(found), jax.tree.leaves(expected), atol=1e-3)


@pytest.mark.slow
def test_the_spread_at_an_exposure_is_that_of_rescaled_rates(key):
    model, rescaled = (obc.poisson_model(a=[[22], [18]], b=np.array([[5], [2]]) / s) for s in (1, 4))
    options = {"key": key, "samples": 64, "draws": 64}
    for function in (obc.estimate_rms, obc.error_interval):
        found = function(model, obc.optimal_classifier(model), exposure=4, **options)
        expected = function(rescaled, obc.optimal_classifier(rescaled), **options)
        np.testing.assert_allclose(jax.tree.leaves(found), jax.tree.leaves(expected), 1e-4)


def test_the_filter_of_counts_is_a_ratio_of_evidences():
    rng, y = np.random.default_rng(0), np.arange(12) % 2
    s = 1e6 * np.exp(rng.normal(size=12))
    X = rng.poisson(s[:, None] / 1e6 * np.array([[20, 50, 0], [200, 50, 0]])[y] * rng.gamma(3, 1 / 3, (12, 3)))
    found = obc.feature_log_odds(X, y, family="negative_binomial", exposure=s, probability=0.5)
    for j in (0, 1):
        a, unit = X[:, j].mean(), s / s.mean()
        logs = [log_marginal(X[rows, j], unit[rows], a, 1, [0.5, 2, 8, 32]) for rows in (y == 0, y == 1, y >= 0)]
        assert found[j] == pytest.approx(logs[0] + logs[1] - logs[2], abs=1e-3)
    assert found[0] > found[1] > found[2] == -np.inf
    same, different = (obc.poisson_model(a=np.full((k, 1), X[:, 1].mean()), b=s.mean()) for k in (1, 2))
    own = obc.feature_log_odds(X, y, same=same, different=different, exposure=s)
    assert own[1] == pytest.approx(float(obc.feature_log_odds(X, y, family="poisson", exposure=s)[1]), abs=1e-3)
    with pytest.raises(ValueError, match="exposure is for counts"):
        obc.feature_log_odds(X, y, exposure=s)


def test_a_filtered_rule_of_counts_uses_their_evidence(key):
    """To a Gaussian filter, the second feature's two tight clusters differ more than the first's spread ones."""
    X, y = [[1, 100], [9, 100], [2, 100], [40, 101], [90, 101], [20, 101]], [0, 0, 0, 1, 1, 1]
    rule = obc.rules.optimal(obc.negative_binomial_model(a=[[10], [10]], b=1))
    assert obc.selected_features(obc.rules.filtered(1, rule)(key, X, y)).tolist() == [0]
    assert obc.feature_log_odds(X, y, shared=True).argmax() == 1

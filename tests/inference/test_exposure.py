"""Size factors in queries and errors, and the filter of counts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxobc as obc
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

"""Studies that hide training entries."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.impute import SimpleImputer

import jaxobc as obc
from tests import oracle

X, Y = oracle.random_sample(40, 2, 2)
HOLED = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)


def prior_of(covariance):
    return obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], dof=6, S=4, covariance=covariance, shared=True)


def test_the_wrapping_rules_impute_and_drop(key):
    lda, whole = obc.rules.lda(), ~np.isnan(HOLED).any(1)
    for wrapper, plain in (
        (obc.rules.imputed, (SimpleImputer().fit_transform(HOLED), Y)),
        (obc.rules.complete_rows, (X[whole], Y[whole])),
    ):
        found, expected = wrapper(lda)(key, HOLED, Y), lda(key, *plain)
        np.testing.assert_allclose(obc.discriminant(found, X), obc.discriminant(expected, X), atol=1e-4)
    with pytest.raises(ValueError, match="Column 1 of X has no observed value"):
        obc.rules.imputed(lda)(key, X * [1, np.nan], Y)


def test_parts_that_cannot_read_gaps_are_refused():
    prior = prior_of("diagonal")
    given = {"truth": obc.with_gaps(prior, 0.2), "rules": {"obc": obc.rules.optimal(prior)}, "sizes": [10]}
    for changes, message in (
        ({"rules": {"lda": obc.rules.lda()}}, r"rules\['lda'\] cannot read a sample with gaps.*imputed"),
        ({"rules": {"own": lambda key, X, y, weights, loss: None}}, "cannot read a sample with gaps"),
        ({"estimators": {"cv": obc.estimators.cross_validation()}}, r"estimators\['cv'\] cannot read"),
        ({"metrics": {"auc": obc.metrics.empirical_auc()}}, r"metrics\['auc'\] cannot read"),
        ({"truth": obc.with_gaps(obc.Dataset(X, Y), 0.2), "metrics": {"": obc.metrics.bayes_error()}}, "Bayes error"),
    ):
        with pytest.raises(ValueError, match=message):
            obc.Study(**given | changes)
    for truth, rate, message in (
        (prior, [0.1, 1.5], r"rate\[1\] is 1.5"),
        (prior, [0.1] * 3, "one for each feature"),
        (obc.discrete_model(beta=np.ones((2, 3))), 0.1, "needs real features"),
        (given["truth"], 0.1, "already has gaps"),
    ):
        with pytest.raises(ValueError, match=message):
            obc.with_gaps(truth, rate)


def test_entries_are_hidden_at_their_rates_and_a_rule_never_sees_the_zeros(key):
    def kept_share(key, X, y, weights, loss):
        """Its error on the data below is the share of rows that it was given, or NaN if it saw a zero."""
        boundary = jnp.where(X.min() > 0, 100 + weights.mean(), jnp.nan)
        return obc.linear_classifier(jnp.array([1.0, 0.0]), -boundary)

    steps = 100 + np.arange(2000) / 2000
    data = obc.Dataset(np.c_[np.r_[steps, 0.5], np.ones(2001)], [1] * 2000 + [0])
    rules = {"dropped": obc.rules.complete_rows(kept_share), "imputed": obc.rules.imputed(kept_share)}
    study = obc.Study(truth=obc.with_gaps(data, [0.2, 0.5]), rules=rules, sizes=[50])
    dropped, imputed = obc.simulate(key, study, trials=256).error[:, 0]
    assert abs(dropped.mean() - 0.8 * 0.5) < 4 * (0.24 / 50 / 256) ** 0.5 and (imputed > 0.999).all()


@pytest.mark.parametrize(
    "covariance", [pytest.param("spherical", marks=pytest.mark.slow), pytest.param("general", marks=pytest.mark.long)]
)
def test_the_bee_is_unbiased_and_the_obc_beats_its_rivals(key, covariance):
    prior = prior_of(covariance)
    best = obc.rules.optimal(prior)
    study = obc.Study(
        truth=obc.with_gaps(prior, 0.5),
        rules={"obc": best, "dropped": obc.rules.complete_rows(best)},
        estimators={"bee": obc.estimators.bayesian(prior)},
        sizes=[8],
        samples=64,
    )
    trials = obc.simulate(key, pickle.loads(pickle.dumps(study)), trials=(count := 400))
    error, estimate = np.asarray(trials.error[:, 0]), np.asarray(trials.estimate[:, 0, 0])
    assert (abs((estimate - error).mean(1)) < 4 * (estimate - error).std(1) / count**0.5).all()
    assert (error[1] - error[0]).mean() > 2 * (error[1] - error[0]).std() / count**0.5


@pytest.mark.slow
def test_a_rate_of_zero_gives_the_plain_study_and_a_sweep_takes_no_false_shortcut(key, tmp_path):
    prior = prior_of("spherical")
    given = {"rules": {"obc": obc.rules.optimal(prior)}, "sizes": [6, 10], "samples": 256, "draw": "points"}
    plain, whole, holed = (obc.Study(truth=t, **given) for t in (prior, *(obc.with_gaps(prior, r) for r in (0, 0.5))))
    plain, whole = (obc.simulate(key, each, trials=32) for each in (plain, whole))
    assert (abs(plain.error - whole.error) <= 5 * np.hypot(plain.error_stderr, whole.error_stderr) + 1e-4).all()
    swept = obc.sweep(key, holed, trials=32, out=tmp_path / "gaps.nc")["error_mean"]
    np.testing.assert_allclose(swept, jax.device_get(obc.simulate(key, holed, trials=32).error.mean(-1)), atol=1e-3)

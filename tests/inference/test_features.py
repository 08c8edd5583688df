"""Feature filtering, calibrated priors and the model check."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from tests import oracle


def test_log_odds_are_ratios_of_one_dimensional_evidences(x64):
    X, y = oracle.random_sample(12, 3, 4)
    same, different = {"nu": 2, "m": [[0.5]], "kappa": 4, "S": 3}, oracle.random_prior("general", False, 3, 1)

    def factors(X, same, different):
        return np.array(
            [oracle.log_evidence(different, x, y) - oracle.log_evidence(same, x, 0 * y) for x in X.T[..., None]]
        )

    priors = {"same": obc.gaussian_model(**same), "different": obc.gaussian_model(**different)}
    ours = obc.feature_log_odds(X, y, probability=0.2, **priors)
    np.testing.assert_allclose(ours, factors(X, same, different) + np.log(0.25), rtol=1e-9)
    defaults = ({"nu": 1, "m": np.zeros((classes, 1)), "kappa": 3, "S": 2} for classes in (1, 3))
    ours = obc.feature_log_odds(np.c_[1e9 * X + 5, np.full(12, 0.1)], y, probability=0.5)
    np.testing.assert_allclose(ours, [*factors(stats.zscore(X), *defaults), -np.inf], rtol=1e-9)


def test_calibration_recovers_the_prior_of_the_discarded_features():
    rng, y, found = np.random.default_rng(0), np.arange(12) % 2, []
    for _ in range(20):
        sd = np.sqrt(9 / rng.chisquare(6, 3000))
        X = 7 + sd * (rng.normal(size=(2, 3000))[y] / np.sqrt(0.5) + rng.normal(size=(12, 3000)))
        X[:, :5] = 1e6 * X[:, :5] + y[:, None]
        prior = obc.calibrated_model(X, y, np.arange(5))
        found.append([prior.nu[0], prior.m[0, 0], prior.kappa, prior.S[0]])
    assert prior.m.shape == (2, 5) and (stats.sem(found) < 0.02 * np.array([0.5, 7, 6, 9])).all()
    np.testing.assert_array_less(abs(np.mean(found, 0) - [0.5, 7, 6, 9]), 4 * stats.sem(found))
    with pytest.raises(ValueError, match="at least 3 discarded features"):
        obc.calibrated_model(X[:, :6], y, np.arange(5))


@pytest.mark.long
def test_cross_validation_selects_inside_each_fold(key):
    noise = obc.gaussian_population(mean=np.zeros((2, 500)), cov=1)
    estimators = {"cv": obc.estimators.cross_validation(5), "resub": obc.estimators.resubstitution()}
    study = obc.Study(
        truth=noise, rules={"filtered": obc.rules.filtered(2)}, estimators=estimators, sizes=[20], samples=64
    )
    results = obc.sweep(key, study, trials=200, progress=False).squeeze()
    assert abs(results["error_mean"] - 0.5) <= 4 * results["error_stderr"] + 1e-6
    assert (
        abs(results["estimate_mean"][0] - 0.5) < 4 * results["estimate_stderr"][0] and results["estimate_mean"][1] < 0.2
    )


def test_a_filtered_rule_is_its_rule_on_the_chosen_features():
    mean = np.outer([0, 3], np.arange(50) % 40 == 7)
    X, y = np.random.default_rng(0).normal(size=(30, 50)) + mean[np.arange(30) % 2], np.arange(30) % 2
    classifier, alone = obc.rules.filtered(2, obc.rules.lda())(None, X, y), obc.rules.lda()(None, X[:, [7, 47]], y)
    np.testing.assert_allclose(obc.discriminant(classifier, X), obc.discriminant(alone, X[:, [7, 47]]), rtol=1e-4)
    whole, part = (obc.gaussian_population(mean=each, cov=1) for each in (mean, mean[:, [7, 47]]))
    np.testing.assert_allclose(obc.true_error(whole, classifier).value, obc.true_error(part, alone).value, rtol=1e-4)


@pytest.mark.long
def test_the_check_has_its_stated_false_alarm_rate_and_finds_each_fault(key):
    prior = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], kappa=6, S=4, covariance="diagonal", shared=True)
    check = jax.jit(jax.vmap(lambda X, key: obc.check_model(prior, X, y, key=key, draws=99)))
    rng, y, count = np.random.default_rng(0), np.arange(60) % 2, 1000
    z, sd = rng.normal(size=(count, 60, 2)), np.sqrt(4 / rng.chisquare(6, (count, 1, 2)))
    means = (np.array([[0], [1]]) + sd * rng.normal(size=(count, 2, 2)) / np.sqrt(2))[:, y]
    p_values = np.asarray(check(means + sd * z, jax.random.split(key, count)).p_value)
    for level in (0.01, 0.05, 0.5):
        assert stats.binomtest(int((p_values <= level + 1e-6).sum()), count, level).pvalue > 1e-3
    faults = {
        "evidence": sd * z + 30,
        "skewness": rng.exponential(size=z.shape),
        "tails": np.sign(z) + z / 5,
        "correlation": z @ [[1, 1], [0, 0.5]],
        "unequal variances": z * (0.4 + y[:, None]),
    }
    for aspect, residuals in faults.items():
        result = check(means + residuals, jax.random.split(key, count))
        assert (result.p_value <= 0.05).mean() > 0.8 and np.median(result.scores[aspect]) > 2.5, aspect


def test_the_check_of_transformed_and_improper_priors(key):
    rng, y = np.random.default_rng(0), np.arange(150) % 2
    prior = obc.transform(obc.noninformative_model("jeffreys", classes=2, features=1), obc.log_scale())
    assert obc.check_model(prior, rng.lognormal(size=(150, 1)), y, key=key).p_value > 0.05
    assert obc.check_model(prior, np.exp(rng.exponential(size=(150, 1))), y, key=key).p_value < 0.01
    with pytest.raises(ValueError, match="outside the domain"):
        obc.check_model(prior, rng.normal(size=(150, 1)), y, key=key)

"""The Poisson-lognormal population against quadrature, and its model by the checked case and by calibration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxobc as obc
import jaxobc.testing

MEAN, COV = np.array([[1.0, 2.0], [1.5, 1.0]]), np.array([[0.6, 0.4], [0.4, 0.5]])


def two_class_prior(**options):
    return obc.poisson_lognormal_model(obc.gaussian_model(nu=2, m=MEAN, kappa=8, mean_covariance=COV), **options)


def test_the_density_against_a_grid():
    truth, points = obc.poisson_lognormal_population(mean=MEAN, cov=COV), np.array([[0, 0], [3, 9], [40, 1]])
    axis, step = np.linspace(-7, 7, 281, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    normal = np.array([stats.multivariate_normal(mean, COV).logpdf(grid) for mean in MEAN]) + 2 * np.log(step)
    counts = stats.poisson.logpmf(points[:, None, None], 1.5 * np.exp(grid))
    both, first = (special.logsumexp(normal + each, -1) for each in (counts.sum(-1), counts[..., 0]))
    found = obc.log_density(truth, [points] * 2, observed=np.array([[[1, 1]] * 3, [[1, 0]] * 3], bool), exposure=1.5)
    np.testing.assert_allclose(found, [both, first], atol=5e-3)


def test_counts_in_the_millions_have_the_density_of_their_logs():
    x, truth = np.array([4e6, 9e6]), obc.poisson_lognormal_population(mean=MEAN + 14, cov=COV)
    expected = [stats.multivariate_normal(mean + 14, COV).logpdf(np.log(x)) - np.log(x).sum() for mean in MEAN]
    np.testing.assert_allclose(obc.log_density(truth, x), expected, atol=5e-3)


def test_what_is_refused(key):
    prior, X = two_class_prior(), np.ones((2, 2))
    with pytest.raises(ValueError, match="needs key="):
        obc.update(prior, X, [0, 1])
    with pytest.raises(NotImplementedError, match="no evidence"):
        obc.log_evidence(prior, X, [0, 1])
    with pytest.raises(ValueError, match="must come from gaussian_model"):
        obc.poisson_lognormal_model(prior)


@pytest.mark.slow
def test_the_checked_case(key):
    """The last row has weight 0, and so must count for nothing."""
    prior = obc.poisson_lognormal_model(
        obc.gaussian_model(nu=1, m=[[1]], kappa=5, S=3), chains=16, draws=512, thinning=2
    )
    X, y, s = [[3], [0], [12], [5], [900]], [0] * 5, [1, 0.5, 2, 1, 1]
    posterior = obc.update(prior, X, y, exposure=s, weights=[1, 1, 1, 1, 0], key=key)
    assert posterior.r_hat < 1.01 and posterior.effective_draws > 4000
    each = np.exp(jax.vmap(lambda member: obc.log_density(member, [4], exposure=1.5))(posterior.members))
    stderr = each.reshape(16, -1).mean(1).std(ddof=1) / 4 / each.mean()
    assert abs(obc.log_density(obc.effective(posterior), [4], exposure=1.5)[0] + 2.327205) < 4 * stderr < 0.025
    for weights in ([1, 1, 1, 0.5, 0], [2, 1, 1, 1, 1]):
        with pytest.raises(ValueError, match="Repeat the rows"):
            obc.update(prior, X, y, exposure=s, weights=weights, key=key)


@pytest.mark.slow
def test_short_chains_warn_and_their_posterior_saves(key, tmp_path):
    X, y = obc.draw_sample(key, obc.poisson_lognormal_population(mean=MEAN, cov=COV), (6, 6))
    with pytest.warns(obc.MonteCarloWarning):
        posterior = obc.update(two_class_prior(chains=2, draws=8, thinning=1), X, y, key=key)
    for thing in (two_class_prior(), posterior):
        obc.save(tmp_path / "thing.nc", thing)
        assert jax.tree.all(jax.tree.map(np.array_equal, obc.load(tmp_path / "thing.nc"), thing))


@pytest.mark.essential
def test_simulation_based_calibration(key):
    """The truth's rank among the posterior's draws is uniform, with exposures and gaps, for the likelihood too."""
    prior, y = two_class_prior(chains=3, draws=5, thinning=32), np.arange(8) % 2
    s, observed = np.geomspace(0.2, 5, 8), np.arange(16).reshape(8, 2) % 7 != 3

    def ranks(key):
        keys = jax.random.split(key, 10)
        truth = obc.draw_population(keys[8], prior)
        X = jax.vmap(lambda key, y, s: obc.at_exposure(truth, s).sample(key, y))(keys[:8], y, s)

        def quantities(each):
            misfit = jnp.where(observed, jnp.log((X + 0.5) / s[:, None]) - each.mean[y], 0) ** 2
            spread = (misfit / jnp.diagonal(each.cov, axis1=1, axis2=2)[y]).sum()
            return jnp.concatenate([each.mean.ravel(), each.cov[:, [0, 0, 1], [0, 1, 1]].ravel(), spread[None]])

        draws = obc.update(prior, X, y, exposure=s, observed=observed, key=keys[9]).members
        return (jax.vmap(quantities)(draws) < quantities(truth)[None]).sum(0)

    found = np.asarray(jax.jit(jax.vmap(ranks))(jax.random.split(key, 800)))
    assert min(stats.chisquare(np.bincount(each, minlength=16)).pvalue for each in found.T) > 1e-3 / found.shape[1]


@pytest.mark.exhaustive
def test_the_laws_of_the_population(key):
    jaxobc.testing.check(obc.poisson_lognormal_population(mean=MEAN, cov=COV), key, samples=2**12)


@pytest.mark.long
def test_the_estimate_its_spread_the_roc_and_a_study(key):
    prior = two_class_prior(chains=4, draws=8, thinning=8)
    rules, estimators = {"obc": obc.rules.optimal(prior)}, {"bee": obc.estimators.bayesian(prior)}
    results = obc.sweep(key, obc.Study(truth=prior, rules=rules, estimators=estimators, sizes=[8], samples=64), 256)
    assert abs(results["estimate_bias"].item()) < 4 * results["estimate_bias_stderr"].item() < 0.03

    truth = obc.poisson_lognormal_population(mean=MEAN, cov=COV)
    posterior = obc.update(two_class_prior(draws=32), *obc.draw_sample(key, truth, (40, 40)), key=key)
    rule, options = obc.optimal_classifier(posterior), {"key": key, "samples": 1024}
    estimate, rms = obc.estimate_error(posterior, **options), obc.estimate_rms(posterior, key=key, samples=64)
    assert abs(obc.true_error(truth, rule, **options).value - estimate.value) < 3 * rms.value < 0.15
    expected, true = (obc.roc(source, rule, fpr=[0.2], **options).tpr[0] for source in (posterior, truth))
    assert abs(expected - true) < 0.15


def test_an_update_takes_its_chains_and_draws(key):
    posterior = jax.eval_shape(lambda: obc.update(two_class_prior(), [[1, 2]], [0], key=key, chains=3, draws=5))
    assert (posterior.chains, posterior.log_weights.shape) == (3, (15,))

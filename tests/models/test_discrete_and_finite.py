"""The discrete and finite models, against enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxobc as obc
from tests import oracle
from tests.families import Table


def test_discrete_posterior_evidence_and_errors(x64):
    beta, loss = np.array([[1, 2, 0.5, 1], [3, 1, 1, 1], [1, 1, 2, 4]]), np.array([[0, 2, 1], [1, 0, 3], [2, 1, 0.5]])
    x, y = np.array([0, 1, 1, 2, 0, 2, 1]), np.array([0, 0, 0, 1, 1, 2, 2])
    counts = np.histogram2d(y, x, [range(4), range(5)])[0]
    prior = obc.discrete_model(beta=beta, alpha=[1, 2, 3])
    posterior = obc.update(prior, np.r_[x, np.nan], np.r_[y, 9], weights=[1] * 7 + [0], sampling="random")
    np.testing.assert_array_equal(posterior.beta, beta + counts)
    log_beta = [special.gammaln(b).sum() - special.gammaln(b.sum(1)).sum() for b in (beta + counts, beta)]
    np.testing.assert_allclose(obc.log_evidence(prior, x, y), log_beta[0] - log_beta[1], rtol=1e-12)

    p, alpha = (beta + counts) / (beta + counts).sum(1, keepdims=True), np.array([4, 4, 5])
    np.testing.assert_allclose(
        np.exp(obc.log_density(obc.effective(posterior), 3)), beta[:, 3] / (beta + counts).sum(1)
    )
    tables = list(itertools.product(range(3), repeat=4))
    errors = [alpha / 13 @ (p * loss[list(table)].T).sum(1) for table in tables]
    best = tables[np.argmin(errors)]
    assert tuple(obc.predict(obc.optimal_classifier(posterior, loss=loss), range(4)).tolist()) == best
    np.testing.assert_allclose(obc.estimate_error(posterior, loss=loss, method="exact").value, min(errors), rtol=1e-12)

    costs = loss[list(best)].T
    means, moments = (p * costs).sum(1), stats.dirichlet(alpha).cov() + np.outer(alpha, alpha) / 169
    variances = [cost @ stats.dirichlet(b).cov() @ cost for cost, b in zip(costs, beta + counts, strict=True)]
    expected = (moments * (np.outer(means, means) + np.diag(variances))).sum() - min(errors) ** 2
    np.testing.assert_allclose(obc.estimate_mse(posterior, loss=loss, method="exact").value, expected, rtol=1e-10)


@pytest.mark.parametrize(("classes", "bins", "rows"), [(2, 7, 20), (5, 13, 150)])
def test_uniform_priors_give_the_histogram_rule_ties_included(classes, bins, rows):
    rng = np.random.default_rng(0)
    x, y = rng.integers(bins, size=(300, rows)), rng.integers(classes, size=(300, rows))
    prior = obc.discrete_model(beta=np.ones((classes, bins)), alpha=bins)

    def decisions(x, y):
        return obc.predict(obc.optimal_classifier(obc.update(prior, x, y, sampling="random")), np.arange(bins))

    votes = [
        np.histogram2d(*pair, [range(classes + 1), range(bins + 1)])[0].argmax(0) for pair in zip(y, x, strict=True)
    ]
    np.testing.assert_array_equal(jax.vmap(decisions)(x, y), votes)


def test_a_sweep_on_discrete_data(key):
    rules = {"obc": obc.rules.optimal(obc.discrete_model(beta=np.ones((2, 3))))}
    data = obc.Dataset([0, 0, 0, 1, 2, 2], [0, 0, 0, 1, 1, 1], bins=3)
    errors = obc.simulate(key, obc.Study(truth=data, rules=rules, sizes=[(1, 1)]), trials=50).error
    assert set(errors.ravel().tolist()) == {0.25, 0.5}  # the bin of class 1 that was not seen ties, and goes to 0


def test_discrete_draws(key):
    p = np.array([[0, 0.5, 0, 0.2, 0.3, 0], [0.1, 0.1, 0.2, 0, 0.1, 0.5]])
    x, y = map(np.asarray, obc.draw_sample(key, obc.discrete_population(c=[0.3, 0.7], p=p), 50_000))
    observed, expected = np.bincount(6 * y + x, minlength=12), (50_000 * p * [[0.3], [0.7]]).ravel()
    assert not observed[expected == 0].any()
    assert stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-4


def test_discrete_edges():
    prior = obc.discrete_model(beta=np.ones((2, 3)))
    gaps = obc.discrete_population(p=[[1, 0, 0], [0, 1, 0]])
    for message, call in {
        r"bins from 0 to 2, but X\[1\] is 3": lambda: obc.update(prior, [0, 3], [0, 1]),
        "bins from 0 to 2, but x is -1": lambda: obc.predict_proba(prior, -1),
        "x is 0.5": lambda: obc.predict(obc.optimal_classifier(prior), 0.5),
        "Bin 2 has probability 0": lambda: obc.predict_proba(gaps, [0, 2]),
        r"p\[1\] must sum to 1": lambda: obc.discrete_population(p=[[1, 0], [1, 1]]),
        "improper in class 1": lambda: obc.estimate_error(obc.discrete_model(beta=[[1, 1], [0, 0]])),
        "needs a proper prior": lambda: obc.log_evidence(obc.discrete_model(beta=[[1, 0], [1, 1]]), [0], [0]),
        "needs real features": lambda: obc.transform(prior, obc.log_scale()),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert jax.jit(obc.predict)(obc.optimal_classifier(prior), jnp.array([0, 3, -1])).tolist() == [0, -1, -1]
    masses = jax.vmap(lambda x: obc.update(prior, x, [0]).beta.sum())(jnp.array([[1], [7]]))
    np.testing.assert_array_equal(masses, [7, np.nan], equal_nan=True)
    assert obc.predict(obc.bayes_classifier(gaps), range(3)).tolist() == [0, 1, 0]
    assert obc.discriminant(obc.bayes_classifier(gaps), range(3)).tolist() == [-np.inf, np.inf, 0]
    masked = obc.discrete_model(beta=[[0, 0], [1, 3]], c=[0, 1])
    assert obc.estimate_error(masked).value == 0 == obc.estimate_mse(masked).value


MEANS, VARIANCES, C = np.array([[0, 1], [0.5, 2], [1, -1]]), np.array([1, 2, 0.5]), np.array([0.5, 0.3, 0.8])


def three_members(weights=(2, 1, 1)):
    members = zip(MEANS, VARIANCES, C, strict=True)
    return obc.finite_model(
        [obc.gaussian_population(c=[c, 1 - c], mean=m[:, None], cov=v) for m, v, c in members], weights
    )


@pytest.mark.parametrize("sampling", ["random", "stratified"])
def test_finite_posterior_and_errors(x64, sampling):
    x, y, c = np.array([0.2, 1.1, -0.3]), np.array([0, 1, 1]), np.stack([C, 1 - C], 1)
    likelihoods = stats.norm.pdf(x, MEANS[:, y], VARIANCES[:, None] ** 0.5).prod(1) * [0.5, 0.25, 0.25]
    np.testing.assert_allclose(obc.log_evidence(three_members(), x[:, None], y), np.log(likelihoods.sum()), rtol=1e-12)
    weights = likelihoods * (c[:, y].prod(1) if sampling == "random" else 1)
    weights /= weights.sum()
    posterior = obc.update(three_members(), x[:, None], y, sampling=sampling)
    np.testing.assert_allclose(posterior.weights, weights, rtol=1e-12)
    joint = weights @ (c * stats.norm.pdf(0.4, MEANS, VARIANCES[:, None] ** 0.5))
    np.testing.assert_allclose(obc.predict_proba(posterior, [0.4]), joint / joint.sum(), rtol=1e-12)

    rule = obc.linear_classifier([1.0], -0.4)
    errors = (c * stats.norm.cdf([1, -1] * (MEANS - 0.4) / VARIANCES[:, None] ** 0.5)).sum(1)
    np.testing.assert_allclose(obc.estimate_error(posterior, rule).value, weights @ errors, rtol=1e-12)
    np.testing.assert_allclose(obc.estimate_mse(posterior, rule).value, np.cov(errors, aweights=weights, ddof=0))
    interval = obc.error_interval(posterior, rule, level=0.6)
    quantiles = np.quantile(errors, [0.2, 0.8], weights=weights, method="inverted_cdf")
    np.testing.assert_allclose([interval.low, interval.high], quantiles, rtol=1e-12)


def test_posterior_draws_give_the_conjugate_obc(key):
    model, (x, _) = obc.gaussian_model(**oracle.random_prior("general", True)), oracle.random_sample(5)
    members = jax.vmap(obc.draw_population, (0, None))(jax.random.split(key, 20_000), model)
    densities = np.exp(jax.vmap(obc.log_density, (0, None))(members, x))
    gap = np.exp(obc.log_density(obc.effective(obc.finite_model(members)), x)) - np.exp(
        obc.log_density(obc.effective(model), x)
    )
    assert (abs(gap) < 4 * stats.sem(densities)).all()


def test_finite_edges():
    members = [obc.discrete_population(p=[p, [0.5, 0.5]]) for p in ([1, 0], [0, 1])]
    model, line = obc.finite_model(members), obc.gaussian_population(mean=[[0], [1]], cov=1)
    assert obc.update(model, [1, 0], [0, 1]).weights.tolist() == [0, 1]
    for message, call in {
        "could have produced the sample: row 2": lambda: obc.update(model, [0, 1, 1], [0, 1, 0]),
        "could have produced": lambda: obc.log_evidence(model, [0, 1], [0, 0]),
        "needs sampling='random'": lambda: obc.update(three_members(), [[0.0]], [0]),
        "beyond the range or precision": lambda: obc.predict_proba(three_members(), [1e12]),
        "has 2 classes and 2 bins": lambda: obc.finite_model([members[0], line]),
        "of one kind and shape": lambda: obc.finite_model([line, obc.transform(line, obc.log_scale())]),
        "weights must not be negative": lambda: obc.finite_model(members, [1, -1]),
        "must be a list of populations": lambda: obc.finite_model(members[0]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    weights = jax.vmap(lambda x: obc.update(model, x, [0, 0]).weights)(jnp.array([[0, 0], [0, 1]]))
    np.testing.assert_array_equal(weights, [[1, 0], [np.nan, np.nan]], equal_nan=True)


def test_a_finite_model_of_a_users_populations_says_which_row_rules_it_out():
    model = obc.finite_model([Table(c=[0.5, 0.5], p=[[p, 1 - p, 0.0]] * 2) for p in (0.25, 0.5)])
    with pytest.raises(ValueError, match="row 1 rules out the last"):
        obc.update(model, [0, 2], [0, 1])

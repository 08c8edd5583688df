"""Model averaging against the chain rule, the law of total variance, and a worked case."""

import dataclasses
import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxobc as obc
from jaxobc.sklearn import OptimalBayesianClassifier
from tests import oracle
from tests.families import MEANS, Means

X, Y = oracle.random_sample(9)
LINE = obc.linear_classifier([1.0, 0.5], -0.6)
KINDS = [
    oracle.random_prior(*each, seed=i) | {"c": [0.4, 0.6]}
    for i, each in enumerate([("general", True), ("diagonal", False), ("known", False)])
]


def worked_case():
    members = [obc.gaussian_model(nu=1, m=[[0], [2]], kappa=4, S=3, shared=shared) for shared in (True, False)]
    return obc.update(obc.mixture_model(members), [[0], [1], [-1], [2], [5], [0], [3]], [0, 0, 0, 1, 1, 1, 1])


def test_the_worked_case(x64):
    posterior, rule = worked_case(), obc.linear_classifier([1], -1)
    found = posterior.weights[0], obc.predict_proba(posterior, [1.0])[1]
    found += obc.estimate_error(posterior, rule).value, obc.estimate_mse(posterior, rule).value
    np.testing.assert_allclose(found, [0.3972624332, 0.4264108182, 0.1922840308, 0.0095349968], rtol=2e-8)


def test_the_sampled_mse_includes_the_variance_within_members(key):
    mse = obc.estimate_mse(worked_case(), obc.linear_classifier([1], -1), key=key, method="sampled", draws=4096)
    assert abs(mse.value - 0.0095349968) < 4 * mse.stderr < 0.002


def test_models_of_unlike_kinds_are_weighed_by_their_evidence():
    prior = obc.mixture_model([obc.gaussian_model(**each) for each in KINDS], [1, 2, 3])
    logs = np.log([1 / 6, 2 / 6, 3 / 6]) + [oracle.log_evidence(each, X, Y) for each in KINDS]
    posterior, weights = obc.update(prior, X, Y), special.softmax(logs)
    np.testing.assert_allclose(posterior.weights, weights, 1e-4)
    assert posterior.effective_members == pytest.approx(1 / (weights**2).sum(), rel=1e-4)
    assert obc.log_evidence(prior, X, Y) == pytest.approx(special.logsumexp(logs), rel=1e-5)
    densities = np.exp([oracle.log_density(oracle.update(each, X, Y), X) for each in KINDS])
    joint = np.tensordot(weights, densities, 1) * [0.4, 0.6]
    np.testing.assert_allclose(obc.predict_proba(posterior, X), joint / joint.sum(1, keepdims=True), 1e-4)


def test_a_stack_averages_over_a_hyperparameter():
    nus = np.array([0.1, 1.0, 10.0])
    stack = jax.vmap(lambda nu: obc.gaussian_model(**KINDS[0] | {"nu": nu}))(nus)
    weights = special.softmax([oracle.log_evidence(KINDS[0] | {"nu": nu}, X, Y) for nu in nus])
    halves = obc.update(obc.update(obc.mixture_model(stack), X[:4], Y[:4]), X[4:], Y[4:])
    np.testing.assert_allclose(halves.weights, weights, 1e-4)
    posteriors = [oracle.update(KINDS[0] | {"nu": nu}, X, Y) for nu in nus]
    errors = [oracle.linear_error(each, np.array([1, 0.5]), -0.6, 1 - np.eye(2)) for each in posteriors]
    assert obc.estimate_error(halves, LINE).value == pytest.approx(weights @ errors, rel=1e-4)


def test_a_users_model_and_a_mixture_can_be_members():
    twin, other = obc.gaussian_model(**MEANS, covariance="known", Sigma=1), obc.gaussian_model(**KINDS[0])
    nested = obc.mixture_model([obc.mixture_model([Means(**MEANS), other]), twin], [2, 1])
    flat = obc.mixture_model([twin, other], [2, 1])
    chex.assert_trees_all_close(*(obc.predict_proba(obc.update(each, X, Y), X) for each in (nested, flat)), rtol=1e-4)


@pytest.mark.slow
def test_a_member_that_the_data_rule_out_gets_no_weight():
    normal = obc.gaussian_model(**KINDS[0])
    positive = obc.transform(normal, obc.log_scale())
    prior = obc.mixture_model([positive, normal, obc.mixture_model([positive])])
    posterior = obc.update(prior, X, Y)
    assert posterior.weights.tolist() == [0, 1, 0]
    np.testing.assert_allclose(obc.predict_proba(posterior, X), obc.predict_proba(obc.update(normal, X, Y), X), 1e-5)
    assert obc.log_evidence(prior, X, Y) == pytest.approx(oracle.log_evidence(KINDS[0], X, Y) - np.log(3), rel=1e-5)
    with pytest.raises(ValueError, match=r"In member 0 .* outside the domain"):
        obc.update(obc.mixture_model([positive, positive]), X, Y)
    certain, vague = obc.finite_model([obc.discrete_population(p=np.eye(2))]), obc.discrete_model(beta=np.ones((2, 2)))
    weights = [obc.update(obc.mixture_model([certain, vague]), [bin_], [0]).weights for bin_ in (0, 1)]
    np.testing.assert_allclose(weights, [[2 / 3, 1 / 3], [0, 1]], 1e-6)


def test_bad_members_are_named():
    flat, proper = obc.noninformative_model("jeffreys", classes=2, features=2), obc.gaussian_model(**KINDS[0])
    with pytest.raises(ValueError, match="In member 1 of the mixture"):
        obc.update(obc.mixture_model([proper, flat]), X, Y, sampling="stratified")
    with pytest.raises(ValueError, match=r"models\[1\] has 2 classes and 2 bins"):
        obc.mixture_model([proper, obc.discrete_model(beta=np.ones((2, 2)))])
    with pytest.raises(ValueError, match="needs sampling="):
        obc.update(obc.mixture_model([proper, obc.gaussian_model(**KINDS[0] | {"c": [0.9, 0.1]})]), X, Y)


@pytest.mark.long
def test_under_its_own_prior_the_estimate_is_unbiased_and_its_mse_is_the_real_one(key):
    members = [obc.gaussian_model(nu=nu, m=[[0, 0], [1, 1]], kappa=6, S=3, shared=nu < 1) for nu in (0.5, 8)]
    prior = obc.mixture_model(members)
    study = obc.Study(
        truth=prior,
        rules={"lda": obc.rules.lda()},
        estimators={"bee": obc.estimators.bayesian(prior)},
        metrics={"mse": obc.metrics.conditional_mse(prior)},
        sizes=[8],
    )
    trials = obc.simulate(key, study, 20_000)
    gaps = np.ravel(trials.estimate) - np.ravel(trials.error)
    for terms in (gaps, gaps**2 - np.ravel(trials.metric)):
        assert abs(terms.mean()) < 4 * terms.std() / len(terms) ** 0.5


def test_a_finite_model_warns_once_its_weights_have_collapsed():
    make = jax.vmap(lambda gap: obc.gaussian_population(mean=jnp.array([[0.0, 0], [1, 1]]) * gap, cov=1.0))
    prior = obc.finite_model(make(jnp.linspace(-20, 20, 40)))
    posterior = obc.update(prior, X, Y, weights=np.full(9, 30))
    assert prior.effective_members == pytest.approx(40) and posterior.effective_members < 1.1
    for function in (obc.estimate_rms, obc.error_interval):
        with pytest.warns(obc.CollapseWarning, match="40 members count as 1") as caught:
            function(posterior, LINE)
        assert caught[0].filename == __file__
    with pytest.warns(obc.CollapseWarning):
        obc.estimate_rms(obc.mixture_model([posterior, prior]), LINE, key=jax.random.key(0), draws=16)
    with warnings.catch_warnings(action="error"):
        assert obc.estimate_rms(prior, LINE).value > 100 * jax.jit(obc.estimate_rms)(posterior, LINE).value


def test_a_total_tells_which_multinomial_member_a_point_is_from(key):
    p = np.array([[0.7, 0.3], [0.3, 0.7]])
    few, many = obc.multinomial_population(p=p, total=5), obc.multinomial_population(p=p[::-1], total=20)
    mixed = obc.mixture_population([few, many])
    errors = [stats.binom.pmf(np.arange(n + 1), n, p[:, :1]).min(0).sum() / 2 for n in (5, 20)]
    found = obc.bayes_error(mixed, key=key)
    assert abs(found.value - np.mean(errors)) < 4 * found.stderr < 0.005
    with pytest.raises(ValueError, match="only points of its own total"):
        obc.predict_proba(mixed, [[3, 4]])
    nested = obc.mixture_population([obc.mixture_population([few, few]), obc.poisson_population(rate=[[1, 2]] * 2)])
    points = np.array([[4, 1], [4, 2]])
    whole = stats.poisson.pmf(points, [1, 2]).prod(1)[:, None] + [stats.binom.pmf(4, 5, p[:, 0]), [0, 0]]
    np.testing.assert_allclose(obc.log_density(nested, points), np.log(whole / 2), rtol=1e-5)


def test_densities_given_a_total_are_not_weighed_against_others():
    ones = np.ones((2, 2))
    poisson, multinomial = obc.poisson_model(a=ones, b=1), obc.multinomial_model(beta=ones, total=5)
    finite = obc.finite_model([obc.multinomial_population(p=ones / 2, total=5)])
    for members in [multinomial, poisson], [finite, poisson], [multinomial, obc.multinomial_model(beta=ones, total=9)]:
        with pytest.raises(ValueError, match="given the rows' totals"):
            obc.mixture_model(members)
    with pytest.raises(ValueError, match="give each multinomial_population its total="):
        obc.mixture_population([obc.multinomial_population(p=ones / 2), obc.poisson_population(rate=ones)])


def test_a_blend_has_no_evidence_to_weigh_it_by():
    blend = OptimalBayesianClassifier().fit(X, Y).prior_
    with pytest.raises(NotImplementedError, match="A blend has no evidence"):
        obc.log_evidence(blend, X, Y)
    with pytest.raises(NotImplementedError, match="A blend has no evidence"):
        obc.update(obc.mixture_model([blend, blend]), X, Y, sampling="random")


def test_a_blend_answers_for_its_members():
    blend = OptimalBayesianClassifier().fit(X, Y).prior_.base
    assert not blend.is_batch() and jax.tree.map(lambda leaf: np.stack([leaf, leaf]), blend).is_batch()
    with pytest.raises(ValueError, match="no hyperparameters that can be tuned"):
        obc.unconstrain(blend)

    first, *others = blend.members
    improper = dataclasses.replace(blend, members=(dataclasses.replace(first, nu=0 * first.nu), *others))
    with pytest.raises(ValueError, match="class 0 has nu = 0 and no points"):
        improper.diagnose()

    def guarded(alpha):
        members = dataclasses.replace(first, c=None, alpha=alpha), *others
        return dataclasses.replace(blend, members=members).guard_boundary_gradient().members[0].alpha.sum()

    with pytest.raises(NotImplementedError, match="exactly 0"):
        jax.grad(guarded)(jnp.array([0.0, 1.0]))

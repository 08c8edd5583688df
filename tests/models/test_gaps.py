"""Gaussian models on rows with gaps, against worked cases and against integrals over the hidden entries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

import jaxobc as obc
import jaxobc.testing
from tests import oracle

NAN, S = np.nan, [[4, 1], [1, 3]]
ROWS = np.array([[1, 2], [0, -1], [2, 1], [-1, NAN], [3, NAN], [NAN, 0.5]])
CASES = {  # log f(1, 1) and the evidence
    "diagonal": (-2.2427063722, -18.8776204521),
    "spherical": (-2.0520181445, -20.1781840413),
    "known": (-3.2384384616, -17.5679964240),
    "general": (-2.1886204744, -16.9591623038),
}
X, Y = oracle.random_sample(12, 2, 3)
PROBES = oracle.random_sample(4, 2, 3, seed=5)[0]


def hiding(*entries):
    mask = np.ones(X.shape, bool)
    mask[tuple(np.transpose(entries))] = False
    return mask


NESTED, CROSSED = hiding((0, 0), (1, 0), (1, 2)), hiding((0, 0), (1, 2))


def case_prior(covariance):
    scale = {"Sigma": S} if covariance == "known" else {"kappa": 6, "S": S}
    return obc.gaussian_model(nu=1, m=[[0, 0]], covariance=covariance, **scale)


def prior_of(covariance="general", shared=False, **changes):
    return obc.gaussian_model(**oracle.random_prior(covariance, shared, 2, 3) | changes)


def logs(model, x=PROBES, observed=None):
    return np.asarray(obc.log_density(obc.effective(model), x, observed=observed))


def by_quadrature(function, mask, points, nodes):
    """The log of the integral of exp(function(points)) over the hidden entries."""
    t, count = np.linspace(-3.6, 3.6, nodes), (~mask).sum()
    grid = np.stack(np.meshgrid(*[t] * count), -1).reshape(-1, count)
    filled = np.tile(points, (len(grid),) + (1,) * points.ndim)
    filled[:, ~mask] = 1.5 * np.sinh(grid)
    steps = np.log(1.5 * np.cosh(grid) * (t[1] - t[0])).sum(1)
    return scipy.special.logsumexp(np.asarray(function(filled)).T + steps, -1)


def integrated(prior, mask, nodes):
    """The evidence, and the predictive log densities at one probe, from those of whole samples."""

    def both(points):
        evidence = obc.log_evidence(prior, points, Y)
        return evidence + jnp.pad(obc.log_density(obc.effective(obc.update(prior, points, Y)), PROBES[0]), (1, 0))

    evidence, *joint = by_quadrature(jax.jit(jax.vmap(both)), mask, X, nodes)
    return evidence, np.array(joint) - evidence


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("covariance", CASES)
def test_the_worked_case(covariance, precision):
    rows = ROWS[:5] if covariance == "general" else ROWS
    with jax.enable_x64(precision == "float64"):
        given = case_prior(covariance), rows, np.zeros(len(rows), int)
        density = logs(obc.update(*given, observed=~np.isnan(rows)), [1, 1])[0]
        found = density, obc.log_evidence(*given, observed=~np.isnan(rows))
    np.testing.assert_allclose(found, CASES[covariance], atol=1e-9 if precision == "float64" else 2e-5)


def test_the_worked_case_by_gibbs(key):
    posterior = obc.update(case_prior("general"), ROWS, [0] * 6, observed=~np.isnan(ROWS), key=key, draws=512)
    members = jax.vmap(obc.effective)(posterior.members)
    densities = np.exp(jax.vmap(obc.log_density, (0, None))(members, np.ones(2)))[:, 0]
    scales = np.sqrt(jax.vmap(lambda t: t.scale.sum())(members))
    tails = scipy.stats.t.sf((3 - members.mean.sum((1, 2))) / scales, members.dof[:, 0])
    for values, expected, doubt in ((densities, np.exp(-2.1319675398), 0), (tails, 0.22396, 0.00017)):
        stderr = values.reshape(8, -1).mean(1).std(ddof=1) / 8**0.5
        assert abs(values.mean() - expected) < 4 * np.hypot(stderr, doubt) < 0.004
    np.testing.assert_allclose(logs(posterior, [1, 1]), np.log(densities.mean()), rtol=1e-5)
    assert posterior.r_hat < 1.01 and posterior.effective_draws > 2000


@pytest.mark.parametrize(
    ("covariance", "shared"),
    [pytest.param(*each, marks=() if each[1] else pytest.mark.slow) for each in oracle.STRUCTURES],
)
def test_exact_routes_integrate_out_the_gaps(x64, covariance, shared):
    prior, mask = prior_of(covariance, shared), NESTED if covariance == "general" else CROSSED
    evidence, density = integrated(prior, mask, 41)
    np.testing.assert_allclose(obc.log_evidence(prior, X, Y, observed=mask), evidence, atol=1e-4)
    np.testing.assert_allclose(logs(obc.update(prior, X, Y, observed=mask))[0], density, atol=1e-4)


@pytest.mark.parametrize("route", ["monotone", "diagonal", "known"])
def test_random_labels_count_once_in_the_evidence(route):
    covariance, mask = ROUTES[route]
    prior = prior_of(covariance, True, c=[0.3, 0.7])
    random, stratified = (obc.log_evidence(prior, X, Y, observed=mask, sampling=s) for s in ("random", "stratified"))
    np.testing.assert_allclose(random - stratified, np.log([0.3, 0.7])[Y].sum(), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_gibbs_agrees_with_the_exact_route_and_counts_a_weight_as_copies(key, shared):
    prior, weights = prior_of(shared=shared, c=None, alpha=1), np.array([6, 3, 0] + [1] * 9)
    mask = hiding((0, 0), (1, 0), (1, 2), (2, 1), (3, 0), (3, 1), (3, 2))
    given = {"weights": weights, "sampling": "random"}
    exact = obc.update(prior, X, Y, observed=mask, **given)
    drawn = jax.jit(lambda mask: obc.update(prior, X, Y, observed=mask, key=key, draws=256, **given))(mask)
    chains = np.exp(jax.vmap(lambda each: obc.log_density(obc.effective(each), PROBES))(drawn.members))
    chains = chains.reshape(8, -1, 4, 2).mean(1)
    assert (abs(chains.mean(0) - np.exp(logs(exact))) <= 5 * chains.std(0, ddof=1) / 8**0.5 + 1e-7).all()
    np.testing.assert_allclose(obc.effective(drawn).c, (np.bincount(Y, weights) + 1) / (weights.sum() + 2), rtol=1e-5)
    np.testing.assert_allclose(obc.effective(exact).c, obc.effective(drawn).c, rtol=1e-5)


@pytest.mark.parametrize("covariance", CASES)
def test_batches_masks_without_gaps_and_far_data_change_nothing(x64, covariance):
    prior, mask = prior_of(covariance, True), hiding((0, 0), (7, 0), (7, 2))
    whole, halves = obc.update(prior, X, Y, observed=mask), [np.arange(12) < 6, np.arange(12) >= 6]
    first = obc.update(prior, X, Y, observed=mask, weights=halves[0])
    np.testing.assert_allclose(logs(obc.update(first, X, Y, observed=mask, weights=halves[1])), logs(whole))
    parts = [obc.log_evidence(m, X, Y, observed=mask, weights=w) for m, w in zip((prior, first), halves, strict=True)]
    np.testing.assert_allclose(sum(parts), obc.log_evidence(prior, X, Y, observed=mask))
    assert type(obc.update(prior, X, Y, observed=np.ones(3, bool))) is type(prior)
    if covariance != "general":
        traced = jax.jit(lambda mask: obc.update(prior, X, Y, observed=mask))(np.ones(X.shape, bool))
        np.testing.assert_allclose(logs(traced), logs(obc.update(prior, X, Y)))
        kept = np.array([True, False, True])
        np.testing.assert_allclose(logs(obc.marginal(whole, kept), PROBES[:, kept]), logs(whole, observed=kept))


@pytest.mark.slow
def test_queries_with_gaps_after_nested_gaps(x64):
    posterior = obc.update(prior_of(), X, Y, observed=hiding(*((i, 0) for i in range(6)), (0, 2), (1, 2), (2, 2)))
    assert posterior.order == (1, 2, 0)
    for mask, tolerance in (([0, 1, 0], 1e-5), ([0, 1, 1], 1e-5), ([1, 1, 0], 3e-3), ([1, 0, 0], 3e-3)):
        mask = np.array(mask, bool)
        expected = by_quadrature(lambda x: logs(posterior, x), mask, PROBES[0], 101)
        np.testing.assert_allclose(logs(posterior, np.where(mask, PROBES[0], NAN), mask), expected, atol=tolerance)


@pytest.mark.parametrize("covariance", CASES)
def test_an_improper_prior_needs_enough_of_each_feature(covariance):
    known = {"Sigma": 1} if covariance == "known" else {}
    prior = obc.noninformative_model("jeffreys", classes=2, features=3, covariance=covariance, shared=True, **known)
    near, far = (logs(obc.update(prior, X + shift, Y, observed=NESTED), PROBES + shift) for shift in (0, 1000))
    np.testing.assert_allclose(far, near, rtol=2e-3)
    mask = np.ones(X.shape, bool)
    mask[Y == 1, 2] = False
    with pytest.raises(ValueError, match=r"improper in feature 2 of class 1|features \[0, 1, 2\].*class 1"):
        obc.effective(obc.update(prior, X, Y, observed=mask))


@pytest.mark.slow
def test_gibbs_says_what_it_needs(key):
    prior = prior_of(shared=True)
    with pytest.raises(ValueError, match="pass key="):
        obc.update(prior, X, Y, observed=CROSSED)
    with pytest.raises(NotImplementedError, match=r"no evidence.*diagonal"):
        obc.log_evidence(prior, X, Y, observed=CROSSED)
    with pytest.raises(ValueError, match=r"whole weight, but weights\[1\] is 0.5"):
        obc.update(prior, X, Y, observed=CROSSED, key=key, weights=[1, 0.5] + [1] * 10)
    flat = obc.noninformative_model("flat", classes=2, features=3, shared=True)
    with pytest.raises(ValueError, match="complete rows that alone make it proper"):
        obc.update(flat, X, Y, observed=CROSSED, key=key, weights=[1] * 6 + [0] * 6)
    with pytest.warns(UserWarning, match="Take more draws"):
        obc.update(prior, X, Y, observed=CROSSED, key=key, chains=2, draws=8)


ROUTES = {
    "diagonal": ("diagonal", CROSSED),
    "spherical": ("spherical", CROSSED),
    "known": ("known", CROSSED),
    "monotone": ("general", NESTED),
    "gibbs": ("general", CROSSED),
}


def posterior_by(route, shared=False):
    covariance, mask = ROUTES[route]
    return obc.update(prior_of(covariance, shared), X, Y, observed=mask, key=jax.random.key(0))


@pytest.mark.exhaustive
@pytest.mark.parametrize("route", ROUTES)
def test_a_posterior_is_an_ordinary_model(key, tmp_path, route):
    posterior, few = posterior_by(route), {"key": key, "samples": 256}
    best = obc.optimal_classifier(posterior)
    error, rms = obc.estimate_error(posterior, **few), obc.estimate_rms(posterior, draws=32, **few)
    plane = obc.linear_classifier(posterior_by("known").m[1] - posterior_by("known").m[0], 0.0)
    drawn = jax.vmap(lambda key: obc.true_error(obc.draw_population(key, posterior), plane).value)
    errors, of_plane = drawn(jax.random.split(key, 4096)), obc.estimate_error(posterior, plane, key=key)
    assert abs(errors.mean() - of_plane.value) < 4 * np.hypot(errors.std() / 64, of_plane.stderr)
    assert error.value < of_plane.value + 4 * error.stderr and 0 < rms.value < 0.2
    curve = obc.roc(posterior, best, **few)
    assert (curve.tpr >= curve.fpr - 0.02).all()
    for thing in (posterior, best):
        obc.save(path := tmp_path / f"{type(thing).__name__}.nc", thing, rows=route in ("monotone", "gibbs"))
        assert jax.tree.all(jax.tree.map(np.array_equal, obc.load(path), thing))


@pytest.mark.exhaustive
def test_tuning_and_planning_where_the_update_is_exact(key):
    prior = prior_of(shared=True)
    tuned = obc.tune(prior, obc.objectives.evidence(X, Y, observed=NESTED), freeze=["c", "kappa", "nu"], steps=30)
    assert type(tuned.model) is type(prior)
    assert obc.log_evidence(tuned.model, X, Y, observed=NESTED) > obc.log_evidence(prior, X, Y, observed=NESTED) + 1
    posterior = posterior_by("diagonal")
    later = obc.forecast(posterior, (20, 20), key=key, samples=256, draws=128).error
    assert later.value < obc.estimate_error(posterior, key=key).value


@pytest.mark.exhaustive
@pytest.mark.parametrize(("route", "shared"), [("diagonal", 0), ("spherical", 1), ("known", 0), ("monotone", 1)])
def test_the_laws_of_a_family(key, route, shared):
    jaxobc.testing.check(posterior_by(route, bool(shared)), key)


@pytest.mark.long
@pytest.mark.parametrize("shared", [True, False])
def test_gibbs_by_simulation_based_calibration(key, shared):
    """The rank of the true population among the posterior's draws is uniform. 40% of the entries are hidden."""
    prior = prior_of(shared=shared)

    def quantities(population, points, labels, mask):
        own = obc.log_density(population, points, observed=mask)[jnp.arange(len(labels)), labels].sum()
        return jnp.concatenate([population.mean.ravel(), population.cov[0][np.triu_indices(3)], own[None]])

    def ranks(key):
        keys = jax.random.split(key, 5)
        truth = obc.draw_population(keys[0], prior)
        (points, labels), mask = obc.draw_sample(keys[1], truth, (6, 6)), jax.random.bernoulli(keys[2], 0.6, X.shape)
        members = obc.update(prior, points, labels, observed=mask, key=keys[3], chains=3, draws=24).members
        drawn = jax.vmap(obc.draw_population)(jax.random.split(keys[4], 9), jax.tree.map(lambda a: a[7::8], members))
        others = jax.vmap(quantities, (0, None, None, None))(drawn, points, labels, mask)
        return (others < quantities(truth, points, labels, mask)[None]).sum(0)

    found = np.asarray(jax.jit(jax.vmap(ranks))(jax.random.split(key, 4000)))
    p_values = [scipy.stats.chisquare(np.bincount(each, minlength=10)).pvalue for each in found.T]
    assert min(p_values) > 0.001 / len(p_values)

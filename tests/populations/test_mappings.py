"""Bijectors, invariance, marginals and missing features."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from tests import oracle

pytestmark = pytest.mark.slow

MATRIX, SHIFT = np.array([[2.0, -1.0], [0.5, 3.0]]), np.array([1.0, -2.0])


def shear(z):
    return z.at[1].add(z[0] ** 2)


def unshear(x):
    return x.at[1].add(-(x[0] ** 2))


MAPS = {
    "affine": (
        lambda: obc.affine(MATRIX, SHIFT),
        lambda z: z @ MATRIX.T + SHIFT,
        lambda z: np.full(len(z), np.log(6.5)),
    ),
    "scales": (lambda: obc.affine([-2, 3]), lambda z: z * [-2, 3], lambda z: np.full(len(z), np.log(6))),
    "log": (obc.log_scale, np.exp, lambda z: z.sum(1)),
    "own": (lambda: obc.bijector(shear, unshear), lambda z: z + z[:, :1] ** 2 * [0, 1], lambda z: 0 * z[:, 0]),
}


@pytest.mark.parametrize("name", MAPS)
def test_invariance(x64, key, name):
    make, forward, log_jacobian = MAPS[name]
    base, bijector = obc.gaussian_model(**oracle.random_prior("general", True)), make()
    (Z, y), (z, _) = oracle.random_sample(12), oracle.random_sample(200, seed=3)
    plain, moved = obc.update(base, Z, y), obc.update(obc.transform(base, bijector), forward(Z), y)
    expected = np.asarray(obc.log_density(obc.effective(plain), z)) - log_jacobian(z)[:, None]
    np.testing.assert_allclose(obc.log_density(obc.effective(moved), forward(z)), expected, rtol=1e-10)
    evidence = obc.log_evidence(obc.transform(base, bijector), forward(Z), y)
    np.testing.assert_allclose(evidence, obc.log_evidence(base, Z, y) - log_jacobian(Z).sum(), rtol=1e-10)
    classifier = obc.optimal_classifier(plain)
    truth = obc.gaussian_population(mean=[[0, 0], [0.7, 0.7]], cov=1)
    error = obc.true_error(truth, classifier).value
    for ours in (obc.optimal_classifier(moved), obc.transform(classifier, bijector)):
        np.testing.assert_array_equal(obc.predict(ours, forward(z)), obc.predict(classifier, z))
    ours = obc.true_error(obc.transform(truth, bijector), ours, key=key)
    assert abs(ours.value - error) < 4 * ours.stderr + 1e-9 and (ours.stderr == 0) == (name in ("affine", "scales"))
    np.testing.assert_allclose(obc.estimate_error(moved).value, obc.estimate_error(plain).value, rtol=1e-9)


def test_an_affine_map_keeps_the_mse_exact_and_moves_a_boundary(x64):
    model, bijector = obc.gaussian_model(**oracle.random_prior("general", False, 2, 1)), obc.affine(-2, 1)
    rule, best = obc.linear_classifier([1], 0.2), obc.optimal_classifier(model)
    moved = obc.transform(model, bijector)
    np.testing.assert_allclose(
        obc.estimate_mse(moved, obc.transform(rule, bijector)).value, obc.estimate_mse(model, rule).value
    )
    np.testing.assert_allclose(
        obc.estimate_error(moved, obc.optimal_classifier(moved)).value, obc.estimate_error(model).value
    )
    edges, images = (np.asarray(obc.decision_boundary(c)) for c in (best, obc.transform(best, bijector)))
    np.testing.assert_allclose(images[np.isfinite(images)], np.sort(1 - 2 * edges[np.isfinite(edges)]))


@pytest.mark.long
def test_a_bend_changes_ldas_error_but_not_the_obcs(key):
    base = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], kappa=6, S=3, shared=True)
    errors = []
    for prior in (base, obc.transform(base, obc.log_scale())):
        rules = {"obc": obc.rules.optimal(prior), "lda": obc.rules.lda()}
        study = obc.Study(truth=prior, rules=rules, sizes=[(8, 12)], draw="points", samples=256)
        errors.append(np.asarray(obc.simulate(key, study, trials=2000).error[:, 0]))
    changes = errors[1] - errors[0]
    means, stderrs = np.nanmean(changes, 1), stats.sem(changes, 1, nan_policy="omit")
    assert abs(means[0]) < 4 * stderrs[0] < 0.001 and means[1] > 10 * stderrs[1] and not np.isnan(changes[0]).any()


@pytest.mark.parametrize(("family", "law"), [("SU", stats.johnsonsu), ("SB", stats.johnsonsb)])
def test_johnson_families_by_class(x64, key, family, law):
    gamma, xi = np.array([[0.5], [-1.0]]), np.array([[0.0], [1.0]])
    standard = obc.gaussian_population(mean=[[0], [0]], cov=1)
    truth = obc.transform(standard, obc.johnson(family, gamma=gamma, delta=1.3, xi=xi, lam=2))
    x = np.array([[0.3], [1.5], [2.5]])
    np.testing.assert_allclose(obc.log_density(truth, x), law.logpdf(x, gamma.T, 1.3, xi.T, 2), rtol=1e-11)
    X, _ = obc.draw_sample(key, truth, (0, 5000))
    assert stats.kstest(X[:, 0], law(-1, 1.3, 1, 2).cdf).pvalue > 1e-4

    target = obc.gaussian_population(mean=[[1], [-2]], cov=[[[4]], [[0.25]]])
    matched = obc.transform(target, obc.johnson(family, gamma=0.7, delta=1.3, match=target))
    shape = law(0.7, 1.3)
    x = np.array([1.0, -2.0]) + 0.3
    scales = np.array([2, 0.5]) / shape.std()
    expected = law.logpdf(x, 0.7, 1.3, [1, -2] - scales * shape.mean(), scales)
    np.testing.assert_allclose(np.diagonal(obc.log_density(matched, x[:, None])), expected, rtol=1e-7)


def test_a_bend_of_one_feature_keeps_errors_exact(x64):
    lognormal = obc.transform(obc.gaussian_population(mean=[[-1], [1]], cov=1), obc.log_scale())
    np.testing.assert_allclose(obc.decision_boundary(obc.bayes_classifier(lognormal))[0], 1)
    beyond = stats.lognorm.sf(2, 1, scale=np.exp([-1, 1]))
    rule = obc.quadratic_classifier(1, [1], -6)  # its other root, -3, is outside the domain
    np.testing.assert_allclose(obc.class_errors(lognormal, rule, method="exact").value, [beyond[0], 1 - beyond[1]])


def test_members_may_have_different_domains(x64):
    base = obc.gaussian_population(mean=[[-1], [1]], cov=1)
    model = obc.finite_model([obc.transform(base, obc.johnson("SL", xi=xi)) for xi in (0, 1)])
    x = np.array([[0.5], [1.5]])
    expected = sum(stats.lognorm.pdf(x, 1, xi, np.exp([-1, 1])) for xi in (0, 1)) / 2
    np.testing.assert_allclose(np.exp(obc.log_density(obc.effective(model), x)), expected)
    with pytest.raises(ValueError, match="outside the domain"):
        obc.predict_proba(model, [-1])


def test_heavy_tails_stay_inside_a_bounded_domain_in_float32(key):
    model = obc.transform(obc.gaussian_model(nu=1, m=[[0, 0], [1, 1]], kappa=2, S=1), obc.johnson("SB", xi=5))
    X, _ = obc.draw_sample(key, obc.effective(model), 5000)
    assert ((X > 5) & (X < 6)).all() and np.isfinite(obc.predict_proba(model, X)).all()


def test_points_outside_a_domain_and_bad_bijectors():
    base = obc.gaussian_model(nu=1, m=[[0, 0], [1, 1]], kappa=4, S=1)
    model, X = obc.transform(base, obc.log_scale()), np.array([[1.0, 2.0], [3.0, -1.0]])
    rule = obc.linear_classifier([1, 1], 0)
    for message, call in {
        "Row 1 of X.*outside the domain": lambda: obc.update(model, X, [0, 1]),
        "Row 1 of x.*outside the domain": lambda: obc.predict_proba(model, X),
        "outside the domain": lambda: obc.predict(obc.transform(rule, obc.log_scale()), X),
        "singular": lambda: obc.affine([[1, 2], [2, 4]]),
        "delta must be positive": lambda: obc.johnson("SU", delta=0),
        "does not broadcast": lambda: obc.transform(base, obc.johnson("SU", gamma=[1, 2, 3])),
        "one map for all": lambda: obc.transform(rule, obc.johnson("SU", gamma=[[0], [1]])),
        "do not undo each other": lambda: obc.transform(base, obc.bijector(jnp.exp, jnp.exp)),
        "each feature on its own": lambda: obc.marginal(obc.transform(base, obc.affine(MATRIX)), [0]),
        "tells them apart": lambda: obc.transform(
            base, obc.bijector(lambda z: z * X[0], lambda x: x / X[0], elementwise=True)
        ),
        "cannot tell its points apart": lambda: obc.transform(
            obc.gaussian_population(mean=[[19], [21]], cov=1), obc.johnson("SB")
        ),
        "Row 0 of x.*outside": lambda: obc.log_density(obc.effective(obc.transform(model, obc.affine(-1))), X),
        "distinct indices": lambda: obc.marginal(base, [0, 0]),
        "takes no observed": lambda: obc.predict(rule, X, observed=[True, False]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert obc.update(model, X, [0, 1], weights=[1, 0]).base.nu.tolist() == [2, 1]
    assert np.isnan(jax.jit(obc.predict_proba)(model, X)).tolist() == [[False, False], [True, True]]
    np.testing.assert_allclose(
        obc.predict_proba(model, X[1], observed=[True, False]), obc.predict_proba(obc.marginal(model, [0]), [3])
    )


@pytest.mark.parametrize(
    ("covariance", "shared", "side"),
    [("known", False, 3), ("spherical", True, 3), ("diagonal", False, 3), ("general", True, 3), ("general", False, 11)],
)
def test_marginals_and_missing_features(x64, covariance, shared, side):
    arguments, (x, _) = oracle.random_prior(covariance, shared, 2, side), oracle.random_sample(4, 2, side)
    model, kept = obc.gaussian_model(**arguments), [2, 0]
    expected = oracle.log_density(arguments, x, kept)
    for population in (obc.effective(obc.marginal(model, kept)), obc.marginal(obc.effective(model), kept)):
        np.testing.assert_allclose(obc.log_density(population, x[:, kept]), expected, rtol=1e-11)
    observed = np.isin(np.arange(side), kept)
    np.testing.assert_allclose(
        obc.log_density(obc.effective(model), np.where(observed, x, np.nan), observed=observed), expected, rtol=1e-11
    )
    masks = np.array([observed, ~observed, observed | True, observed & False])
    expected = [oracle.predict_proba(arguments, x[i], masks[i])[0] for i in range(3)] + [arguments["c"]]
    np.testing.assert_allclose(
        obc.predict_proba(model, np.where(masks, x, np.nan), observed=masks), expected, rtol=1e-10
    )

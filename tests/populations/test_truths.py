"""Structured covariances, and Student, mixture and Johnson truths, against dense matrices and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

import jaxobc as obc
from tests import oracle

RNG = np.random.default_rng(0)
MEAN, POINTS, DIRECTION = RNG.normal(size=(2, 6)), RNG.normal(size=(5, 6)), RNG.normal(size=6)
BLOCKS = np.array([[oracle.random_matrix(RNG, 3) for _ in range(2)] for _ in range(2)])
VARIANCES, LOADINGS = RNG.uniform(0.5, 2, (2, 6)), RNG.normal(size=(2, 6, 2))
STRUCTURES = {
    "diagonal": (lambda: obc.diagonal(VARIANCES), [np.diag(each) for each in VARIANCES]),
    "shared blocks": (lambda: obc.block_diagonal(BLOCKS[0]), [linalg.block_diag(*BLOCKS[0])] * 2),
    "blocks": (lambda: obc.block_diagonal(BLOCKS), [linalg.block_diag(*each) for each in BLOCKS]),
    "shared low rank": (lambda: obc.low_rank(2, LOADINGS[0]), [2 * np.eye(6) + LOADINGS[0] @ LOADINGS[0].T] * 2),
    "low rank": (
        lambda: obc.low_rank(VARIANCES, LOADINGS),
        [np.diag(v) + W @ W.T for v, W in zip(VARIANCES, LOADINGS, strict=True)],
    ),
}


def assert_exact(estimate, expected, tolerance):
    assert estimate.stderr == 0 and estimate.value.item() == pytest.approx(expected, rel=tolerance)


def linear_error(mean, covs, a, b, cdf=stats.norm.cdf):
    margins = (mean @ a + b) / np.sqrt([a @ cov @ a for cov in covs])
    return cdf(margins * [1, -1]).mean()


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_structure_is_its_dense_matrix(name):
    make, covs = STRUCTURES[name]
    truth, kept = obc.gaussian_population(mean=MEAN, cov=make()), [0, 2, 3]
    np.testing.assert_allclose(truth.cov, covs, atol=1e-5)
    for rows, observed in ((range(6), None), (kept, np.isin(range(6), kept))):
        laws = [stats.multivariate_normal(m[rows], cov[np.ix_(rows, rows)]) for m, cov in zip(MEAN, covs, strict=True)]
        expected = np.transpose([law.logpdf(POINTS[:, rows]) for law in laws])
        np.testing.assert_allclose(obc.log_density(truth, POINTS, observed=observed), expected, 2e-5)
    np.testing.assert_allclose(obc.marginal(truth, kept).cov, [cov[np.ix_(kept, kept)] for cov in covs], atol=1e-5)
    error = obc.true_error(truth, obc.linear_classifier(DIRECTION, 0.3))
    assert_exact(error, linear_error(MEAN, covs, DIRECTION, 0.3), 1e-5)


@pytest.mark.parametrize("name", ["blocks", "low rank"])
def test_draws_have_the_covariance(key, name):
    make, covs = STRUCTURES[name]
    X, y = map(np.asarray, obc.draw_sample(key, obc.gaussian_population(mean=MEAN, cov=make()), (20_000, 20_000)))
    for label, cov in enumerate(covs):
        stderr = np.sqrt((np.outer(*[np.diag(cov)] * 2) + cov**2) / 20_000)
        assert (abs(np.cov(X[y == label].T) - cov) < 4.5 * stderr).all()


WIDE, BLOCK = 20_000, 0.2 * np.eye(5) + 0.8
WIDE_MEAN, WIDE_FACTOR = np.outer([0, 1.0], np.arange(WIDE) < 10), RNG.normal(size=(WIDE, 3)) / 3
WIDE_STRUCTURES = {
    "diagonal": (lambda: obc.diagonal(np.full(WIDE, 0.5)), lambda at: 0.5 * np.eye(len(at))),
    "blocks": (
        lambda: obc.block_diagonal(np.tile(BLOCK, (WIDE // 5, 1, 1))),
        lambda at: 0.2 * np.eye(len(at)) + 0.8 * (at[:, None] // 5 == at // 5),
    ),
    "low rank": (
        lambda: obc.low_rank(1, WIDE_FACTOR),
        lambda at: np.eye(len(at)) + WIDE_FACTOR[at] @ WIDE_FACTOR[at].T,
    ),
}


@pytest.mark.parametrize(
    "name", ["blocks", *(pytest.param(n, marks=pytest.mark.slow) for n in ("diagonal", "low rank"))]
)
def test_errors_are_exact_among_twenty_thousand_features(key, name):
    make, entries = WIDE_STRUCTURES[name]
    truth = obc.gaussian_population(mean=WIDE_MEAN, cov=make())
    X, y = map(np.asarray, obc.draw_sample(key, truth, (40, 40)))
    classifier = obc.rules.filtered(4, obc.rules.nearest_mean())(None, X, y)
    at, first = np.asarray(obc.selected_features(classifier)), np.arange(10)
    low, high = X[y == 0][:, at].mean(0), X[y == 1][:, at].mean(0)
    expected = linear_error(WIDE_MEAN[:, at], [entries(at)] * 2, high - low, (low @ low - high @ high) / 2)
    assert_exact(obc.true_error(truth, classifier), expected, 1e-4)
    square = np.linalg.inv(entries(first)).sum()
    if name == "low rank":  # the other features reveal the factors
        square = 10 - (u := WIDE_FACTOR[:10].sum(0)) @ np.linalg.solve(np.eye(3) + WIDE_FACTOR.T @ WIDE_FACTOR, u)
    assert_exact(obc.bayes_error(truth), stats.norm.cdf(-np.sqrt(square) / 2), 1e-4)
    with pytest.raises(ValueError, match="whole covariance"):
        obc.gaussian_population(mean=np.zeros((2, 40_000)), cov=obc.low_rank(1, np.ones((40_000, 1)))).cov  # noqa: B018


def test_bad_structures_are_named():
    indefinite = BLOCKS.copy()
    indefinite[1, 0] *= -1
    for cov, message in [
        (obc.block_diagonal(indefinite), "Block 0 of cov of class 1"),
        (obc.block_diagonal(BLOCKS[0, :1]), "1 blocks of 3 features, but mean has 6"),
        (obc.low_rank(0, LOADINGS), "The diagonal of cov"),
        (obc.low_rank(1, LOADINGS[:, :5]), "has 5 rows"),
        (obc.diagonal(np.ones(5)), "cov"),
    ]:
        with pytest.raises(ValueError, match=message):
            obc.gaussian_population(mean=MEAN, cov=cov)


@pytest.mark.parametrize("dof", [4, [1.5, 7]])
def test_student_classes(dof):
    make, scales = STRUCTURES["shared blocks"]
    truth, dofs = obc.student_population(mean=MEAN, scale=make(), dof=dof), np.broadcast_to(dof, 2)
    expected = [stats.multivariate_t(*each).logpdf(POINTS) for each in zip(MEAN, scales, dofs, strict=True)]
    np.testing.assert_allclose(obc.log_density(truth, POINTS).T, expected, 2e-5)
    np.testing.assert_allclose(obc.predict_proba(truth, POINTS).T, jax.nn.softmax(np.array(expected), 0), 1e-4)
    error = linear_error(MEAN, scales, DIRECTION, 0.3, stats.t(dofs).cdf)
    assert_exact(obc.true_error(truth, obc.linear_classifier(DIRECTION, 0.3)), error, 1e-4)


def test_a_mixture_of_unlike_populations(key):
    first = obc.gaussian_population(c=[0.2, 0.8], mean=[[0], [2]], cov=1)
    truth = obc.mixture_population([first, obc.student_population(mean=[[1], [-1]], scale=4, dof=3)], [3, 1])
    np.testing.assert_allclose(truth.c, [0.275, 0.725], 1e-6)
    x = np.linspace(-400, 400, 400_001)[:, None]
    joint = 0.75 * stats.norm.pdf(x, [0, 2]) * [0.2, 0.8] + 0.25 * stats.t.pdf(x, 3, [1, -1], 2) / 2
    rule, error = obc.linear_classifier([1], -0.501), 0.002 * np.where(x[:, 0] > 0.501, *joint.T).sum()
    assert_exact(obc.true_error(truth, rule), error, 1e-4)
    sampled, least = obc.true_error(truth, rule, key=key, method="sampled"), obc.bayes_error(truth, key=key)
    assert abs(sampled.value - error) < 4 * sampled.stderr
    assert abs(least.value - 0.002 * joint.min(1).sum()) < 4 * least.stderr


@pytest.mark.parametrize("skewness", [0, 0.1, -0.7, 1.5, -3])
def test_johnson_curves_cover_the_plane_of_moments(x64, skewness):
    z = np.linspace(-14, 14, 400_001)
    weights, families = stats.norm.pdf(z) / stats.norm.pdf(z).sum(), set()
    for kurtosis in skewness**2 + np.array([1.1, 2, 3, 3.5, 6, 30]):
        found = obc.johnson_from_moments(skewness, kurtosis)
        gamma, delta, xi, lam = (each.item() for each in (found.gamma, found.delta, found.xi, found.lam))
        x = xi + lam * (np.sinh if found.family == "SU" else stats.logistic.cdf)((z - gamma) / delta)
        np.testing.assert_allclose([weights @ x**k for k in range(1, 5)], [0, 1, skewness, kurtosis], 1e-6, 1e-6)
        families.add(found.family)
    assert families == {"SU", "SB"}


def test_matched_johnson_classes_keep_their_means_and_variances():
    truth = obc.gaussian_population(mean=[[0.0], [3.0]], cov=[[[1.0]], [[4.0]]])
    skewed = obc.transform(truth, obc.johnson_from_moments([[1], [-0.5]], [[6], [4]], match=truth))
    x = np.linspace(-80, 80, 40_001)[:, None]
    masses, z = 0.004 * np.exp(obc.log_density(skewed, x)), (x - [0, 3]) / [1, 2]
    expected = [[1, 1], [0, 0], [1, 1], [1, -0.5], [6, 4]]
    np.testing.assert_allclose([(masses * z**k).sum(0) for k in range(5)], expected, atol=2e-3)
    with pytest.raises(ValueError, match="No density has skewness 2 and kurtosis 4"):
        obc.johnson_from_moments(2, 4)
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(obc.johnson_from_moments)(jnp.ones(()), 4.0)


def test_a_structure_takes_lists_that_hold_traced_numbers():
    def total(r):
        structures = obc.diagonal([1, r]), obc.block_diagonal([[[1, r], [r, 1]]]), obc.low_rank([1, r], [[r], [0]])
        return sum(obc.gaussian_population(mean=np.eye(2), cov=each).cov[0].sum() for each in structures)

    assert jax.grad(total)(0.5) == pytest.approx(1 + 2 + 2, rel=1e-5)

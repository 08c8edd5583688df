"""Quadratic and one-dimensional rules without sampling, confusion matrices, and users' own classifiers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import jaxobc as obc
from tests import oracle

PRECISIONS = [(np.float32, 1e-5), (np.float64, 1e-7)]


def in_dtype(arguments, dtype):
    return {name: v if isinstance(v, str | bool) else np.asarray(v, dtype) for name, v in arguments.items()}


@pytest.mark.parametrize(
    ("c", "variances", "boundary", "error"),
    [
        ([0.5, 0.5], [1, 1], [0], 0.158655254),
        ([0.7, 0.3], [1, 1], [0.423648930], 0.138748530),
        ([0.5, 0.5], [2, 1], [-0.063705985, 6.063705985], 0.198848651),
    ],
)
def test_textbook_cases(x64, c, variances, boundary, error):
    truth = obc.gaussian_population(c=c, mean=[[-1], [1]], cov=np.reshape(variances, (2, 1, 1)))
    padded = boundary + [np.inf] * (4 - len(boundary))
    np.testing.assert_allclose(obc.decision_boundary(obc.bayes_classifier(truth)), padded, atol=1e-9)
    np.testing.assert_allclose(obc.bayes_error(truth, method="exact").value, error, atol=1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_student_classes_cross_up_to_four_times(x64, dtype, tolerance):
    rng, grid, seen = np.random.default_rng(0), np.sinh(np.linspace(-34, 34, 400_001)), set()
    cases = [([0, 0], [1, 60], [0.02, 200], 0.5), ([-1, 1], [3, 3], [2, 2], 0.5), ([0, 0.1], [5, 5], [1, 1], 0.99)]
    for _ in range(30):
        kappa = 10 ** rng.uniform(-0.3, 2, 2)
        cases.append((rng.normal(size=2), kappa, kappa * 10 ** rng.uniform(-2, 2, 2), rng.uniform(0.1, 0.9)))
    for m, kappa, S, c in cases:
        arguments = {
            "nu": 1,
            "m": np.reshape(m, (2, 1)),
            "kappa": kappa,
            "S": np.reshape(S, (2, 1, 1)),
            "c": [c, 1 - c],
        }
        arguments = in_dtype(in_dtype(arguments, dtype), float)
        laws = [stats.t(k, centre[0], scale[0, 0] ** 0.5) for centre, scale, k in oracle.effective(arguments)]

        def gap(x, laws=laws, c=arguments["c"]):
            return np.log(c[1] / c[0]) + laws[1].logpdf(x) - laws[0].logpdf(x)

        values = gap(grid)
        changes = np.flatnonzero(np.diff(values > 0) & (abs(np.diff(values)) > 1e-9))
        roots = [optimize.brentq(gap, grid[i], grid[i + 1], xtol=1e-14) for i in changes]
        pieces = [
            weight * np.diff(law.cdf([-np.inf, *roots, np.inf]))
            for weight, law in zip(arguments["c"], laws, strict=True)
        ]
        model = obc.gaussian_model(**in_dtype(arguments, dtype))
        edges = np.asarray(obc.decision_boundary(obc.optimal_classifier(model)))
        np.testing.assert_allclose(edges[np.isfinite(edges)], roots, rtol=100 * tolerance, atol=tolerance)
        np.testing.assert_allclose(obc.estimate_error(model).value, np.minimum(*pieces).sum(), atol=tolerance)
        seen.add(len(roots))
    assert seen >= {0, 1, 2, 4}


def polar_probability(score, centre, scale, k, angles=4000):
    """P(score > 0) for a two-dimensional t and a quadratic score, by the radial law between its roots on each ray."""
    theta = (np.arange(angles) + 0.5) * 2 * np.pi / angles
    rays = np.stack([np.cos(theta), np.sin(theta)], 1) @ np.linalg.cholesky(scale).T
    middle, ahead, behind = score(centre[None]), score(centre + rays), score(centre - rays)
    a, b = (ahead + behind) / 2 - middle, (ahead - behind) / 2
    roots = (-b + np.array([[-1], [1]]) * np.sqrt(np.maximum(b * b - 4 * a * middle, 0))) / (2 * a)
    low, high = np.maximum(np.sort(roots, 0), 0)

    def beyond(r):
        return np.exp(-r * r / 2) if k == np.inf else (1 + r * r / k) ** (-k / 2)

    return np.where(a < 0, beyond(low) - beyond(high), 1 - beyond(low) + beyond(high)).mean()


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize(("covariance", "shared"), [("known", False), ("spherical", True), ("general", True)])
def test_the_bee_of_a_quadratic_obc_is_exact(x64, covariance, shared, dtype, tolerance):
    arguments, stakes = oracle.random_prior(covariance, shared), np.array([1, 2.5])

    def score(x):
        logs = oracle.log_density(arguments, x) + np.log(stakes * arguments["c"])
        if covariance == "known":
            return logs[:, 1] - logs[:, 0]
        powers = np.exp(-2 * logs / (next(oracle.effective(arguments))[2] + 2))  # each is quadratic in x
        return powers[:, 0] - powers[:, 1]

    above = [polar_probability(score, *law, angles=400_000) for law in oracle.effective(arguments)]
    estimate = obc.estimate_error(obc.gaussian_model(**in_dtype(arguments, dtype)), loss=[[0, 2.5], [1, 0]])
    assert estimate.stderr == 0 and estimate.value.dtype == dtype
    np.testing.assert_allclose(estimate.value, stakes * arguments["c"] @ [above[0], 1 - above[1]], atol=tolerance)


@pytest.mark.parametrize("A", [[[1, 0.6], [0, -0.5]], [[1, 1], [1, 1]], [[-1e-7, 0], [0, -1e-7]]])
def test_a_quadratic_rule_under_separate_student_classes(x64, A):
    arguments, a, b = oracle.random_prior("general", False), np.array([1.0, -2.0]), 0.3

    def score(x):
        return ((x @ np.array(A)) * x).sum(1) + x @ a + b

    above = np.array([polar_probability(score, *law, angles=400_000) for law in oracle.effective(arguments)])
    confusion = obc.confusion_matrix(obc.gaussian_model(**arguments), obc.quadratic_classifier(A, a, b))
    np.testing.assert_allclose(confusion.value, [1 - above, above], atol=1e-7)


@pytest.mark.parametrize("side", [12, 3000])
def test_spherical_bayes_error_is_a_noncentral_chi_square(x64, side):
    mean, variances = np.outer([0, 1.5 / side**0.5], np.ones(side)), 1 + 1 / np.array([1, 1 / (1 + 4 / side**0.5)])
    model = obc.gaussian_model(
        nu=1 / (variances - 1), m=mean, dof=1e14, S=1e14 / side, covariance="spherical", shared=True
    )
    curvature = 1 / variances[0] - 1 / variances[1]
    centre = -mean[1] / variances[1] / curvature
    radius = (
        centre @ centre + (mean[1] @ mean[1] / variances[1] + side * np.log(variances[1] / variances[0])) / curvature
    )
    inside = [
        stats.ncx2.cdf(radius / v, side, ((m - centre) ** 2).sum() / v) for m, v in zip(mean, variances, strict=True)
    ]
    np.testing.assert_allclose(obc.estimate_error(model).value, (1 - inside[0] + inside[1]) / 2, atol=1e-7)


def test_float32_keeps_its_accuracy_with_correlated_features_far_from_the_origin(x64):
    root = np.array([[1, 0], [1, 2**-6]])
    cov, mean = root @ np.array([np.eye(2), [[2, 0], [0, 0.5]]]) @ root.T, np.array([[0, 0], [1, 1]]) @ root.T + 1024
    single = obc.bayes_error(obc.gaussian_population(mean=mean.astype("f4"), cov=cov.astype("f4")))
    white = obc.bayes_error(obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=[np.eye(2), [[2, 0], [0, 0.5]]]))
    np.testing.assert_allclose(single.value, white.value, atol=1e-5)


@pytest.mark.parametrize(("covariance", "shared", "side"), [("general", False, 1), ("spherical", True, 2)])
def test_gradients_of_exact_errors_include_the_moving_boundary(x64, covariance, shared, side):
    prior = obc.gaussian_model(**oracle.random_prior(covariance, shared, 2, side))
    truth = obc.gaussian_population(mean=np.outer([0, 1], np.ones(side)), cov=1.5)
    direction = jax.tree.map(lambda leaf: np.random.default_rng(0).normal(size=leaf.shape) * leaf, prior)

    @jax.jit
    def error(step):
        moved = jax.tree.map(lambda leaf, change: leaf + step * change, prior, direction)
        return obc.true_error(truth, obc.optimal_classifier(moved)).value

    np.testing.assert_allclose(jax.grad(error)(0.0), (error(1e-4) - error(-1e-4)) / 2e-4, rtol=1e-5)


def network(params, x):
    return jnp.tanh(params @ x)


def test_a_networks_error_estimate_and_its_refusals(key):
    model, weights = obc.gaussian_model(**oracle.random_prior("general", False)), jnp.array([[1.0, -2.0]])
    exact = obc.estimate_error(model, obc.linear_classifier(weights[0], 0)).value
    sampled = obc.estimate_error(model, obc.function_classifier(network, weights), key=key)
    assert abs(sampled.value - exact) < 4 * sampled.stderr
    np.testing.assert_allclose(obc.discriminant(obc.function_classifier(network, weights), [1, 0]), np.tanh(1), 1e-6)
    with pytest.raises(ValueError, match="not one of the classes"):
        obc.estimate_error(model, obc.function_classifier(lambda x: jnp.where(x[0] > 0, 1, -1)), key=key)
    with pytest.raises(ValueError, match="has 3 classes"):
        obc.estimate_error(model, obc.function_classifier(lambda x: jnp.ones(3)), key=key)


def test_a_tiny_error_on_a_line_keeps_its_digits(x64):
    truth = obc.gaussian_population(mean=[[-9], [9]], cov=[[[1]], [[1.21]]])
    edge = obc.decision_boundary(obc.bayes_classifier(truth))[1]
    area = integrate.quad(
        lambda x: min(stats.norm.pdf(x, -9), stats.norm.pdf(x, 9, 1.1)), -9, 9, points=[edge], epsabs=0
    )
    np.testing.assert_allclose(obc.bayes_error(truth).value, area[0] / 2, rtol=1e-7)

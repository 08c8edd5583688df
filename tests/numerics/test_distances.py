"""Class probabilities by matrix products in float32, against SciPy in float64."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxobc as obc

SIDE = 24


def means_and_points(layout):
    rng = np.random.default_rng(1)
    means, points = (np.round(16 * rng.normal(size=(count, SIDE))) / 64 for count in (4, 6))
    if layout == "far from the origin":
        return means + 2.0**16, points + 2.0**16
    if layout == "a far first class":
        means[0] += 1e9
    if layout == "two far clusters":  # where an expanded square keeps no digit
        means[:2] += 2.0**10
        points[:3] += 2.0**10
    return means, points * (1e25 if layout == "far points" else 1)


@pytest.mark.parametrize(
    "layout", ["plain", "far from the origin", "a far first class", "two far clusters", "far points"]
)
def test_near_classes_keep_their_odds(layout):
    means, points = means_and_points(layout)
    gaps = np.einsum("pkd,kd->pk", 2 * points[:, None] - means - means[-1], means - means[-1]) / 2
    ours = obc.predict_proba(obc.gaussian_population(mean=means, cov=1), points)
    np.testing.assert_allclose(ours, special.softmax(gaps, 1), atol=1e-3 if "clusters" in layout else 2e-6)


def test_unequal_spreads_an_empty_class_and_second_derivatives(x64):
    means, points = means_and_points("plain")
    c, nu = np.array([0.2, 0, 0.3, 0.5]), np.array([0.5, 1, 2, 9])
    model = obc.gaussian_model(nu=nu, m=means, dof=3, S=np.eye(SIDE) + 0.5, shared=True, c=c)

    def exact(x):
        scales = (1 + 1 / nu)[:, None, None] / 3 * (np.eye(SIDE) + 0.5)
        logs = [stats.multivariate_t(m, scale, 3).logpdf(x) for m, scale in zip(means, scales, strict=True)]
        return c * np.exp(logs) / (c * np.exp(logs)).sum()

    def along(t):
        return obc.predict_proba(model, points[0] + t * points[1])

    before, at, after = (exact(points[0] + t * points[1]) for t in (-1e-3, 0, 1e-3))
    np.testing.assert_allclose(along(0.0), at, atol=1e-12)
    np.testing.assert_allclose(jax.jacfwd(jax.jacrev(along))(0.0), (before - 2 * at + after) * 1e6, atol=1e-5)

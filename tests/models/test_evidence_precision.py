"""Evidences and the weights of mixtures in float32, against float64 formulas in NumPy."""

import jax
import numpy as np
import pytest
from scipy import special

import jaxobc as obc

slow = pytest.mark.slow


def general_evidence(X, y, nu=1.0, shared=True):
    """With m = 0, S = I and 5 degrees of freedom."""
    if not shared:
        return sum(general_evidence(X[y == label], y[y == label], nu) for label in (0, 1))
    (n, side), X = X.shape, X.astype(float)
    counts = np.bincount(y, minlength=2)
    m = np.eye(2)[y].T @ X / (nu + counts)[:, None]
    growth = np.log1p(np.linalg.svd(np.vstack([X - m[y], nu**0.5 * m]), compute_uv=False) ** 2).sum()
    kappa = 4 + side
    gammas = special.multigammaln((kappa + n) / 2, side) - special.multigammaln(kappa / 2, side)
    return gammas - side / 2 * (np.log1p(counts / nu).sum() + n * np.log(np.pi)) - (kappa + n) / 2 * growth


def prior(side, **options):
    return obc.gaussian_model(**{"nu": 1, "m": np.zeros((2, side)), "dof": 5, "S": 1, "shared": True} | options)


def rows(n, side, spread=1):
    return (spread * np.random.default_rng(0).normal(size=(n, side))).astype(np.float32), np.arange(n) % 2


@pytest.mark.parametrize("shared", [True, pytest.param(False, marks=slow)])
def test_wide_rows_in_any_order_with_a_copy_and_in_two_batches(shared):
    X, y = rows(20, 5000, 10)
    X[2] = X[12] = X[0]
    model = prior(5000, S=obc.diagonal(np.ones(5000)), shared=shared)
    first = obc.update(model, X[:10], y[:10])
    found = [obc.log_evidence(model, X[order], y[order]) for order in (np.arange(20), np.arange(20)[::-1])]
    found.append(obc.log_evidence(model, X[:10], y[:10]) + obc.log_evidence(first, X[10:], y[10:]))
    np.testing.assert_allclose(found, general_evidence(X, y, shared=shared), rtol=1e-6)
    extended = general_evidence(X[:11], y[:11], shared=shared) - general_evidence(X[:10], y[:10], shared=shared)
    assert obc.log_density(obc.effective(first), X[10])[0] == pytest.approx(extended, abs=0.05)


@pytest.mark.parametrize(("n", "side", "shared"), [(20, 100, False), pytest.param(5000, 3, True, marks=slow)])
def test_a_singular_scatter_and_a_whole_matrix(n, side, shared):
    X, y = rows(n, side, 100)
    X[:, 1] = X[:, 0]
    found = obc.log_evidence(prior(side, shared=shared), X, y)
    np.testing.assert_allclose(found, general_evidence(X, y, shared=shared), rtol=2e-6)


@slow
def test_the_gradient_through_a_singular_scatter():
    X, y = rows(6, 12, 100)
    slope = jax.grad(lambda nu: obc.log_evidence(prior(12, nu=nu), X, y))(1.0)
    np.testing.assert_allclose(
        slope, (general_evidence(X, y, 1.001) - general_evidence(X, y, 0.999)) / 0.002, rtol=1e-3
    )


@pytest.mark.parametrize("last", [{"nu": 4}, pytest.param({"shared": False}, marks=slow)])
def test_the_weights_of_a_mixture_on_many_rows(last):
    X, y = rows(10**6, 3)
    model = obc.mixture_model([prior(3), prior(3, **last)], [0.3, 0.7])
    logs = np.log([0.3, 0.7]) + np.array([general_evidence(X, y), general_evidence(X, y, **last)])
    np.testing.assert_allclose(obc.update(model, X, y).log_weights, special.log_softmax(logs), atol=0.05)


@slow
@pytest.mark.parametrize("kind", ["gaps", "counts", "unlike"])
def test_runs_of_rows_weigh_members_as_the_whole_sample_does(kind):
    X, y = rows(2100, 2)
    options = {"sampling": "random"}
    if kind == "gaps":
        members = [prior(2, alpha=1), prior(2, covariance="diagonal")]
        options["observed"] = np.stack([y >= 0, np.arange(2100) % 5 > 0], 1)
    elif kind == "counts":
        members = [obc.poisson_model(a=np.ones((2, 2)), b=b) for b in (1, 3)]
        X, options["exposure"] = abs(X).round(), 1 + y / 2
    else:
        ruled_out = obc.transform(prior(2), obc.log_scale())
        members = [prior(2, S=obc.diagonal([1, 2])), obc.mixture_model([prior(2), prior(2, nu=3)]), ruled_out]
    logs = [float(obc.log_evidence(each, X, y, **options)) for each in members[:2]] + [-np.inf] * len(members[2:])
    model = obc.mixture_model(members)
    np.testing.assert_allclose(obc.update(model, X, y, **options).log_weights, special.log_softmax(logs), atol=0.01)
    found = obc.log_evidence(model, X, y, **options)
    np.testing.assert_allclose(found, special.logsumexp(logs, b=1 / len(logs)), atol=0.01)


def test_the_odds_of_poisson_features_on_many_rows():
    y = np.arange(10**6) % 2
    X = np.random.default_rng(0).poisson(np.array([[5, 0.1], [5.01, 0.1]])[y])
    totals, a = np.eye(2)[y].T @ X, X.mean(0)

    def evidence(total, n):
        return special.gammaln(a + total) - special.gammaln(a) - (a + total) * np.log1p(n)

    expected = evidence(totals, len(y) / 2).sum(0) - evidence(totals.sum(0), len(y))
    found = obc.feature_log_odds(X, y, family="poisson", probability=0.5)
    np.testing.assert_allclose(found, expected, atol=0.01)

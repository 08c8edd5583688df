"""A prior with S=diagonal(v), held to the same prior with S as a whole matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from jaxobc.compiler.jaxprs import footprint
from jaxobc.models.gaussian.model import GaussianModel
from tests import oracle

SIDE = 20
rng = np.random.default_rng(0)
V, M, QUERIES = rng.uniform(1, 3, SIDE), rng.normal(size=(3, SIDE)), rng.normal(size=(5, SIDE))
X, Y = rng.normal(size=(7, SIDE)), np.array([0, 1, 1, 0, 2, 0, 1])
WEIGHTS = np.array([1, 2, 0.5, 1, 1, 3, 1])


def prior(low, shared, v=V, nu=(1.0, 2.0, 3.0), m=M):
    S = obc.diagonal(v) if low else jnp.diag(v)
    return obc.gaussian_model(nu=jnp.asarray(nu)[: len(m)], m=m, dof=5, S=S, shared=shared)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False])
def test_densities_evidence_and_their_gradients_are_those_of_the_whole_matrix(shared, x64):
    def values(low, v, nu, m, X, weights):
        first = obc.update(prior(low, shared, v, nu, m), X[:3], Y[:3], weights=weights[:3])
        posterior = obc.update(first, X[3:], Y[3:], weights=weights[3:])
        densities = obc.log_density(obc.effective(posterior), QUERIES)
        evidence = obc.log_evidence(first, X[3:], Y[3:], weights=weights[3:])
        parts = densities, obc.predict_log_proba(posterior, QUERIES), evidence
        return jnp.concatenate([each.ravel() for each in parts])

    def with_gradient(low):
        value, pull = jax.vjp(lambda *each: values(low, *each), V, np.array([1.0, 2, 3]), M, X, WEIGHTS)
        return value, *pull(jnp.cos(jnp.arange(len(value), dtype=float)))

    for ours, theirs in zip(*(jax.jit(with_gradient, static_argnums=0)(low) for low in (True, False)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)


def test_the_factor_grows_until_the_whole_matrix_is_smaller(tmp_path):
    low, whole = (obc.update(prior(each, True), X, Y, weights=WEIGHTS * (Y < 2)) for each in (True, False))
    assert low.S_factor.shape == (SIDE, 10)
    np.testing.assert_allclose(np.diag(low.S) + low.S_factor @ low.S_factor.T, whole.S, atol=1e-5)
    obc.save(tmp_path / "low.nc", low, rows=True)
    again = obc.update(obc.load(tmp_path / "low.nc"), X, Y)
    assert type(again) is GaussianModel
    np.testing.assert_allclose(again.S, obc.update(whole, X, Y).S, atol=2e-5)
    with pytest.raises(ValueError, match="S must be positive definite"):
        prior(True, True, v=0 * V)


@pytest.mark.exhaustive
@pytest.mark.parametrize("shared", [True, False])
def test_every_other_question_has_the_same_answer(key, shared):
    plane, y, observed = obc.linear_classifier(M[1] - M[0], 0.1), Y % 2, np.arange(SIDE) % 3 > 0

    def answers(low):
        model = prior(low, shared, m=M[:2] / 3)
        posterior = obc.update(model, X, y)
        tuned = obc.constrain(obc.unconstrain(model, S="diagonal"))
        return [
            obc.predict_proba(posterior, QUERIES, observed=observed),
            obc.predict_proba(obc.marginal(posterior, [7, 2]), QUERIES[:, :2]),
            obc.estimate_error(posterior, plane).value,
            obc.estimate_rms(posterior, plane).value,
            obc.draw_population(key, posterior).mean,
            obc.true_error(obc.draw_population(key, model), obc.rules.plug_in(model)(key, X, y), key=key).value,
            obc.objectives.leave_one_out(X, y)(tuned),
            obc.estimate_error(posterior, key=key),
        ]

    (*low, sampled), (*whole, other) = answers(True), answers(False)
    for ours, theirs in zip(low, whole, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)
    assert abs(sampled.value - other.value) < 4 * np.hypot(sampled.stderr, other.stderr) + 1e-5


def test_no_array_is_as_large_as_a_covariance():
    side = 4000
    X, y = oracle.random_sample(6, 2, side)

    def loss(v, X):
        model = obc.gaussian_model(nu=1, m=np.zeros((2, side)), dof=5, S=obc.diagonal(v), shared=True)
        return obc.log_evidence(model, X, y) + obc.predict_log_proba(obc.update(model, X, y), X).sum()

    traced = jax.make_jaxpr(jax.grad(loss, (0, 1)))(jnp.ones(side), jnp.asarray(X, jnp.float32))
    assert footprint(traced).largest < 20 * side

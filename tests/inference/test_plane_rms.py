"""The RMS of a shared covariance's OBC, which is exact where that is a plane."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from jaxobc.compiler import shortcuts
from jaxobc.compiler.branching import anywhere, is_differentiated


def model(nu, c=0.5):
    m = [[0, 0], [1, 0.5]]
    return obc.gaussian_model(nu=jnp.stack([5.0, nu]), m=m, kappa=9, S=6, shared=True, c=jnp.stack([c, 1 - c]))


@pytest.mark.slow
def test_it_is_exact_at_the_members_of_a_batch_that_are_planes(key):
    def rms(nu, c):
        return obc.estimate_rms(model(nu, c), key=key, draws=512)

    settings = jnp.array([5.0, 6, 5]), jnp.array([0.5, 0.5, 0.4])
    fast = jax.vmap(rms)(*settings)
    with shortcuts.turned_off("planes"):
        plain = jax.vmap(rms)(*settings)
    exact = obc.estimate_rms(model(5.0), obc.linear_classifier([1, 0.5], -0.625))
    assert fast.stderr[0] == 0 and float(fast.value[0]) == pytest.approx(float(exact.value), rel=1e-5)
    assert abs(plain.value[0] - exact.value) < 4 * plain.stderr[0]
    np.testing.assert_allclose([fast.value[1:], fast.stderr[1:]], [plain.value[1:], plain.stderr[1:]], rtol=1e-4)


@pytest.mark.slow
def test_its_gradient_is_that_of_the_boundary_that_bends(key):
    step = jax.value_and_grad(jax.jit(lambda nu, c: obc.estimate_mse(model(nu, c), key=key, draws=64).value), (0, 1))
    value, gradient = step(5.0, 0.5)
    np.testing.assert_allclose(value, obc.estimate_mse(model(5.0), key=key, draws=64).value, rtol=1e-5)
    with shortcuts.turned_off("planes"):
        np.testing.assert_allclose(gradient, step(5.0, 0.5)[1], rtol=1e-3)


def test_a_branch_is_skipped_by_a_whole_batch_unless_it_is_differentiated():
    @jax.jit
    def marked(x):
        return x * jax.lax.cond(anywhere((x > 0) | is_differentiated(x)), lambda: 2.0, lambda: 1.0)

    assert jax.vmap(marked)(jnp.array([-1.0, -2])).tolist() == [-1, -2]
    assert jax.vmap(marked)(jnp.array([-1.0, 2])).tolist() == [-2, 4]
    assert jax.grad(marked)(-1.0) == 2

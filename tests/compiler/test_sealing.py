"""A sealed call within a derivative rule, against plain formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxobc.numerics.derivatives import likelihood_ratio, no_second_derivative
from jaxobc.numerics.special.elementary import bounded_exp, log1p

TABLE = np.random.default_rng(0).uniform(0.5, 3, (3, 3)).astype(np.float32)
PAIRS = {
    "log1p": (log1p, jnp.log1p),
    "exp": (lambda x: bounded_exp(-x), lambda x: jnp.exp(-x)),
    "ratio": (likelihood_ratio, lambda x: jnp.exp(x - jax.lax.stop_gradient(x))),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_second_derivative_in_a_scan(name):
    def hessian(function):
        return jax.hessian(lambda t: jax.lax.map(lambda row: (row * function(t * row)) ** 2, TABLE).sum())(0.7)

    np.testing.assert_allclose(*map(hessian, PAIRS[name]), rtol=1e-4)


def test_the_batch_stays_on_its_axis_and_off_what_is_shared():
    def slopes(guard, function):
        def of_column(column, shared):
            column, shared = guard((column, shared))
            return function(column) * shared

        batch = jax.jit(jax.vmap(of_column, (1, None)))
        return jax.grad(lambda *each: (batch(*each) * TABLE).sum(), (0, 1))(TABLE, TABLE[0])

    ours = slopes(lambda tree: no_second_derivative(tree, "Once."), log1p)
    for one, other in zip(ours, slopes(lambda tree: tree, jnp.log1p), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5)


def test_a_refusal_outlasts_a_scan():
    def total(t):
        return jax.lax.map(lambda row: no_second_derivative(t * row, "Once."), TABLE).sum()

    with pytest.raises(NotImplementedError, match="Once"):
        jax.hessian(total)(1.0)

"""Smooth minimisation in a fixed number of steps, so that it batches."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.batching import varying_as
from jaxobc.numerics.linalg import dense

_ITERATIONS = 60
_STEPS = np.r_[0, 3.0 ** np.arange(-8, 4)]  # the lengths that each line search tries


def minimise(function: Callable[[Array], Array], start: Array) -> tuple[Array, Array]:
    """A local minimiser and its value, by BFGS with a parallel line search. The argument's scale should be about 1."""
    slope = jax.grad(function)
    identity = jnp.eye(len(start), dtype=start.dtype)

    def iterate(state: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], Array]:
        x, gradient, inverse = state
        direction = -dense.act(inverse, gradient)
        direction /= jnp.maximum(abs(direction).max(), 1)
        trials = x[None] + _STEPS.astype(x.dtype)[:, None] * direction[None]
        values = jnp.nan_to_num(jax.vmap(function)(trials), nan=jnp.inf)
        moved = trials[jnp.argmin(values)]
        step = moved - x
        new_gradient = slope(moved)
        curvature = (step * (new_gradient - gradient)).sum()
        scaled = step / jnp.where(curvature > 0, curvature, 1)
        mix = identity - scaled[:, None] * (new_gradient - gradient)[None]
        updated = dense.compose(dense.compose(mix, inverse), mix.T) + scaled[:, None] * step[None]
        return (moved, new_gradient, jnp.where(curvature > 0, updated, identity)), values.min()

    first = start, slope(start), identity
    (x, _, _), values = jax.lax.scan(iterate, varying_as(first, first), length=_ITERATIONS)
    return x, values[-1]

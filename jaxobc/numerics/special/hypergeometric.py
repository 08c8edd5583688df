"""The terms of Gauss's series 2F1(a, b; c; x), for a, b >= c > 1/2 and 0 <= x < 1, at a fixed number of nodes.

The terms are positive and have one peak, which near x = 1 is thousands of terms wide. A sum of smooth terms is their
integral, so where they are many the nodes stride over them, and each stands for its stride. The stride stays 1 at the
start of the series, unless the terms there are negligible.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.numerics.special import is_double, log_rising

_REACH = 30.0  # the log of the greatest distance from the peak that is searched


def _log_rising_ratio(a: Array, c: Array, j: Array) -> Array:
    """log (a)_j / (c)_j. It is symmetric in j and a - c, and cancels least when it rises by the smaller."""
    near = j < a - c
    small = jnp.where(near, j, a - c)
    large = jnp.where(near, a - c, j)
    return log_rising(c + large, small) - log_rising(c, small)


def _log_term(a: Array, b: Array, c: Array, log_x: Array, j: Array) -> Array:
    return _log_rising_ratio(a, c, j) + _log_rising_ratio(b + 1, jnp.ones_like(b), j) - jnp.log1p(j / b) + j * log_x


def _nodes(a: Array, b: Array, c: Array, log_x: Array) -> tuple[Array, Array]:
    """Places in the series, and their strides."""
    count, drop = (128, 32.0) if is_double(a) else (64, 16.0)
    x = jnp.exp(log_x)
    rest = -jnp.expm1(log_x)
    half = (x * (a + b) - c - 1) / 2
    peak = jnp.maximum((half + jnp.sqrt(jnp.maximum(half * half + rest * (x * a * b - c), 0))) / rest, 0)
    top, first, fourth = _log_term(a, b, c, log_x, jnp.stack([peak, 0 * peak, 0 * peak + 3]))
    sides = jnp.array([-1, 1], a.dtype)

    def halved(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = sum(bounds) / 2
        inside = _log_term(a, b, c, log_x, jnp.maximum(peak + sides * jnp.exp(middle), 0)) > top - drop
        return jnp.where(inside, middle, bounds[0]), jnp.where(inside, bounds[1], middle)

    _, beyond = jax.lax.fori_loop(0, 12, halved, (0 * top * sides, 0 * top * sides + _REACH))
    low, high = jnp.floor(jnp.maximum(peak + sides * jnp.exp(beyond), 0))
    excess = jnp.maximum(high - low - (count - 2), 0)
    # The excess grows exponentially, from a size that times the share of the series' first terms is negligible.
    log_start = jnp.log1p(high - low) + jnp.minimum(top - jnp.maximum(first, fourth) - 0.75 * drop, 0)
    rate = jnp.log1p(excess * jnp.exp(-log_start)) / (count - 1)
    index = jnp.arange(count, dtype=a.dtype)
    extra = jnp.exp(log_start) * jnp.expm1(rate * index)
    return low + index + extra, 1 + rate * (extra + jnp.exp(log_start))


@jax.jit
def gauss_series(a: Array, b: Array, c: Array, x: Array) -> tuple[Array, Array]:
    """Indices j, which may be fractions, and logs of terms that sum to 2F1. Both have a new last axis."""

    def one(a: Array, b: Array, c: Array, x: Array) -> tuple[Array, Array]:
        log_x = jnp.log(x + jnp.finfo(x.dtype).tiny ** 0.5)
        j, strides = _nodes(*jax.lax.stop_gradient((a, b, c, log_x)))
        return j, _log_term(a, b, c, log_x, j) + jnp.log(strides)

    arguments = jnp.broadcast_arrays(a, b, c, x)
    j, logs = jax.vmap(one)(*(each.ravel() for each in arguments))
    return j.reshape(*arguments[0].shape, -1), logs.reshape(*arguments[0].shape, -1)

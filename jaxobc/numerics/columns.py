"""Weighted moments of the columns of a table, in any units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import weighted_sum


class Standardised(NamedTuple):
    """Columns as mean + sd z. One that is constant to rounding does not vary, and has sd 1 and z 0."""

    z: Array
    mean: Array
    sd: Array
    varies: Array


def averaged(weights: Array, values: Array) -> Array:
    """The weighted mean of the rows, for weights (n,) or for each of (G, n); 0 without weight."""
    return weighted_sum(divide(weights, weights.sum(-1, keepdims=True)), values)


def observed_means(X: Array, weights: Array, observed: Array) -> tuple[Array, Array]:
    """For weights (G, n): the mean of each column's observed entries, or 0 if it has none, and their total weight."""
    count = weighted_sum(weights, observed.astype(X.dtype))
    return divide(weighted_sum(weights, jnp.where(observed, X, 0)), count), count


def standardised(X: Array, weights: Array) -> Standardised:
    used = (weights > 0)[:, None]
    high, low = jax.lax.stop_gradient(
        (jnp.max(X, 0, where=used, initial=-jnp.inf), jnp.min(X, 0, where=used, initial=jnp.inf))
    )
    varies = high / 2 - low / 2 > 4 * jnp.finfo(X.dtype).eps * jnp.maximum(abs(high), abs(low))
    middle = jnp.where(used.any(), high / 2 + low / 2, 0)
    unit = jnp.where(varies, high / 2 - low / 2, 1)
    # A row of weight 0 keeps its place, which the derivative in its weight needs, short of overflowing a square.
    far = float(jnp.finfo(X.dtype).max) ** 0.25
    u = jnp.clip(jnp.where(varies[None], X - middle[None], 0) / unit[None], -far, far)
    mean = averaged(weights, u)
    sd = jnp.sqrt(jnp.where(varies, averaged(weights, (u - mean[None]) ** 2), 1))
    return Standardised(jnp.clip((u - mean[None]) / sd[None], -far, far), middle + unit * mean, unit * sd, varies)


def residuals(X: Array, y: Array, class_weights: Array) -> Array:
    """Each row less its own class's mean; exactly 0 in a column that is constant within the class."""
    offsets = X - first_rows(X, class_weights > 0)[y]
    return offsets - averaged(class_weights, offsets)[y]


def first_rows(X: Array, members: Array) -> Array:
    """The first row of each group, (G, n), or zeros if it has none. Offsets from it lose nothing to rounding."""
    return jnp.pad(X, ((0, 1), (0, 0)))[jnp.argmax(jnp.pad(members, ((0, 0), (0, 1)), constant_values=True), axis=1)]


def inverse_unit(X: Array, used: Array) -> Array:
    """A power of two that keeps squared distances between the used rows in range. It is 1 unless they are extreme."""
    X = jax.lax.stop_gradient(X)
    rows = used[:, None]
    span = (jnp.max(X, 0, where=rows, initial=-jnp.inf) / 2 - jnp.min(X, 0, where=rows, initial=jnp.inf) / 2).max()
    exponent = jnp.frexp(jnp.maximum(span, 0))[1]
    most = jnp.finfo(X.dtype).maxexp
    return jnp.ldexp(
        jnp.ones((), X.dtype), jnp.where(abs(exponent) > most // 8, jnp.clip(-exponent, 2 - most, most - 2), 0)
    )

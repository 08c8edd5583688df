"""Weighted moments of the columns of a table, in any units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.numerics import dense
from jaxobc.numerics import tensors as tx


class Standardised(NamedTuple):
    """Columns as mean + sd z. One that is constant to rounding does not vary, and has sd 1 and z 0."""

    z: Array
    mean: Array
    sd: Array
    varies: Array


def averaged(weights: Array, values: Array) -> Array:
    """The weighted mean of the rows, for weights (n,) or for each of (G, n); 0 without weight."""
    return dense.einsum("...n,nd->...d", tx.divide(weights, weights.sum(-1, keepdims=True)), values)


def standardised(X: Array, weights: Array) -> Standardised:
    used = (weights > 0)[:, None]
    X = jnp.where(used, X, 0)
    high, low = jax.lax.stop_gradient(
        (jnp.max(X, 0, where=used, initial=-jnp.inf), jnp.min(X, 0, where=used, initial=jnp.inf))
    )
    varies = high / 2 - low / 2 > 4 * jnp.finfo(X.dtype).eps * jnp.maximum(abs(high), abs(low))
    middle, unit = jnp.where(used.any(), high / 2 + low / 2, 0), jnp.where(varies, high / 2 - low / 2, 1)
    u = jnp.where(used & varies[None], (X - middle[None]) / unit[None], 0)  # its squares cannot overflow
    mean = averaged(weights, u)
    sd = jnp.sqrt(jnp.where(varies, averaged(weights, (u - mean[None]) ** 2), 1))
    return Standardised(jnp.where(used, (u - mean[None]) / sd[None], 0), middle + unit * mean, unit * sd, varies)


def residuals(X: Array, y: Array, class_weights: Array) -> Array:
    """Each row less its own class's mean."""
    return X - averaged(class_weights, X)[y]

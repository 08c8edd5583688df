"""Covariances of normal tail probabilities whose argument is uncertain in location and scale.

For p = Phi(h S sqrt(1 + 1/nu) + Z / sqrt(nu)), with k S**2 chi-square and Z normal, second moments are bivariate t
probabilities. Subtracting squared means from those cancels once nu or k is large, so the two parts of the
covariance are integrated directly.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.numerics.linalg import dense
from jaxobc.numerics.special import is_double, log1p_ratio


def location_variance(h: Array, nu: Array, dof: Array | None) -> Array:
    """E[Var(p | S)] for vectors h, nu and dof: an Owen's T integral from correlation 1 / (nu + 1) to 0."""
    nodes, weights = (jnp.asarray(v[:, None], h.dtype) for v in np.polynomial.legendre.leggauss(20))
    width = 2 / (nu + 2) / (1 + jnp.sqrt(nu / (nu + 2)))  # 1 - sqrt(nu / (nu + 2)), without cancellation
    u = 1 - width[None] * (nodes + 1) / 2
    square = jnp.minimum(abs(h), 1e18)[None] ** 2 * (1 + u * u)
    exponent = square if dof is None else square * log1p_ratio(square / dof[None])
    return width / (2 * math.pi) * (weights * jnp.exp(-exponent / 2) / (1 + u * u)).sum(0)


def scale_nodes(dof: Array, count: int) -> tuple[Array, Array]:
    """The trapezoid rule for means over S: log S at so many nodes, and weights that sum to 1."""
    t = np.linspace(-30, 8, count)
    squeeze = np.exp(-23 - t)  # at small dof the left tail is long and flat
    log_s = jnp.asarray(t - squeeze, dof.dtype) * jax.lax.rsqrt(2 * dof + 2)
    return log_s, jax.nn.softmax(np.log1p(squeeze).astype(dof.dtype) - dof / 2 * (jnp.expm1(2 * log_s) - 2 * log_s))


def scale_covariance(h: Array, dof: Array) -> Array:
    """The covariance matrix of Phi(h S) over S, for a vector h and one dof."""
    log_s, weights = scale_nodes(dof, 144 if is_double(h) else 80)
    sign = jnp.where(h > 0, -1, 1).astype(h.dtype)  # work in the small tail
    tails = jax.lax.erfc(-(sign * h)[None] * jnp.exp(log_s)[:, None] * math.sqrt(0.5)) / 2
    centred = sign[None] * (tails - dense.einsum("n,ni->i", weights, tails)[None])
    return dense.einsum("ni,nj->ij", weights[:, None] * centred, centred)

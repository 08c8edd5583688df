"""Ledoit and Wolf's shrinkage of a covariance (Journal of Multivariate Analysis 88, 2004)."""

import jax.numpy as jnp
from jax import Array

from jaxobc.numerics import dense, linalg
from jaxobc.numerics import tensors as tx


def ledoit_wolf(offsets: Array, weights: Array) -> Array:
    """Each group's scatter, (G, D, D), shrunk on the scale of its own standard deviations.

    Args:
        offsets: Points less their own group's mean, (n, D).
        weights: Each point's weight in each group, (G, n).
    """
    count = weights.sum(1)
    shares = tx.divide(weights, count[:, None])
    variances = dense.einsum("gn,ni->gi", shares, offsets * offsets)
    scales = jnp.sqrt(jnp.where(variances > 0, variances, 1))
    z = offsets[None] / scales[:, None]
    correlation = dense.einsum("gni,gnj->gij", shares[..., None] * z, z)
    target = linalg.diagonal(correlation).mean(1)[:, None, None] * linalg.identity(correlation)
    distance = ((correlation - target) ** 2).sum((1, 2))
    noise = tx.divide((shares * linalg.square_norm(z) ** 2).sum(1) - (correlation**2).sum((1, 2)), count)
    weight = tx.divide(jnp.minimum(noise, distance), distance)[:, None, None]
    return count[:, None, None] * linalg.outer(scales, scales) * (correlation + weight * (target - correlation))

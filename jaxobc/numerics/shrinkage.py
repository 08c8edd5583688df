"""Ledoit and Wolf's shrinkage of a covariance (Journal of Multivariate Analysis 88, 2004)."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import sum_over_rows


def ledoit_wolf(offsets: Array, y: Array, weights: Array, groups: int) -> Array:
    """Each group's scatter, (G, D, D), shrunk on the scale of its own standard deviations.

    Args:
        offsets: Points less their own group's mean, (n, D).
        y: Their groups, with their `weights`.
    """

    def by_group(y: Array, weights: Array) -> Array:
        return jax.nn.one_hot(y, groups, dtype=weights.dtype, axis=0) * weights[None]

    def squares(offsets: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        own = by_group(y, weights)
        return own.sum(1), dense.einsum("gni,ni->gi", own[..., None] * offsets[None], offsets)

    def moments(offsets: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        far = float(jnp.finfo(offsets.dtype).max) ** 0.2  # rows of weight 0 may lie anywhere, and must not overflow
        shares = divide(by_group(y, weights), count[:, None])
        z = jnp.clip(offsets / scales[y], -far, far)
        fourth = (shares * linalg.square_norm(z)[None] ** 2).sum(1)
        return dense.einsum("gni,nj->gij", shares[..., None] * z[None], z), fourth

    count, totals = sum_over_rows(squares, offsets, y, weights)
    scales = jnp.sqrt(jnp.where(totals > 0, divide(totals, count[:, None]), 1))
    correlation, fourth = sum_over_rows(moments, offsets, y, weights)
    target = linalg.diagonal(correlation).mean(1)[:, None, None] * linalg.identity(correlation)
    distance = ((correlation - target) ** 2).sum((1, 2))
    noise = divide(fourth - (correlation**2).sum((1, 2)), count)
    weight = divide(jnp.minimum(noise, distance), distance)[:, None, None]
    return count[:, None, None] * linalg.outer(scales, scales) * (correlation + weight * (target - correlation))

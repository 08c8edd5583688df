"""How much a sample raises log det S of a general covariance, from its rows where their scatter is nearly singular."""

import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.grams import log_pivots
from jaxobc.numerics.sums import sum_over_sample


def growth_from_rows(lower: Array, scatter: Array, sample: Sample, prior: Sample, centre: Array, step: Array) -> Array:
    """log det S* - log det S for each group.

    Args:
        lower: The factors of S.
        scatter: S* - S, which is the scatter of the `sample` and of the `prior` means about m*.
        centre: With a small `step`, m*.
    """

    def gram_after(inverse: Array) -> Array:
        def of_rows(rows: Sample) -> Array:
            offsets = rows.X - centre[rows.y] - step[rows.y]
            weights = rows.weights[None] if len(lower) == 1 else rows.class_weights()
            columns = jnp.broadcast_to(offsets.T[None], (len(lower), *offsets.T.shape))
            z = linalg.matmul(inverse, dense.solve_lower(False, lower, columns))
            return linalg.matmul(z * weights[:, None], z.mT)

        return sum_over_sample(of_rows, sample, 4 * lower[..., 0].size) + of_rows(prior)

    return log_pivots(linalg.whitened(lower, scatter), gram_after).sum(-1)

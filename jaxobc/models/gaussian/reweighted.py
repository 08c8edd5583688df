"""Shortcut: a sample's statistics under other weights. Under ``vmap`` those of all weightings are one product."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.samples import Needs, Sample
from jaxobc.compiler.batching import chained
from jaxobc.compiler.fusion import stored
from jaxobc.models.gaussian.statistics import Statistics
from jaxobc.numerics.columns import averaged
from jaxobc.numerics.linalg import dense, sum_leading
from jaxobc.numerics.sums import weighted_sum

MOST_CANCELLATION = 64
"""The `cancellation` past which statistics should be computed again from their own centres."""


def _central_values(sample: Sample) -> Array:
    """In each class and column, the value nearest the mean, or 0 if there is none.

    Offsets from it are exact for whole numbers, 0 in a constant column, and small beside an outlier.
    """
    weights = sample.class_weights()
    means = averaged(weights, sample.X)

    def nearer(best: Array, x: Array, own: Array) -> Array:
        return jnp.where((own[:, None] > 0) & (abs(x[None] - means) < abs(best - means)), x[None], best)

    nearest = stored(chained(nearer, jnp.full_like(means, jnp.inf), sample.X, weights.T))
    return jnp.where(jnp.isfinite(nearest), nearest, 0)


class RowMoments(NamedTuple):
    """Each row's offset from a centre of its class; and that offset's squares, or a triangle of its products."""

    sample: Sample
    needs: Needs
    centre: Array
    offsets: Array
    squares: Array

    @staticmethod
    def of(sample: Sample, needs: Needs) -> "RowMoments":
        centre = _central_values(sample)
        offsets = jnp.where(sample.weights[:, None] == 0, 0, sample.X - centre[sample.y])
        if not needs.matrix:
            return RowMoments(sample, needs, centre, offsets, offsets * offsets)
        rows, columns = np.tril_indices(offsets.shape[1])
        by_feature = stored(offsets.T)
        return RowMoments(sample, needs, centre, offsets, (by_feature[rows] * by_feature[columns]).T)

    def statistics(self, weights: Array) -> Statistics:
        """For weights that are 0 wherever the sample's are. See `cancellation` for their accuracy."""
        own = dataclasses.replace(self.sample, weights=weights).class_weights()
        count, rows = (dense.matmul_with_ones(each) for each in (own, (own > 0).astype(own.dtype)))
        scatter = weighted_sum(own if self.needs.by_class else weights[None], self.squares)
        if self.needs.matrix:
            low, high = np.sort(np.indices(2 * self.centre.shape[1:]), 0)
            scatter = scatter[:, high * (high + 1) // 2 + low]
        by_class = scatter if self.needs.by_class else None
        residual = weighted_sum(own, self.offsets)
        return Statistics(count, rows, self.centre, residual, sum_leading(scatter), by_class, self.sample.sampling)


def cancellation(statistics: Statistics) -> Array:
    """How many times its usual rounding error each variance has; infinite if it has no digits left, or overflowed.

    It is large where the rows with weight lie close together and far from their centre.
    """
    variances = Needs(by_class=statistics.scatter is not None)
    about_centres = statistics.scatter_for(variances)
    about_means = statistics.scatter_about_means(variances)
    return jnp.where(about_centres == 0, 1, jnp.where(about_means > 0, about_centres / about_means, jnp.inf))

"""Shortcut: a sample's statistics under other weights. Under ``vmap`` those of all weightings are one product."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.samples import Needs, Sample
from jaxobc.base.types import Sampling
from jaxobc.compiler.batching import chained
from jaxobc.compiler.fusion import stored
from jaxobc.compiler.layout import MOST_ENTRIES
from jaxobc.models.gaussian.statistics import Statistics
from jaxobc.numerics.columns import averaged
from jaxobc.numerics.linalg import sum_leading
from jaxobc.numerics.sums import sum_over_rows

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


def _sums(weights: Array, terms: Array, along_weightings: bool) -> Array:
    """Over the rows. Under ``vmap`` over the weights, a product has last the free axis of its second operand."""

    def panel(terms: Array, weights: Array) -> Array:
        operands = (terms, weights) if along_weightings else (weights, terms)
        return jax.lax.dot_general(*operands, (((0,), (0,)), ((), ())), precision="highest")

    return sum_over_rows(panel, terms, weights)


def _sums_of_each(weights: Array, *terms: Array) -> list[Array]:
    """Few sums are one product with the weightings last, along which a CPU vectorises."""
    sizes = [each[0].size for each in terms]
    if sum(sizes) > MOST_ENTRIES:
        return [_sums(weights, each, size <= MOST_ENTRIES) for each, size in zip(terms, sizes, strict=True)]
    # A CPU's quick product needs the rows last.
    joined = jnp.vstack([each.reshape(len(each), -1).T for each in terms]).T
    sums = jnp.split(_sums(weights, joined, True), np.cumsum(sizes[:-1]))
    return [own.reshape(each.shape[1:]) for own, each in zip(sums, terms, strict=True)]


class RowMoments(NamedTuple):
    """What each row adds to the statistics for each unit of its weight.

    Attributes:
        members: 1 in its own class, (n, K).
        offsets: From the centre of its own class, and 0 in the others, (n, K, D).
        squares: Those of its offsets, or a triangle of their products; by class or pooled.
    """

    needs: Needs
    sampling: Sampling | None
    centre: Array
    members: Array
    offsets: Array
    squares: Array

    @staticmethod
    def of(sample: Sample, needs: Needs) -> "RowMoments":
        centre = _central_values(sample)
        members = (sample.class_weights() != 0).astype(centre.dtype).T
        offsets = jnp.where(sample.weights[:, None] == 0, 0, sample.X - centre[sample.y])
        squares = offsets * offsets
        if needs.matrix:
            rows, columns = np.tril_indices(offsets.shape[1])
            by_feature = stored(offsets.T)
            squares = (by_feature[rows] * by_feature[columns]).T
        squares = members[..., None] * squares[:, None] if needs.by_class else squares[:, None]
        return RowMoments(needs, sample.sampling, centre, members, members[..., None] * offsets[:, None], squares)

    def statistics(self, weights: Array) -> Statistics:
        """For weights that are 0 wherever the sample's are. See `cancellation` for their accuracy."""
        count, residual, scatter = _sums_of_each(weights, self.members, self.offsets, self.squares)
        rows = jnp.matmul((weights > 0).astype(weights.dtype), self.members, precision="highest")
        if self.needs.matrix:
            low, high = np.sort(np.indices(2 * self.centre.shape[1:]), 0)
            scatter = scatter[:, high * (high + 1) // 2 + low]
        by_class = scatter if self.needs.by_class else None
        return Statistics(count, rows, self.centre, residual, sum_leading(scatter), by_class, self.sampling)


def cancellation(statistics: Statistics) -> Array:
    """How many times its usual rounding error each variance has; infinite if it has no digits left, or overflowed.

    It is large where the rows with weight lie close together and far from their centre.
    """
    variances = Needs(by_class=statistics.scatter is not None)
    about_centres = statistics.scatter_for(variances)
    about_means = statistics.scatter_about_means(variances)
    return jnp.where(about_centres == 0, 1, jnp.where(about_means > 0, about_centres / about_means, jnp.inf))

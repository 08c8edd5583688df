"""The sufficient statistics of a Gaussian sample, computed from its points."""

import dataclasses
from functools import singledispatch
from typing import Any, Self, TypeGuard

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Needs, Sample
from jaxobc.base.types import Sampling, pytree, static
from jaxobc.numerics import linalg
from jaxobc.numerics.columns import first_rows
from jaxobc.numerics.linalg import dense, sum_leading
from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import sum_over_rows
from jaxobc.protocols import Model


@pytree
class Statistics:
    """Weighted moments of each class about a centre near its mean.

    Attributes:
        count: Sums of weights, (K,).
        rows: Numbers of rows with weight, (K,). They bound the rank of the scatter.
        centre: (K, D). 0 for an empty class.
        residual: Weighted sums of x - centre, (K, D). They mend the centre's rounding and carry the
            derivatives, which stay right for an empty class. None if the centres are the means exactly.
        pooled: The scatter about the centres, summed over classes: matrices (1, D, D) or diagonals (1, D).
        scatter: The same for each class, if anything needs it.
        sampling: That of the sample.
    """

    count: Array
    rows: Array
    centre: Array
    residual: Array | None
    pooled: Array
    scatter: Array | None
    sampling: Sampling | None = static(default="stratified")

    def with_sampling(self, sampling: Sampling | None) -> Self:
        return dataclasses.replace(self, sampling=sampling)

    def scatter_for(self, needs: Needs) -> Array:
        held = self.scatter if needs.by_class and self.scatter is not None else self.pooled
        return linalg.diagonal(held) if held.ndim == 3 and not needs.matrix else held

    def of_features(self, features: Any) -> Self:
        pooled, scatter = jax.tree.map(lambda each: each[:, features], (self.pooled, self.scatter))
        if pooled.ndim == 3:
            pooled, scatter = jax.tree.map(lambda each: each[..., features], (pooled, scatter))
        centre = self.centre[:, features]
        residual = None if self.residual is None else self.residual[:, features]
        return dataclasses.replace(self, centre=centre, residual=residual, pooled=pooled, scatter=scatter)

    def plus_residual(self, sums: Array) -> Array:
        return sums if self.residual is None else sums + self.residual

    @property
    def mean(self) -> Array:
        return self.centre if self.residual is None else self.centre + divide(self.residual, self.count[:, None])

    def scatter_about_means(self, needs: Needs) -> Array:
        """That about the centres has the same value and first derivative, but not the second."""
        if self.residual is None:
            return self.scatter_for(needs)
        step = divide(self.residual, self.count[:, None])
        excess = linalg.outer(step, self.residual) if needs.matrix else step * self.residual
        return self.scatter_for(needs) - (excess if needs.by_class else sum_leading(excess))


def has_gaps(sample: Sample | Statistics) -> TypeGuard[Sample]:
    return isinstance(sample, Sample) and sample.observed is not None


def statistics_of(sample: Sample | Statistics, needs: Needs) -> Statistics:
    """The statistics of a sample, unless they are what was drawn."""
    if isinstance(sample, Statistics):
        return sample
    first = first_rows(sample.X, sample.class_weights() > 0)

    def by_class(y: Array, weights: Array) -> Array:
        return dataclasses.replace(sample, y=y, weights=weights).class_weights()

    def totals(X: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
        weights = by_class(y, weights)
        rows = jnp.sum(weights > 0, axis=1, dtype=weights.dtype)
        return weights.sum(1), rows, dense.einsum("kn,nd->kd", weights, X - first[y])

    def moments(X: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        own = by_class(y, weights)
        offsets = X - centre[y]
        weighted = (own if needs.by_class else weights[None])[:, :, None] * offsets[None]
        if needs.matrix:
            scatter = dense.einsum("kni,nj->kij", weighted, offsets)
        elif not needs.by_class:
            scatter = (weighted * offsets[None]).sum(1)
        else:
            scatter = dense.einsum("kn,kni->ki", jnp.ones_like(weighted[..., 0]), weighted * offsets[None])
        return dense.einsum("kn,nd->kd", own, offsets), scatter

    count, rows, shift = sum_over_rows(totals, sample.X, sample.y, sample.weights)
    centre = jax.lax.stop_gradient(first + divide(shift, count[:, None]))
    residual, scatter = sum_over_rows(moments, sample.X, sample.y, sample.weights)
    pooled = sum_leading(scatter)
    return Statistics(count, rows, centre, residual, pooled, scatter if needs.by_class else None, sample.sampling)


@singledispatch
def statistics_needed(model: Model) -> Needs | None:
    """The Gaussian statistics that `update` accepts in place of a sample; None if it needs points."""
    return None

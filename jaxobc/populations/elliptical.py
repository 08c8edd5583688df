"""What Gaussian and multivariate Student populations share: densities that depend on one distance."""

import abc
import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.regions import Intervals, Quadric, Region
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import dense, linalg, regions
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.factors import Factor
from jaxobc.numerics.quadratic_form import probability_positive
from jaxobc.numerics.special import overflow_guard
from jaxobc.populations.located import LocatedPopulation


@pytree
class EllipticalPopulation(LocatedPopulation):
    """A located population whose standard vector is spherically symmetric."""

    @property
    def degrees(self) -> Tensor | None:
        """Z's degrees of freedom; None if it is Gaussian."""
        return None

    @abc.abstractmethod
    def standard_cdf(self, t: Tensor) -> Tensor:
        """The distribution function of one coordinate of Z, for each class."""

    def distance_gaps(self, x: Tensor, observed: Tensor | None) -> tuple[Tensor, Array, Array]:
        """Each class's squared distance less the nearest one's, that distance, and the s**2 that scales both.

        Far from the data x - mean rounds the means away, so the differences are formed before the squares.
        """
        u = self.whiten(x[None] - self.mean, observed)
        scale = overflow_guard(abs(u).sum())
        u = u * scale
        distances = linalg.square_norm(u)
        nearest = jnp.maximum(tx.argmin(tx.where(self.c > 0, distances, np.inf)), 0)
        centre = tx.take(self.mean, nearest)[None]
        reach = self.whiten(x[None] - centre, observed)
        change = reach - tx.take(reach, nearest)[None] - self.whiten(self.mean - centre, observed)
        gaps = (change * scale * (u + tx.take(u, nearest)[None])).sum(-1)
        return gaps, tx.take(distances, nearest), scale

    def plane_margins(self, plane: Quadric) -> tuple[Tensor, Tensor]:
        """For each of two classes: the h at which `standard_cdf` is its chance of a mistake, and a fallback.

        The fallback is 0 or 1 where the rule is constant, and negative where it is not.
        """
        size = jax.lax.stop_gradient(abs(plane.a).max())
        constant = size == 0
        size = jnp.where(constant, 1, size)
        height = ((self.mean - plane.origin[None]) * plane.a[None]).sum(-1) + plane.b
        variance = linalg.square_norm(self.factor.transpose_times(plane.a[None] / size))
        sign = tx.constant(np.array([1.0, -1.0]), self.c)
        margins = sign * height / (size * tx.sqrt(tx.where(constant, 1.0, variance)))
        mistaken = tx.where(plane.b > 0, (1 + sign) / 2, (1 - sign) / 2)
        return margins, tx.where(constant & ~tx.isnan(margins), mistaken, -1.0)

    def mistakes(self, region: Region) -> Tensor:
        if isinstance(region, Quadric) and region.A is None:
            margins, fallback = self.plane_margins(region)
            return tx.stored(tx.where(fallback >= 0, fallback, self.standard_cdf(margins)))
        packed, region = tx.pack((self, region))
        if self.features == 1:
            mistakes = packed._interval_mistakes(regions.as_intervals(region))
        else:
            assert isinstance(region, Quadric)
            mistakes = packed._quadric_mistakes(region)
        return tx.unroll(mistakes) if tx.is_unrolled(self.mean) else mistakes

    def untransformed(self) -> Self:
        """Two classes in the coordinates of a shared root, where their Bayes classifier is a sphere or a plane.

        Among more, a far first class would round away the gaps between the others.
        """
        if not (self.classes == 2 and self.factor.shared and self.factor.full):
            return self
        mean, one = self.supported().mean, tx.constant(np.ones((1, 1)), self.mean) * jnp.ones((), self.dtype)
        steps = Factor(self.factor.root).solve(mean - mean[:1])
        return dataclasses.replace(self, mean=tx.stored(steps), factor=Factor(one, self.factor.stretch, full=False))

    def _roots(self) -> Array:
        """Each class's factor as a matrix, a diagonal, or one number for a multiple of I."""
        side = self.factor.root.shape[-1]
        roots = self.factor.matrix(side) if self.factor.full else self.factor.diagonal(side)
        return jnp.broadcast_to(roots, (self.classes, *roots.shape[1:]))

    def _quadric_mistakes(self, quadric: Quadric) -> Array:
        def of_class(mean: Array, root: Array, stretch: Array, dof: Array | None) -> Array:
            A, b, c = regions.standardised(quadric, mean, root)
            return probability_positive(A, b / stretch, c / stretch / stretch, dof)

        dof = None if self.degrees is None else jnp.broadcast_to(self.degrees, 2)
        stretch = jnp.ones(2, self.dtype) if self.factor.stretch is None else jnp.broadcast_to(self.factor.stretch, 2)
        roots = dataclasses.replace(self, factor=dataclasses.replace(self.factor, stretch=None))._roots()
        roots, axis = (roots[0], None) if self.factor.shared else (roots, 0)
        positive = jax.vmap(of_class, (0, axis, 0, 0))(self.mean, roots, stretch, dof)
        return jnp.stack([positive[0], 1 - positive[1]])

    def _interval_mistakes(self, intervals: Intervals) -> Array:
        finite = jnp.isfinite(intervals.edges)[:, None]
        z = (jnp.where(finite, intervals.edges[:, None], 0) - self.mean.mT) / self.factor.diagonal(1).mT
        ends = jnp.pad(jnp.where(finite, z, intervals.edges[:, None]), ((1, 1), (0, 0)), constant_values=np.inf)
        low, high = ends[:-1].at[0].set(-np.inf), ends[1:]
        flip = low > 0  # each piece is measured in the nearer tail, so small errors keep their digits
        below = jax.vmap(jax.vmap(self.standard_cdf))(
            jnp.where(flip[None], -jnp.stack([high, low]), jnp.stack([low, high]))
        )
        decided = (intervals.first + jnp.arange(len(low), dtype=low.dtype)) % 2
        wrong = jnp.stack([decided, 1 - decided], 1)
        return (wrong * (below[1] - below[0])).sum(0)

    def distance_quadric(self, weight: Array | float, constant: Array) -> Quadric:
        """weight q0 - q1 + constant, where q is the squared distance from a class, in class 0's standard frame."""
        packed = tx.pack(self)
        first, second = packed._roots()
        invert = dense.inverse_lower if self.factor.full else jnp.reciprocal
        if self.factor.shared:
            stretch = jnp.ones(2, first.dtype) if packed.factor.stretch is None else packed.factor.stretch
            ratio = stretch[:1] / stretch[1:]
        else:
            ratio = dense.compose(invert(second), first)
        step = dense.act(invert(second), packed.mean[1] - packed.mean[0])
        identity = jnp.eye(self.features, dtype=first.dtype) if ratio.ndim == 2 else 1
        A = weight * identity - dense.compose(ratio.T, ratio)
        return Quadric(A, 2 * dense.act(ratio.T, step), constant - (step * step).sum(), packed.mean[0], invert(first))

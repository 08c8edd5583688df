"""What Gaussian and multivariate Student populations share: densities that depend on one distance."""

import abc
import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.fusion import rounded
from jaxobc.compiler.layout import uses_products
from jaxobc.numerics import distances, extremes, linalg
from jaxobc.numerics.linalg.factors import Factor, of_class
from jaxobc.numerics.special import overflow_guard
from jaxobc.numerics.sums import chained_sum
from jaxobc.populations.located import LocatedPopulation


class EllipticalPopulation(LocatedPopulation):
    """A located population whose standard vector is spherically symmetric."""

    @property
    def degrees(self) -> Array | None:
        """Z's degrees of freedom; None if it is Gaussian."""
        return None

    @abc.abstractmethod
    def standard_cdf(self, t: Array) -> Array:
        """The distribution function of one coordinate of Z, for each class."""

    def project(self, A: Array) -> Self:
        filled = self.fill_empty_classes().mean  # an empty class's NaN would reach the derivative in A
        is_undefined = (self.c <= 0) & jnp.isnan(self.mean).any(1)
        mean = jnp.where(is_undefined[:, None], np.nan, linalg.matmul(filled, A.T))
        return dataclasses.replace(self, mean=mean, factor=self.factor.project(A))

    def distance_gaps(self, x: Array, observed: Array | None) -> tuple[Array, Array, Array]:
        """Each class's squared distance less the nearest one's, that distance, and the s**2 that scales both.

        Far from the data x - mean rounds the means away, so the differences are formed before the squares.
        """
        if observed is None and self.factor.shared and uses_products(self.classes, self.features):
            return self._gaps_by_products(x)
        u = self.whiten(x[None] - self.mean, observed)
        scale = overflow_guard(chained_sum(linalg.sum_of(abs, u)))
        squares = linalg.sum_of(lambda u: (u * scale) ** 2, u)
        nearest = jnp.maximum(extremes.argmin(jnp.where(self.c > 0, squares, np.inf)), 0)
        centre = self.mean[nearest][None]
        reach = self.whiten(x[None] - centre, observed)
        if not (self.factor.shared and self.factor.stretch is None):
            reach = rounded(reach)
        own = of_class(reach, nearest)[None]

        def gap(u: Array, reach: Array, own: Array, offset: Array) -> Array:
            return (reach - own - offset) * scale * (u * scale + own * scale)

        gaps = linalg.sum_of(gap, u, reach, own, self.whiten(self.mean - centre, observed))
        return gaps, linalg.square_norm(own * scale)[0], scale

    def _gaps_by_products(self, x: Array) -> tuple[Array, Array, Array]:
        origin = distances.least_magnitudes(self.mean, self.c > 0)[None]
        root = self.factor.unstretched()
        weights = jnp.ones_like(self.c) / (1 if self.factor.stretch is None else self.factor.stretch**2)
        if isinstance(root, Factor) and root.root.shape[1:] == (1,):  # its derivative then needs no pass over a point
            fixed = jax.lax.stop_gradient(root)
            weights = weights * (fixed.root[0] / root.root[0]) ** 2
            root = fixed
        point = root.whiten(x[None] - origin)[0]
        centres = root.whiten(self.mean - origin)
        return distances.distance_gaps(point, centres, weights, self.c > 0)

    def class_roots(self) -> Array:
        """Each class's factor as a matrix, a diagonal, or one number for a multiple of I."""
        side = self.factor.root.shape[-1]
        roots = self.factor.matrix(side) if self.factor.full else self.factor.diagonal(side)
        return jnp.broadcast_to(roots, (self.classes, *roots.shape[1:]))

"""What Gaussian and multivariate Student populations share: densities that depend on one distance."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.protocols import Classifier, Quadric
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.special import overflow_guard
from jaxobc.populations.located import LocatedPopulation


@pytree
class EllipticalPopulation(LocatedPopulation):
    """A located population whose standard vector is spherically symmetric."""

    @abc.abstractmethod
    def standard_cdf(self, t: Tensor) -> Tensor:
        """The distribution function of one coordinate of Z, for each class."""

    def distance_gaps(self, x: Tensor, observed: Tensor | None) -> tuple[Tensor, Array, Array]:
        """Each class's squared distance less the nearest one's, that distance, and the s**2 that scales both.

        Far from the data x - mean rounds the means away, so the differences are formed before the squares.
        """
        u = self.whiten(x[None] - self.mean, observed)
        scale, _ = overflow_guard(abs(u).max())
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

    def confusion(self, classifier: Classifier) -> Tensor | None:
        quadric = classifier.quadric()
        if quadric is None or quadric.A is not None:
            return None
        margins, fallback = self.plane_margins(quadric)
        return two_class_confusion(tx.stored(tx.where(fallback >= 0, fallback, self.standard_cdf(margins))))


def two_class_confusion(mistakes: Tensor) -> Any:
    """The confusion matrix from each class's chance of a mistake."""
    return tx.where(tx.constant(np.eye(2, dtype=bool), mistakes), 1 - mistakes[None], mistakes[None])

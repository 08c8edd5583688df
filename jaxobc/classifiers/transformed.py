"""A classifier carried through an invertible map."""

import dataclasses
from typing import Self

import jax
import numpy as np
from jax import Array

from jaxobc.base.protocols import Classifier, Region, Space
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import tensors as tx
from jaxobc.populations.bijectors.base import Bijector


@pytree
class TransformedClassifier(Classifier):
    """Decides at x as `base` does at the bijector's inverse of x."""

    base: Classifier
    bijector: Bijector

    @property
    def classes(self) -> int:
        return self.base.classes

    @property
    def space(self) -> Space:
        return self.base.space

    def is_batch(self) -> bool:
        return self.base.is_batch()

    def unrolled(self) -> Self:
        return dataclasses.replace(self, base=self.base.unrolled())

    def adapted(self, classes: int | None, space: Space) -> Self:
        return dataclasses.replace(self, base=self.base.adapted(classes, space))

    def guarded(self) -> Self:
        return dataclasses.replace(self, base=self.base.guarded())

    def _source(self, x: Tensor, observed: Tensor | None) -> Array:
        z, _, inside = self.bijector.pull(tx.pack(x), 0, observed)
        return z + tx.where(inside, 0.0, np.nan)

    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return self.base.discriminant(self._source(x, observed), observed)

    def decide(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return self.base.decide(self._source(x, observed), observed)

    def region(self) -> Region | None:
        return self.bijector.image(self.base.region())

    def check_points(self, x: Array, observed: Array | None) -> None:
        self.bijector.check_domain("x", x, jax.vmap(self.bijector.pull, (0, None, 0))(x, 0, observed)[2])

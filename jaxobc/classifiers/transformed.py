"""A classifier carried through an invertible map."""

import dataclasses
from typing import Self

import jax
import numpy as np
from jax import Array

from jaxobc.base.protocols import Space
from jaxobc.base.regions import Region
from jaxobc.base.types import Tensor, pytree
from jaxobc.classifiers.wrapping import Wrapping
from jaxobc.numerics import tensors as tx
from jaxobc.populations.bijectors.base import Transformed, check_domain


@pytree
class TransformedClassifier(Transformed, Wrapping):
    """Decides at x as `base` does at the bijector's inverse of x."""

    def adapted(self, classes: int | None, space: Space) -> Self:
        return dataclasses.replace(self, base=self.base.adapted(classes, space))

    def astype(self, dtype: np.dtype) -> Self:
        bijector = jax.tree.map(lambda leaf: leaf.astype(dtype), self.bijector)
        return dataclasses.replace(self, base=self.base.astype(dtype), bijector=bijector)

    def _source(self, x: Tensor, observed: Tensor | None) -> Array:
        z, _, inside = self.bijector.pull(tx.pack(x), 0, observed)
        return z + tx.where(inside, 0.0, np.nan)

    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return self.base.discriminant(self._source(x, observed), observed)

    def decide(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return self.base.decide(self._source(x, observed), observed)

    def scores(self, x: Tensor) -> Tensor | None:
        return self.base.scores(self._source(x, None))

    def region(self) -> Region | None:
        return self.bijector.image(self.base.region())

    def check_points(self, x: Array, observed: Array | None) -> None:
        check_domain("x", x, jax.vmap(self.bijector.pull, (0, None, 0))(x, 0, observed)[2])

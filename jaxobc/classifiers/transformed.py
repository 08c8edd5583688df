"""A classifier carried through an invertible map."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.spaces import Space
from jaxobc.populations.bijectors.base import Transformed, check_domain
from jaxobc.protocols import Classifier
from jaxobc.protocols.wrappers import ClassifierWrapper


class TransformedClassifier(Transformed, ClassifierWrapper):
    """Decides at x as `base` does at the bijector's inverse of x."""

    def base_point(self, x: Array, observed: Array | None = None) -> tuple[Array, Array | None]:
        z, _, inside = self.bijector.pull(x, 0, observed)
        return z + jnp.where(inside, 0.0, np.nan), observed

    def features_read(self) -> Array:
        return self.base.features_read() if self.bijector.elementwise else Classifier.features_read(self)

    def for_space(self, classes: int | None, space: Space, decisions: int | None = None) -> Self:
        base = self.base.for_space(classes, space, decisions)
        return dataclasses.replace(self, base=base, bijector=self.bijector.on(base.space))

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        check_domain("x", x, jax.vmap(self.bijector.pull, (0, None, 0))(x, 0, observed)[2])

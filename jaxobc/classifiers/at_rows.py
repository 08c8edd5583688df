"""A classifier of given rows, which it knows by their numbers."""

from typing import Self

from jax import Array

from jaxobc.base.spaces import Bins, Space
from jaxobc.protocols import Classifier
from jaxobc.protocols.wrappers import ClassifierWrapper


class RowClassifier(ClassifierWrapper):
    """Decides in bin i as `base` does at row i of X."""

    base: Classifier
    X: Array

    @property
    def space(self) -> Space:
        return Bins(self.X.shape[-2])

    def base_point(self, x: Array, observed: Array | None = None) -> tuple[Array, Array | None]:
        return self.X[x], observed

    def for_space(self, classes: int | None, space: Space, decisions: int | None = None) -> Self:
        return self

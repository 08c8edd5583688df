"""A classifier that reads only some features."""

import dataclasses
from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Classifier, Population, Space
from jaxobc.base.types import Tensor, pytree, static
from jaxobc.classifiers.wrapping import Wrapping
from jaxobc.numerics import tensors as tx


@pytree
class SelectedClassifier(Wrapping):
    """Decides as `base` does on the `selected` ones of so many `features`."""

    base: Classifier
    selected: Array
    features: int = static()

    @property
    def classes(self) -> int:
        return self.base.classes

    @property
    def space(self) -> Space:
        return Space((self.features,))

    def is_batch(self) -> bool:
        return self.selected.ndim > 1

    def unrolled(self) -> Self:
        return dataclasses.replace(self, base=self.base.unrolled())

    def _kept(self, x: Tensor, observed: Tensor | None) -> tuple[Array, Array | None]:
        return tx.pack(x)[self.selected], None if observed is None else jnp.asarray(observed)[self.selected]

    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return self.base.discriminant(*self._kept(x, observed))

    def decide(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return self.base.decide(*self._kept(x, observed))

    def scores(self, x: Tensor) -> Tensor | None:
        return self.base.scores(self._kept(x, None)[0])

    def narrowed(self, population: Population) -> tuple[Population, Classifier]:
        try:
            return tx.pack(population).select(self.selected).unrolled(), self.base
        except ValueError:  # it has no marginal
            return population, self

    def check(self) -> None:
        self.base.check()

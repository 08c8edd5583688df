"""A model carried through an invertible map."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Classifier, Model, Population, Sample, Space
from jaxobc.base.types import Sampling, Tensor, pytree
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.numerics import tensors as tx
from jaxobc.populations.bijectors.base import Bijector
from jaxobc.populations.transformed import TransformedPopulation


@pytree
class TransformedModel(Model):
    """The belief `base` about the bijector's inverse of the features."""

    base: Model
    bijector: Bijector

    @property
    def classes(self) -> int:
        return self.base.classes

    @property
    def space(self) -> Space:
        return self.base.space

    @property
    def learns_c(self) -> bool:
        return self.base.learns_c

    def is_batch(self) -> bool:
        return self.base.is_batch()

    def unrolled(self) -> Self:
        return dataclasses.replace(self, base=self.base.unrolled())

    def _pulled(self, sample: Sample) -> tuple[Sample, Array, Array]:
        """The sample in the base's coordinates, its log Jacobian, and which rows are allowed."""
        Z, log_slopes, inside = jax.vmap(self.bijector.pull)(sample.X, sample.y)
        allowed = inside | (sample.weights == 0)
        weights = tx.poison(sample.weights, allowed.all())
        return dataclasses.replace(sample, X=Z, weights=weights), jnp.sum(weights * log_slopes), allowed

    def condition(self, sample: Sample, sampling: Sampling | None) -> Self:
        return dataclasses.replace(self, base=self.base.condition(self._pulled(sample)[0], sampling))

    def log_evidence(self, sample: Sample) -> Array:
        pulled, log_jacobian, _ = self._pulled(sample)
        return self.base.log_evidence(pulled) + log_jacobian

    def expected_c(self) -> Tensor:
        return self.base.expected_c()

    def effective(self) -> Population:
        return TransformedPopulation(self.base.effective(), self.bijector)

    def noise(self) -> Any:
        return self.base.noise()

    def draw(self, noise: Any) -> Population:
        return TransformedPopulation(self.base.draw(noise), self.bijector)

    def member_weights(self) -> Array | None:
        return self.base.member_weights()

    def member(self, index: Array) -> Population:
        return TransformedPopulation(self.base.member(index), self.bijector)

    def untransformed(self) -> Model:
        return self if self.bijector.by_class else self.base.untransformed()

    def error_variance(self, classifier: Classifier, loss: Tensor) -> Array | None:
        undo = self.bijector.reversed()
        return None if undo is None else self.base.error_variance(TransformedClassifier(classifier, undo), loss)

    def select(self, features: Array) -> "TransformedModel":
        self.bijector.require_elementwise("marginal")
        return TransformedModel(self.base.select(features), self.bijector.select(features))

    def check_sample(self, sample: Sample, sampling: Sampling | None) -> None:
        pulled, _, allowed = self._pulled(sample)
        self.bijector.check_domain("X", sample.X, allowed)
        self.base.check_sample(pulled, sampling)

    def check(self) -> None:
        self.base.check()
        super().check()

"""A model carried through an invertible map."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Classifier, Model, Population, Sample
from jaxobc.base.types import Sampling, Tensor, pytree
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.numerics import tensors as tx
from jaxobc.populations.bijectors.base import Transformed, check_domain
from jaxobc.populations.transformed import TransformedPopulation


@pytree
class TransformedModel(Transformed, Model):
    """The belief `base` about the bijector's inverse of the features."""

    @property
    def learns_c(self) -> bool:
        return self.base.learns_c

    def pulled(self, sample: Sample) -> tuple[Sample, Array, Array]:
        """The sample in the base's coordinates, its log Jacobian, and which rows are allowed."""
        Z, log_slopes, inside = jax.vmap(self.bijector.pull)(sample.X, sample.y)
        allowed = inside | (sample.weights == 0)
        weights = tx.poison(sample.weights, allowed.all())
        return dataclasses.replace(sample, X=Z, weights=weights), jnp.sum(weights * log_slopes), allowed

    def condition(self, sample: Sample, sampling: Sampling | None) -> Self:
        return dataclasses.replace(self, base=self.base.condition(self.pulled(sample)[0], sampling))

    def log_evidence(self, sample: Sample, sampling: Sampling | None) -> Array:
        pulled, log_jacobian, _ = self.pulled(sample)
        return self.base.log_evidence(pulled, sampling) + log_jacobian

    def left_out(
        self, sample: Sample, removed: Array, sampling: Sampling | None, observed: Array | None
    ) -> Array | None:
        return (
            None if self.bijector.by_class else self.base.left_out(self.pulled(sample)[0], removed, sampling, observed)
        )

    def expected_c(self) -> Tensor:
        return self.base.expected_c()

    def effective(self) -> Population:
        return TransformedPopulation(self.base.effective(), self.bijector)

    def expected_population(self) -> Population:
        return TransformedPopulation(self.base.expected_population(), self.bijector)

    def noise(self) -> Any:
        return self.base.noise()

    def draw(self, noise: Any) -> Population:
        return TransformedPopulation(self.base.draw(noise), self.bijector)

    def member_weights(self) -> Array | None:
        return self.base.member_weights()

    def member(self, index: Array) -> Population:
        return TransformedPopulation(self.base.member(index), self.bijector)

    def error_variance(self, classifier: Classifier, loss: Tensor) -> Array | None:
        undo = self.bijector.reversed()
        return None if undo is None else self.base.error_variance(TransformedClassifier(classifier, undo), loss)

    def check_sample(self, sample: Sample, sampling: Sampling | None) -> None:
        pulled, _, allowed = self.pulled(sample)
        check_domain("X", sample.X, allowed)
        self.base.check_sample(pulled, sampling)

"""A model carried through an invertible map."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.models.closed_forms import area_moments, error_variance, safe_threshold
from jaxobc.models.left_out import left_out_densities
from jaxobc.populations.bijectors.base import Transformed, check_domain
from jaxobc.populations.transformed import TransformedPopulation
from jaxobc.protocols import Classifier, Population
from jaxobc.protocols.model import evidence_of
from jaxobc.protocols.wrappers import ModelWrapper


class TransformedModel(Transformed, ModelWrapper):
    """The belief `base` about the bijector's inverse of the features."""

    def inverse_transform(self, sample: Sample) -> tuple[Sample, Array, Array]:
        """The sample in the base's coordinates, its log Jacobian, and which rows are in the domain or weigh 0."""
        Z, log_slopes, inside = jax.vmap(self.bijector.pull)(sample.X, sample.y, sample.observed)
        Z = Z if sample.observed is None else jnp.where(sample.observed, Z, 0)
        allowed = inside | (sample.weights == 0)
        weights = poison(sample.weights, allowed.all())
        return dataclasses.replace(sample, X=Z, weights=weights), jnp.sum(weights * log_slopes), allowed

    def base_sample(self, sample: Sample) -> Sample:
        return self.inverse_transform(sample)[0]

    def carried(self, population: Population) -> Population:
        return TransformedPopulation(population, self.bijector)

    def base_population(self, population: Any) -> Population:
        return population.base

    def log_evidence(self, sample: Sample) -> Array:
        inner, log_jacobian, _ = self.inverse_transform(sample)
        return evidence_of(self.base, inner) + log_jacobian

    def is_ruled_out(self, sample: Sample) -> Array:
        inner, _, allowed = self.inverse_transform(sample)
        return ~allowed.all() | self.base.is_ruled_out(inner)

    def diagnose_sample(self, sample: Sample) -> None:
        inner, _, allowed = self.inverse_transform(sample)
        check_domain("X", sample.X, allowed)
        self.base.diagnose_sample(inner)


@left_out_densities.register
def _(model: TransformedModel, sample: Sample, removed: Array, observed: Array | None) -> tuple[Array, Array] | None:
    if model.bijector.by_class:
        return None
    return left_out_densities(model.base, model.base_sample(sample), removed, observed)


def _in_base(shortcut: Callable[..., Any], model: TransformedModel, classifier: Classifier, *rest: Any) -> Any:
    undo = model.bijector.reversed()
    return None if undo is None else shortcut(model.base, TransformedClassifier(classifier, undo), *rest)


for _shortcut in (error_variance, area_moments, safe_threshold):
    _shortcut.register(TransformedModel, functools.partial(_in_base, _shortcut))

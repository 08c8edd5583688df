"""A model carried through an invertible map."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.protocols import Classifier, Population
from jaxobc.base.samples import Sample
from jaxobc.base.types import Sampling
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.models.base import (
    BuiltinModel,
    diagnose_sample,
    draw_from,
    effective_of,
    evidence_of,
    expected_c_of,
    expected_population,
    for_averaging,
    for_pattern,
    is_ruled_out,
    learns_c,
    population_noise,
    posterior_of,
)
from jaxobc.models.comparison import keeps_its_form
from jaxobc.models.constraints import Choices, Shapes, as_free, from_free, hyperparameters, natural_steps
from jaxobc.models.error_variance import error_variance
from jaxobc.models.left_out import left_out_densities
from jaxobc.models.members import member_at, member_weights
from jaxobc.models.ranking import area_moments, for_expected_rates, has_independent_classes, safe_threshold
from jaxobc.populations.bijectors.base import Transformed, check_domain
from jaxobc.populations.transformed import TransformedPopulation


class TransformedModel(Transformed, BuiltinModel):
    """The belief `base` about the bijector's inverse of the features."""

    reads = ("observed",)  # if its base does

    def pulled(self, sample: Sample) -> tuple[Sample, Array, Array]:
        """The sample in the base's coordinates, its log Jacobian, and which rows are allowed."""
        Z, log_slopes, inside = jax.vmap(self.bijector.pull)(sample.X, sample.y, sample.observed)
        Z = Z if sample.observed is None else jnp.where(sample.observed, Z, 0)
        allowed = inside | (sample.weights == 0)
        weights = poison(sample.weights, allowed.all())
        return dataclasses.replace(sample, X=Z, weights=weights), jnp.sum(weights * log_slopes), allowed

    def condition(self, sample: Sample, sampling: Sampling | None, key: Array | None = None) -> Self:
        return dataclasses.replace(self, base=posterior_of(self.base, self.pulled(sample)[0], sampling, key))

    def log_evidence(self, sample: Sample, sampling: Sampling | None = None) -> Array:
        pulled, log_jacobian, _ = self.pulled(sample)
        return evidence_of(self.base, pulled, sampling) + log_jacobian

    def expected_c(self) -> Array:
        return expected_c_of(self.base)

    def effective(self) -> Population:
        return TransformedPopulation(effective_of(self.base), self.bijector)

    def noise(self) -> Any:
        return population_noise(self.base)

    def draw(self, noise: Any) -> Population:
        return TransformedPopulation(draw_from(self.base, noise), self.bijector)


@keeps_its_form.register
def _(model: TransformedModel, sample: Sample) -> bool:
    return keeps_its_form(model.base, sample)


@learns_c.register
def _(model: TransformedModel) -> bool:
    return learns_c(model.base)


@for_averaging.register
def _(model: TransformedModel) -> TransformedModel:
    return dataclasses.replace(model, base=for_averaging(model.base))


@for_pattern.register
def _(model: TransformedModel, observed: Any, **options: int) -> TransformedModel:
    return dataclasses.replace(model, base=for_pattern(model.base, observed, **options))


@expected_population.register
def _(model: TransformedModel) -> Population:
    return TransformedPopulation(expected_population(model.base), model.bijector)


@is_ruled_out.register
def _(model: TransformedModel, sample: Sample, sampling: Sampling | None) -> Array:
    pulled, _, allowed = model.pulled(sample)
    return ~allowed.all() | is_ruled_out(model.base, pulled, sampling)


@diagnose_sample.register
def _(model: TransformedModel, sample: Sample, sampling: Sampling | None) -> None:
    pulled, _, allowed = model.pulled(sample)
    check_domain("X", sample.X, allowed)
    diagnose_sample(model.base, pulled, sampling)


@member_weights.register
def _(model: TransformedModel) -> Array | None:
    return member_weights(model.base)


@member_at.register
def _(model: TransformedModel, index: Array) -> Population:
    return TransformedPopulation(member_at(model.base, index), model.bijector)


@left_out_densities.register
def _(
    model: TransformedModel, sample: Sample, removed: Array, sampling: Sampling | None, observed: Array | None
) -> tuple[Array, Array] | None:
    return (
        None
        if model.bijector.by_class
        else left_out_densities(model.base, model.pulled(sample)[0], removed, sampling, observed)
    )


def _in_base(shortcut: Callable[..., Any], model: TransformedModel, classifier: Classifier, *rest: Any) -> Any:
    undo = model.bijector.reversed()
    return None if undo is None else shortcut(model.base, TransformedClassifier(classifier, undo), *rest)


for _shortcut in (error_variance, area_moments, safe_threshold):
    _shortcut.register(TransformedModel, functools.partial(_in_base, _shortcut))


@for_expected_rates.register
def _(model: TransformedModel, effective: TransformedPopulation, positive: int | None) -> Population:
    base = for_expected_rates(model.base, effective.base, positive)
    return effective if base is effective.base else TransformedPopulation(base, model.bijector)


@has_independent_classes.register
def _(model: TransformedModel) -> bool:
    return has_independent_classes(model.base)


@hyperparameters.register
def _(model: TransformedModel) -> list[str]:
    return hyperparameters(model.base)


@as_free.register
def _(model: TransformedModel, choices: Choices) -> tuple[dict[str, Any], Any, Shapes]:
    free, base, shapes = as_free(model.base, choices)
    return free, TransformedModel(base, model.bijector), shapes


@from_free.register
def _(frozen: TransformedModel, free: dict[str, Any], shapes: Shapes) -> tuple[Any, Array | float]:
    base, log_jacobian = from_free(frozen.base, free, shapes)
    return TransformedModel(base, frozen.bijector), log_jacobian


@natural_steps.register
def _(model: TransformedModel, free: dict[str, Any]) -> dict[str, Any]:
    return natural_steps(model.base, free)

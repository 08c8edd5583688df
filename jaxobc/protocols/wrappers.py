"""The bases of the things that hold another. Each forwards every hook, so a subclass says only what differs."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.things import Wrapper
from jaxobc.base.types import map_floats
from jaxobc.protocols.classifier import AgainstRest, Classifier
from jaxobc.protocols.constraints import Choices, Shapes
from jaxobc.protocols.model import Model, evidence_of, posterior_of
from jaxobc.protocols.population import Population


class PopulationWrapper(Wrapper, Population):
    """A population that answers as its `base` does."""

    @property
    def c(self) -> Array:
        return self.base.c

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        return self.base.log_density(x, observed)

    sample = Population.sample  # from its own noise

    def declared_noise(self) -> Any:
        return self.base.declared_noise()

    def sample_from(self, y: Array, noise: Any) -> Array:
        return self.base.sample_from(y, noise)

    def is_pathwise(self) -> bool:
        return self.base.is_pathwise()

    def relative_log_density(self, x: Array, observed: Array | None = None) -> Array:
        return self.base.relative_log_density(x, observed)

    def in_support(self, x: Array, observed: Array | None = None) -> Array:
        return self.base.in_support(x, observed)

    def project(self, A: Array) -> Any:
        return self.with_base(self.base.project(A))

    def fill_empty_classes(self) -> Any:
        return self.with_base(self.base.fill_empty_classes())

    def bin_table(self) -> Array | None:
        return self.base.bin_table()

    def has_rows(self) -> bool:
        return self.base.has_rows()

    def support_rows(self) -> Array:
        return self.base.support_rows()


class ClassifierWrapper(Wrapper, Classifier):
    """A classifier whose decisions and scores are those of `base`, at the `base_point`."""

    def base_point(self, x: Array, observed: Array | None = None) -> tuple[Array, Array | None]:
        """The point that `base` is given, and its mask."""
        return x, observed

    @property
    def decisions(self) -> int:
        return self.base.decisions

    def scores(self, x: Array) -> Array:
        return self.base.scores(self.base_point(x)[0])

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        return self.base.decide(*self.base_point(x, observed))

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        return self.base.discriminant(*self.base_point(x, observed))

    def against_rest(self, positive: int, x: Array) -> AgainstRest:
        return self.base.against_rest(positive, self.base_point(x)[0])

    def log_probabilities(self, x: Array, observed: Array | None = None) -> Array:
        return self.base.log_probabilities(*self.base_point(x, observed))

    def term_size(self, x: Array) -> Array | None:
        return self.base.term_size(self.base_point(x)[0])

    def only_votes(self) -> bool:
        return self.base.only_votes()

    def may_jump(self) -> bool:
        return self.base.may_jump()

    def decides_on_host(self) -> bool:
        return self.base.decides_on_host()

    def features_read(self) -> Array:
        return self.base.features_read()

    def for_space(self, classes: int | None, space: Space, decisions: int | None = None) -> Any:
        return self.with_base(self.base.for_space(classes, space, decisions))

    def cast_to(self, dtype: np.dtype) -> Any:
        own = map_floats(lambda leaf: leaf.astype(dtype), dataclasses.replace(self, base=None))
        return own.with_base(self.base.cast_to(dtype))


class ModelWrapper(Wrapper, Model):
    """A model whose `base` learns from the `base_sample`, and whose populations are the base's, `carried`."""

    def base_sample(self, sample: Sample) -> Sample:
        """The sample that `base` is given."""
        return sample

    def carried(self, population: Population) -> Population:
        """One of the base's populations as one of its own."""
        return population

    def base_population(self, population: Any) -> Population:
        """The inverse of `carried`."""
        return population

    @property
    def reads(self) -> tuple[str, ...]:
        return self.base.reads

    def update(self, sample: Sample, key: Array | None) -> Any:
        return self.with_base(posterior_of(self.base, self.base_sample(sample), key))

    def update_in_chain(self, sample: Sample, population: Population | None, key: Array) -> Any:
        inner = None if population is None else self.base_population(population)
        return self.with_base(self.base.update_in_chain(self.base_sample(sample), inner, key))

    def log_evidence(self, sample: Sample) -> Array:
        return evidence_of(self.base, self.base_sample(sample))

    def learns_c(self) -> bool:
        return self.base.learns_c()

    def for_pattern(self, observed: Any, **options: int) -> Any:
        return self.with_base(self.base.for_pattern(observed, **options))

    def keeps_its_form(self, sample: Sample) -> bool:
        return self.base.keeps_its_form(sample)

    def is_ruled_out(self, sample: Sample) -> Array | bool:
        return self.base.is_ruled_out(self.base_sample(sample))

    def diagnose_sample(self, sample: Sample) -> None:
        self.base.diagnose_sample(self.base_sample(sample))

    def with_drift(self, variance: Array) -> Any:
        return self.with_base(self.base.with_drift(variance))

    def project(self, A: Array) -> Any:
        return self.with_base(self.base.project(A))

    def effective(self) -> Population:
        return self.carried(self.base.effective())

    def expected_c(self) -> Array:
        return self.base.expected_c()

    def expected_population(self) -> Population:
        return self.carried(self.base.expected_population())

    def for_expected_rates(self, effective: Population, positive: int | None) -> Population:
        own = self.base.effective()
        for_rates = self.base.for_expected_rates(own, positive)
        return effective if for_rates is own else self.carried(for_rates)

    def has_independent_classes(self) -> bool:
        return self.base.has_independent_classes()

    sample = Model.sample  # from its own noise

    def declared_noise(self) -> Any:
        return self.base.declared_noise()

    def sample_from(self, noise: Any) -> Population:
        return self.carried(self.base.sample_from(noise))

    def scored_draw(self, noise: Any) -> tuple[Population, Array | None]:
        population, factor = self.base.scored_draw(noise)
        return self.carried(population), factor

    def guard_boundary_gradient(self) -> Any:
        return self.with_base(self.base.guard_boundary_gradient())

    def member_weights(self) -> Array | None:
        return self.base.member_weights()

    def member_at(self, index: Array) -> Population:
        return self.carried(self.base.member_at(index))

    def chain_at(self, index: Array) -> Any:
        return self.with_base(self.base.chain_at(index))

    def hyperparameters(self) -> list[str]:
        return self.base.hyperparameters()

    def as_free(self, choices: Choices) -> tuple[dict[str, Any], Any, Shapes]:
        free, frozen, shapes = self.base.as_free(choices)
        return free, self.with_base(frozen), shapes

    def from_free(self, free: dict[str, Any], shapes: Shapes) -> tuple[Any, Array | float]:
        base, log_jacobian = self.base.from_free(free, shapes)
        return self.with_base(base), log_jacobian

    def natural_steps(self, free: dict[str, Any]) -> dict[str, Any]:
        return self.base.natural_steps(free)

"""Where a study's samples come from, and how its classifiers are scored."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.things import Thing
from jaxobc.compiler.calls import jit
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.programs import result_shapes
from jaxobc.models.training import SampleRequest, Training, draw_training, offers_statistics, training_noise
from jaxobc.numerics.random.noise import fill
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral


class Truth(Thing):
    """A source of training samples that can score a classifier."""

    hides_entries = False

    def holds(self, test: Callable[[Any], bool]) -> bool:
        """Whether it, or a truth that it wraps, passes a test."""
        return any(map(test, jax.tree.leaves(self, is_leaf=test)))

    @property
    def has_gaps(self) -> bool:
        """Whether its samples have a mask."""
        return self.holds(lambda node: isinstance(node, Truth) and node.hides_entries)

    def is_batch(self) -> bool:
        return False

    @property
    def is_gaussian(self) -> bool:
        """Whether a sample's statistics can be drawn without its points."""
        return False

    @abc.abstractmethod
    def check_sizes(self, totals: list[int], counts: Array | None) -> None:
        """Raise a `ValueError` if this concrete truth cannot give such samples."""

    @abc.abstractmethod
    def expected_c(self) -> Array:
        """The class probabilities that split a stratified total."""

    @abc.abstractmethod
    def noise(self, rows: int, needs: Needs | None, random: bool) -> Any:
        """The noise behind one trial, whose samples have at most `rows` points. `needs` None asks for points."""

    @property
    def population(self) -> Population | None:
        """The population of a realised truth, if it has one."""
        return None

    def realised(self, noise: Any) -> "Truth":
        """The truth of one trial, which all its sample sizes share."""
        return self

    @abc.abstractmethod
    def sample(self, request: SampleRequest, noise: Any) -> Training:
        """A training sample."""

    def left_out(self, request: SampleRequest, noise: Any) -> Sample | None:
        """The rows that score a classifier learned from that sample, if rows do."""
        return None

    @abc.abstractmethod
    def score(
        self,
        request: SampleRequest,
        noise: Any,
        classifier: Classifier,
        loss: Array | None,
        key: Array,
        route: routes.Route,
    ) -> Integral:
        """The true error of a classifier that was learned from that sample."""


class Simulated(Truth):
    """A population, or a model that gives a new one in each trial."""

    source: Model | Population

    @property
    def classes(self) -> int:
        return self.source.classes

    @property
    def space(self) -> Space:
        return self.source.space

    def check_sizes(self, totals: list[int], counts: Array | None) -> None:
        if isinstance(self.source, Model):
            self.source.diagnose()

    def abstract_population(self) -> Any:
        """A population with the structure, but not the values, of a trial's."""
        if isinstance(self.source, Population):
            return self.source
        # JAX keeps the trace of a function that it has seen, which for users' code could be stale.
        return result_shapes((lambda model: _any_draw(model)) if users_code(self.source) else _any_draw, self.source)

    @property
    def is_gaussian(self) -> bool:
        return offers_statistics(self.abstract_population())

    def expected_c(self) -> Array:
        return self.source.c if isinstance(self.source, Population) else self.source.expected_c()

    def source_noise(self) -> Any:
        return self.source.declared_noise() if isinstance(self.source, Model) else None

    def noise(self, rows: int, needs: Needs | None, random: bool) -> Any:
        return {"population": self.source_noise()} | training_noise(self.abstract_population(), rows, needs, random)

    @property
    def population(self) -> Any:
        return self.source

    def realised(self, noise: Any) -> "Simulated":
        source = self.source
        return dataclasses.replace(
            self,
            source=source.guard_boundary_gradient().sample_from(noise["population"])
            if isinstance(source, Model)
            else source,
        )

    def score(
        self,
        request: SampleRequest,
        noise: Any,
        classifier: Classifier,
        loss: Array | None,
        key: Array,
        route: routes.Route,
    ) -> Integral:
        return routes.error(self.population, classifier, loss, key, route)

    def sample(self, request: SampleRequest, noise: Any) -> Training:
        return draw_training(self.source, request, noise)


@jit()
def _any_draw(model: Model) -> Population:
    return model.sample_from(fill(model.declared_noise(), jnp.zeros(2, jnp.uint32), model.dtype))

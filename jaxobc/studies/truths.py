"""Where a study's samples come from, and how its classifiers are scored."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.expect import expect
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.things import Thing, wrapped
from jaxobc.base.types import T
from jaxobc.compiler.calls import jit
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.programs import result_shapes
from jaxobc.models.training import SampleRequest, Training, draw_training, offers_statistics, training_noise
from jaxobc.numerics.random.noise import Bits, fill, key_of, repeated
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.studies.protocols import Run

_DRAWS_FOR_C = 4096  # populations of a user's function behind its expected class probabilities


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

    @property
    def alters_samples(self) -> bool:
        """Whether a sample may hold other class counts, or fewer entries, than were asked for."""
        return self.holds(lambda node: isinstance(node, AlteredSamples))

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
        run: Run,
        request: SampleRequest,
        noise: Any,
        classifier: Classifier,
        loss: Array | None,
        key: Array,
        route: routes.Route,
    ) -> Integral:
        """The true error of a classifier that was learned from that sample."""


class TruthWrapper(Truth):
    """A truth that scores as the one that it holds does, and whose samples come from elsewhere or are altered."""

    truth: Any

    @property
    def inner(self) -> Truth:
        return as_source(self.truth)

    @property
    def classes(self) -> int:
        return self.inner.classes

    @property
    def space(self) -> Space:
        return self.inner.space

    @property
    def dtype(self) -> np.dtype:
        return self.inner.dtype

    @property
    def population(self) -> Population | None:
        return self.inner.population

    def check_sizes(self, totals: list[int], counts: Array | None) -> None:
        self.inner.check_sizes(totals, counts)

    def left_out(self, request: SampleRequest, noise: Any) -> Sample | None:
        return self.inner.left_out(request, noise)

    def score(
        self,
        run: Run,
        request: SampleRequest,
        noise: Any,
        classifier: Classifier,
        loss: Array | None,
        key: Array,
        route: routes.Route,
    ) -> Integral:
        return self.inner.score(run, request, noise, classifier, loss, key, route)


class AlteredSamples(TruthWrapper):
    """A truth that draws the points of the one that it holds, and then alters each row."""

    @abc.abstractmethod
    def row_noise(self) -> dict[str, Any]:
        """The noise behind what is done to one row."""

    @abc.abstractmethod
    def altered(self, sample: Sample, noise: Any) -> Sample:
        """The altered sample, given that noise for each of its rows."""

    def expected_c(self) -> Array:
        return self.inner.expected_c()

    def noise(self, rows: int, needs: Needs | None, random: bool) -> Any:
        return self.inner.noise(rows, needs, random) | repeated(self.row_noise(), rows)

    def realised(self, noise: Any) -> Truth:
        return dataclasses.replace(self, truth=self.inner.realised(noise))

    def sample(self, request: SampleRequest, noise: Any) -> Sample:
        sample: Any = self.inner.sample(request, noise)
        return self.altered(sample, {name: noise[name][: request.rows] for name in self.row_noise()})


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
            wrapped(self.source).diagnose()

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
        if isinstance(self.source, Population):
            return self
        return Simulated(self.source.guard_boundary_gradient().sample_from(noise["population"]))

    def score(
        self,
        run: Run,
        request: SampleRequest,
        noise: Any,
        classifier: Classifier,
        loss: Array | None,
        key: Array,
        route: routes.Route,
    ) -> Integral:
        return run(routes.error, self.population, classifier, loss, key, route)

    def sample(self, request: SampleRequest, noise: Any) -> Training:
        return draw_training(self.source, request, noise)


@jit()
def _any_draw(model: Model) -> Population:
    return model.sample_from(fill(model.declared_noise(), jnp.zeros(2, jnp.uint32), model.dtype))


class Generated(Simulated):
    """``source(key)`` gives each trial's population."""

    source: Callable[[Array], Population]  # type: ignore[assignment]

    def _drawn(self, words: Array) -> Population:
        return wrapped(expect("What the truth returns", self.source(key_of(words)), Population))

    @functools.cached_property
    def _abstract_population(self) -> Any:
        return result_shapes(lambda words: self._drawn(words), jax.ShapeDtypeStruct((2,), jnp.uint32))

    def abstract_population(self) -> Any:
        return self._abstract_population

    @property
    def classes(self) -> int:
        return self.abstract_population().classes

    @property
    def space(self) -> Space:
        return self.abstract_population().space

    @property
    def dtype(self) -> np.dtype:
        return self.abstract_population().c.dtype

    def expected_c(self) -> Array:
        return mean_c(at_fixed_noise(lambda words: self._drawn(words).c))

    def source_noise(self) -> Any:
        return Bits((2,))

    def realised(self, noise: Any) -> Simulated:
        return Simulated(self._drawn(noise["population"]))


def at_fixed_noise(function: Callable[[Array], T]) -> T:
    """A function of two random words, for many fixed pairs of them."""
    return jax.lax.map(function, jax.random.bits(jax.random.key(0), (_DRAWS_FOR_C, 2), jnp.uint32))


def mean_c(c: Array) -> Array:
    """The mean of drawn class probabilities, which is exact if they do not vary."""
    return c[0] + (c - c[:1]).mean(0)


def as_source(truth: Any) -> Truth:
    """Any truth that a study takes as a `Truth`, with a user's things in their adapters."""
    truth = wrapped(truth)
    if isinstance(truth, Truth):
        return truth
    return Generated(truth) if callable(truth) else Simulated(truth)

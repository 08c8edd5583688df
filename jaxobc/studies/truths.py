"""Where a study's samples come from, and how its classifiers are scored."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Classifier, Model, Needs, Population, Sample, Space, Thing
from jaxobc.base.types import Estimate, pytree
from jaxobc.models.gaussian.drawn_statistics import draw_statistics, statistics_noise
from jaxobc.models.operations import effective
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.counts import multinomial, multinomial_noise
from jaxobc.numerics.derivatives import no_derivative_of_choice
from jaxobc.numerics.noise import fill
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.sampling import draw_points, sample_noise
from jaxobc.risk import routes
from jaxobc.studies.protocols import Training

Score = Callable[[Classifier, Array | None, Array, routes.Route], Estimate]
"""Gives a classifier's true error, from the loss, a key and a route."""


class Order(NamedTuple):
    """The sample wanted of a truth.

    Attributes:
        total: The number of points.
        counts: Class counts, or None for random sampling.
        rows: The static number of rows to return. Those past the total have weight 0.
    """

    total: Array
    counts: Array | None
    rows: int

    def weights(self) -> Array:
        return (jnp.arange(self.rows, dtype=self.total.dtype) < self.total).astype(self.total.dtype)


class Truth(Thing):
    """A source of training samples that can score a classifier."""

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
    def sample(self, order: Order, noise: Any) -> tuple[Training, Score]:
        """A training sample, and the way to score what is learned from it."""


@pytree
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
            effective(self.source)

    def outline(self) -> Any:
        """A population with the structure, but not the values, of a trial's."""
        return self.source if isinstance(self.source, Population) else jax.eval_shape(_any_draw, self.source)

    @property
    def is_gaussian(self) -> bool:
        return isinstance(self.outline(), GaussianPopulation)

    def expected_c(self) -> Array:
        return self.source.c if isinstance(self.source, Population) else self.source.expected_c()

    def population_noise(self) -> Any:
        return self.source.noise() if isinstance(self.source, Model) else None

    def noise(self, rows: int, needs: Needs | None, random: bool) -> Any:
        noise = {"population": self.population_noise()}
        if needs is None:
            return noise | {"sample": sample_noise(self.outline(), rows)}
        counts = multinomial_noise(self.classes, rows) if random else None
        return noise | {"statistics": statistics_noise(self.outline(), needs), "counts": counts}

    @property
    def population(self) -> Any:
        return self.source

    def realised(self, noise: Any) -> "Simulated":
        source = self.source.unrolled()
        return dataclasses.replace(
            self, source=source.draw(noise["population"]) if isinstance(source, Model) else source
        )

    def sample(self, order: Order, noise: Any) -> tuple[Training, Score]:
        population: Any = self.source
        score = functools.partial(routes.error, population)
        if "statistics" in noise:
            counts = order.counts
            if counts is None:
                counts = multinomial(order.total, no_derivative_of_choice(tx.pack(population.c)), noise["counts"])
            return draw_statistics(population, counts, noise["statistics"]), score
        X, y = draw_points(population, order.counts, jax.tree.map(lambda draws: draws[: order.rows], noise["sample"]))
        weights = order.weights()
        good = jnp.isfinite(X) if self.space.bins is None else X >= 0
        ok = jnp.all(good.reshape(order.rows, math.prod(self.space.shape)) | (weights[:, None] == 0))
        X, y = jnp.where(good, X, 0), jnp.maximum(y, 0)
        return Sample(X, y, tx.poison(weights, ok), self.classes, self.space.bins), score


@jax.jit
def _any_draw(model: Model) -> Population:
    return model.draw(fill(model.noise(), jnp.zeros(2, jnp.uint32), model.dtype))

"""Where a study's samples come from, and how its classifiers are scored."""

import abc
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Model, Population, Thing
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import pytree, static
from jaxobc.compiler.cache import jit
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.layout import pack, unrolled
from jaxobc.compiler.poison import poison
from jaxobc.models.base import draw_from, expected_c_of, for_averaging, population_noise
from jaxobc.models.gaussian.drawn_statistics import draw_statistics, statistics_noise
from jaxobc.numerics.derivatives import no_derivative_of_choice
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.counts import multinomial, multinomial_noise
from jaxobc.numerics.random.noise import fill
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.sampling import draw_points, sample_noise
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.studies.protocols import Training


@pytree
class SampleRequest:
    """The sample wanted of a truth.

    Attributes:
        total: The number of points.
        counts: Class counts, or None for random sampling.
        rows: The static number of rows to return. Those past the total have weight 0.
    """

    total: Array
    counts: Array | None
    rows: int = static()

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
    def sample(self, request: SampleRequest, noise: Any) -> Training:
        """A training sample."""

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
            checks.diagnose(self.source)

    def abstract_population(self) -> Any:
        """A population with the structure, but not the values, of a trial's."""
        if isinstance(self.source, Population):
            return self.source
        # JAX keeps the trace of a function that it has seen, which for users' code could be stale.
        return jax.eval_shape((lambda model: _any_draw(model)) if users_code(self.source) else _any_draw, self.source)

    @property
    def is_gaussian(self) -> bool:
        population = self.abstract_population()
        return isinstance(population, GaussianPopulation) and isinstance(population.factor, Factor)

    def expected_c(self) -> Array:
        return self.source.c if isinstance(self.source, Population) else expected_c_of(self.source)

    def source_noise(self) -> Any:
        return population_noise(self.source) if isinstance(self.source, Model) else None

    def noise(self, rows: int, needs: Needs | None, random: bool) -> Any:
        noise = {"population": self.source_noise()}
        if needs is None:
            return noise | {"sample": sample_noise(self.abstract_population(), rows)}
        counts = multinomial_noise(self.classes, rows) if random else None
        return noise | {"statistics": statistics_noise(self.abstract_population(), needs), "counts": counts}

    @property
    def population(self) -> Any:
        return self.source

    def realised(self, noise: Any) -> "Simulated":
        source = unrolled(self.source)
        return dataclasses.replace(
            self, source=draw_from(for_averaging(source), noise["population"]) if isinstance(source, Model) else source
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
        population: Any = self.source
        if "statistics" in noise:
            counts = request.counts
            if counts is None:
                counts = multinomial(request.total, no_derivative_of_choice(pack(population.c)), noise["counts"])
            return draw_statistics(population, counts, noise["statistics"])
        X, y = draw_points(
            population, request.counts, jax.tree.map(lambda draws: draws[: request.rows], noise["sample"])
        )
        weights = request.weights()
        good = jnp.isfinite(X) if self.space.bins is None else X >= 0
        ok = jnp.all(good.reshape(request.rows, math.prod(self.space.shape)) | (weights[:, None] == 0))
        X, y = jnp.where(good, X, 0), jnp.maximum(y, 0)
        return Sample(X, y, poison(weights, ok), self.classes, self.space.bins)


@jit()
def _any_draw(model: Model) -> Population:
    return draw_from(model, fill(population_noise(model), jnp.zeros(2, jnp.uint32), model.dtype))

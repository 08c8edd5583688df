"""A training sample from a population, as points or as the Gaussian statistics that stand for them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.types import pytree, static
from jaxobc.models.gaussian.drawn_statistics import draw_statistics, statistics_noise
from jaxobc.models.gaussian.statistics import Statistics
from jaxobc.numerics.derivatives import no_derivative_of_choice
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.counts import multinomial, multinomial_noise
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.sampling import draw_points, sample_noise
from jaxobc.protocols import Population

Training = Sample | Statistics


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


def offers_statistics(population: Population) -> bool:
    """Whether a sample's statistics can be drawn without its points."""
    return isinstance(population, GaussianPopulation) and isinstance(population.factor, Factor)


def training_noise(population: Any, rows: int, needs: Needs | None, random: bool) -> dict[str, Any]:
    """The noise behind a sample of at most so many rows. `needs` None asks for points."""
    if needs is None:
        return {"sample": sample_noise(population, rows)}
    counts = multinomial_noise(population.classes, rows) if random else None
    return {"statistics": statistics_noise(population, needs), "counts": counts}


def as_training(population: Population, X: Array, y: Array, weights: Array) -> Sample:
    """Drawn points as a sample, whose weights are NaN if a point that counts is marked."""
    space = population.space
    good = jnp.isfinite(X) if space.bins is None else X >= 0
    ok = jnp.all(good.reshape(len(X), math.prod(space.shape)) | (weights[:, None] == 0))
    return Sample(jnp.where(good, X, 0), jnp.maximum(y, 0), poison(weights, ok), population.classes, space.bins)


def draw_training(population: Any, request: SampleRequest, noise: Any) -> Training:
    if "statistics" in noise:
        counts = request.counts
        if counts is None:
            counts = multinomial(request.total, no_derivative_of_choice(population.c), noise["counts"])
        return draw_statistics(population, counts, noise["statistics"])
    X, y = draw_points(population, request.counts, jax.tree.map(lambda draws: draws[: request.rows], noise["sample"]))
    return as_training(population, X, y, request.weights())

"""Draws of a sample's hidden entries from a Gaussian population, given its observed ones."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.samples import Needs, Sample
from jaxobc.compiler.branching import anywhere
from jaxobc.models.gaussian.gaps.masks import mask_of, only_rows, restricted
from jaxobc.models.gaussian.statistics import Statistics, statistics_of
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.random.gamma import bartlett, bartlett_noise
from jaxobc.numerics.random.noise import Normal, fill, seed_of
from jaxobc.populations.gaussian import GaussianPopulation


def _power_of_two(least: int) -> int:
    return 2 ** (int(least) - 1).bit_length()


def room_for_gaps(observed: np.ndarray) -> tuple[int, int]:
    """Bounds on the rows with gaps and on the gaps in a row, for masks (..., n, D).

    They are powers of two, and no small ones, so that a new mask seldom compiles.
    """
    hidden = (~observed).sum(-1) * observed.any(-1)
    rows = _power_of_two(max((hidden > 0).sum(-1).max(), 64))
    width = _power_of_two(max(hidden.max(), 8))
    return min(rows, observed.shape[-2]), min(width, observed.shape[-1])


class Gaps(NamedTuple):
    """The rows with gaps, then any others at weight 0.

    Attributes:
        numbers: Where they are in the sample.
        places: Each row's hidden features, then others, (n, H).
        hidden: Which of those are hidden.
    """

    numbers: Array
    rows: Sample
    places: Array
    hidden: Array

    def spread(self, values: Array) -> Array:
        """Values at the hidden places, (n, H, ...), along all the features and 0 elsewhere."""
        zeros = jnp.zeros(self.rows.X.shape + values.shape[2:], values.dtype)
        values = jnp.where(self.hidden[(..., *(None,) * (values.ndim - 2))], values, 0)
        return zeros.at[jnp.arange(len(values))[:, None], self.places].set(values, unique_indices=True)


def gaps_of(sample: Sample, rows: int, width: int) -> Gaps:
    seen = mask_of(sample)
    partial = ~seen.all(1) & seen.any(1) & (sample.weights != 0)
    chosen = jnp.argsort(~partial, stable=True)[:rows]
    weights = only_rows(sample, partial).weights[chosen]
    seen = seen[chosen] | ~partial[chosen, None]
    places = jnp.argsort(seen, axis=1, stable=True)[:, :width]
    kept = dataclasses.replace(sample, X=sample.X[chosen], y=sample.y[chosen], weights=weights, observed=seen)
    return Gaps(chosen, kept, places, ~jnp.take_along_axis(seen, places, 1))


def _drawn(gaps: Gaps, population: GaussianPopulation, z: Array) -> tuple[Array, Array]:
    """The rows, with hidden entries drawn given the others by the normal z; and the factors of their precisions."""
    _, rows, places, hidden = gaps
    inverse = linalg.inverse_lower(population.factor.root)
    seen = mask_of(rows)
    mean = population.mean[rows.y]
    precision = linalg.matmul(inverse.mT, inverse)
    group = jnp.minimum(rows.y, len(inverse) - 1)
    lower = linalg.cholesky(restricted(precision[group[:, None, None], places[..., None], places[:, None]], hidden))
    scores = dense.einsum("gij,nj->gni", precision, jnp.where(seen, rows.X - mean, 0))
    score = jnp.where(hidden, scores[group[:, None], jnp.arange(len(group))[:, None], places], 0)
    offsets = linalg.solve_lower(lower, z - linalg.solve_lower(lower, score), transpose=True)
    return jnp.where(seen, rows.X, mean + gaps.spread(offsets)), lower


def completion(sample: Sample, population: GaussianPopulation, key: Array, room: tuple[int, int]) -> Array:
    """The points, with their hidden entries drawn from the population given the others."""
    z = fill(Normal(sample.X.shape), seed_of(key), population.dtype)
    free = jax.vmap(population.sample_from)(sample.y, {"normal": z})
    X = jnp.where(mask_of(sample), sample.X, free)
    if not population.factor.full:
        return X
    gaps = gaps_of(sample, *room)
    drawn, _ = _drawn(gaps, population, z[gaps.numbers, : room[1]])
    return X.at[gaps.numbers].set(jnp.where(mask_of(gaps.rows), X[gaps.numbers], drawn))


def completed_statistics(
    gaps: Gaps, population: GaussianPopulation, needs: Needs, seed: Array, lane: Array
) -> Statistics:
    """The statistics of the rows, with their hidden entries drawn from the population given the others.

    Each of a row's w copies has a draw of its own. Only their mean and their Wishart scatter about it are drawn.
    """
    rows = gaps.rows
    places = gaps.places
    dtype = population.dtype
    z = fill({"hidden": Normal(places.shape)}, seed, dtype, lane)["hidden"]
    X, lower = _drawn(gaps, population, z / jnp.sqrt(jnp.maximum(rows.weights, 1))[:, None])
    shape = population.factor.root.shape
    groups = shape[0]
    statistics = statistics_of(dataclasses.replace(rows, X=X, observed=None), needs)

    def among_copies() -> Array:
        noise = fill({"copies": bartlett_noise(*places.shape)}, seed, dtype, lane)["copies"]
        dofs = rows.weights[:, None] - jnp.arange(1, places.shape[1] + 1, dtype=dtype)[None]
        roots = gaps.spread(linalg.matmul(linalg.inverse_lower(lower).mT, bartlett(dofs, noise)))
        member = jax.nn.one_hot(jnp.minimum(rows.y, groups - 1), groups, dtype=dtype, axis=0)
        return dense.einsum("gnih,njh->gij", member[..., None, None] * roots[None], roots)

    added = jax.lax.cond(anywhere(rows.weights > 1), among_copies, lambda: jnp.zeros(shape, dtype))
    scatter = None if statistics.scatter is None else statistics.scatter + added
    return dataclasses.replace(statistics, pooled=statistics.pooled + added.sum(0, keepdims=True), scatter=scatter)

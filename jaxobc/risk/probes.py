"""Weighted points over which to integrate what happens near a population's decision boundary."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.classifiers.table import regrets_of
from jaxobc.compiler.batching import at_each_point, in_batches
from jaxobc.compiler.layout import is_chained, points_in_pass
from jaxobc.numerics.special import divide, masked_log
from jaxobc.numerics.sums import log_total
from jaxobc.protocols import Population
from jaxobc.risk.integration import class_values, plan

_CACHED = 2**15  # coordinates of drawn points that a CPU takes at once
_EVEN_SHARE = 0.1  # of the probes are spread without regard to the boundary, which bounds their weights


class Probes(NamedTuple):
    """Replicates of points, (replicate, point, ...), and the log of the density that each was drawn from.

    In each replicate, the mean of a function over that density is an unbiased estimate of its integral.
    """

    points: Array
    log_density: Array


def log_densities(population: Population, points: Array) -> Array:
    """The log density of every class at each of n points, (K, n)."""
    population = population.fill_empty_classes()
    return at_each_point(population.log_density, points, population).T


def class_points(population: Population, key: Array, samples: int) -> Array:
    """Points of each class, (replicate, class, point, ...)."""
    labels = np.arange(population.classes)
    population = population.fill_empty_classes()
    return class_values(population, None, lambda x, _: x, labels, key, plan(population, samples, 4096))


def every_bin(population: Population) -> Probes:
    """All the bins as one replicate, over which sums are exact."""
    bins = population.space.bins or 0
    return Probes(jnp.arange(bins, dtype=jnp.int32)[None], jnp.full((1, bins), -math.log(bins), population.dtype))


def near_boundary(
    population: Population, loss: Array | None, key: Array, samples: int, thinning: tuple[int, ...]
) -> list[Probes]:
    """For each factor of `thinning`, so many times fewer probes than the points that are drawn from the classes.

    A point's odds of being kept rise with the Bayes classifier's expected regret there.
    """
    drawn = class_points(population, key, samples)
    c = population.c
    regrets = regrets_of(loss, c)
    offsets = jax.random.uniform(jax.random.fold_in(key, 1), (len(drawn),), c.dtype)

    def resampled(points: Array, offset: Array) -> list[Probes]:
        points = points.reshape(-1, *population.space.shape)
        logs = log_densities(population, points)
        least_regret = (regrets[..., None] * jax.nn.softmax(masked_log(c)[:, None] + logs, 0)[None]).sum(1).min(0)
        odds = (1 - _EVEN_SHARE) * divide(
            jnp.nan_to_num(least_regret), jnp.nan_to_num(least_regret).mean()
        ) + _EVEN_SHARE
        ends = jnp.cumsum(odds)
        mixture = log_total(logs, 0)[0] - math.log(len(c))
        search = "compare_all" if is_chained(len(ends)) else "scan"
        kept = []
        for count in (-(-len(points) // each) for each in thinning):
            steps = (jnp.arange(count, dtype=c.dtype) + offset) * (ends[-1] / count)
            at = jnp.minimum(jnp.searchsorted(ends, steps, method=search), len(points) - 1)
            kept.append(Probes(points[at], mixture[at] + jnp.log(odds[at] / odds.mean()) + 0 * mixture.max()))
        return kept

    at_once = points_in_pass(max(1, _CACHED // drawn[0].size))
    return in_batches(lambda each: resampled(*each), (drawn, offsets), at_once)

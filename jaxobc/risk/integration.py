"""Expectations under each class of a population, by randomised quasi-Monte Carlo."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Population
from jaxobc.base.types import Estimate, Tensor
from jaxobc.numerics.noise import seed_of
from jaxobc.numerics.sobol import fill_evenly

REPLICATES = 16
"""The fewest independent randomisations. Their spread gives the standard error."""

_MAX_RUN = 4096  # points in a replicate
_WORKING_SET = 2**22  # numbers in flight at once


class Plan(NamedTuple):
    """Points a class, as `groups` passes over `replicates` runs of `run` points."""

    groups: int
    replicates: int
    run: int

    @property
    def points(self) -> int:
        return math.prod(self)


def plan(population: Population, samples: int) -> Plan:
    """A layout of at least `samples` points a class whose memory does not grow with `samples`."""
    room = max(1, _WORKING_SET // (population.classes**2 * math.prod(population.space.shape)))
    run = min(-(-samples // REPLICATES), _MAX_RUN, 2 ** (room.bit_length() - 1))
    total = max(-(-samples // run), REPLICATES)
    groups = -(-total // (room // run))
    return Plan(groups, -(-total // groups), run)


def class_means(population: Population, integrand: Callable[[Tensor, Array], Array], key: Array, layout: Plan) -> Array:
    """Independent estimates of E[integrand(X, y) | y], as (replicate, class, ...)."""
    seed, labels = seed_of(key), jnp.arange(population.classes, dtype=jnp.int32)

    def at_point(y: Array, noise: Any) -> Array:
        return integrand(population.point(y, noise), y)

    def group(replicates: Array) -> Array:
        noise = fill_evenly(population.noise(), seed, population.dtype, replicates, layout.run)
        noise = jax.tree.map(lambda draws: draws.reshape(*draws.shape[:-2], -1), noise)
        values = jax.vmap(jax.vmap(at_point, (None, -1)), (0, None))(labels, noise)
        return values.reshape(len(labels), layout.run, len(replicates), *values.shape[2:]).mean(1).swapaxes(0, 1)

    numbers = jnp.arange(layout.groups * layout.replicates, dtype=jnp.uint32)
    if layout.groups == 1:
        return group(numbers)
    means = jax.lax.map(group, numbers.reshape(layout.groups, -1))
    return means.reshape(len(numbers), *means.shape[2:])


def pooled(replicates: Array, floor: Array | float = 0.0) -> Estimate:
    """The mean of independent replicates along the first axis, with a standard error of at least `floor`."""
    spread = jax.lax.stop_gradient(replicates).std(0, ddof=1) / len(replicates) ** 0.5
    return Estimate(replicates.mean(0), jnp.maximum(spread, jax.lax.stop_gradient(floor)))

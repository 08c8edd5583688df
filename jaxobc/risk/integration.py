"""Expectations under each class of a population, by randomised quasi-Monte Carlo."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Population
from jaxobc.base.types import Estimate, Tensor
from jaxobc.numerics.batching import varying_as
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.noise import seed_of
from jaxobc.numerics.sobol import fill_evenly

REPLICATES = 16
"""The fewest independent randomisations. Their spread gives the standard error."""

_MAX_RUN = 4096  # points in a replicate
_WORKING_SET = 2**22  # numbers in flight at once

FIRST_ORDER_ONLY = (
    "A sampled error has a first derivative only: its integrand has a kink or a jump, which a pathwise second "
    "derivative would miss. Take finite differences of the gradient, with one key."
)

Integrand = Callable[[Any, Any], Array]
"""A function of a class, or of what belongs to it, and of the noise behind one of its points."""


class Plan(NamedTuple):
    """Points a class, as `groups` passes over `replicates` runs of `run` points.

    A `JointMean` takes each pass in `pieces`.
    """

    groups: int
    replicates: int
    run: int
    pieces: int = 1

    @property
    def points(self) -> int:
        return self.groups * self.replicates * self.run

    def numbers(self) -> Array:
        return jnp.arange(self.groups * self.replicates, dtype=jnp.uint32).reshape(self.groups, -1)

    def steps(self) -> tuple[Array, Array]:
        """The replicates' numbers and the piece, for each piece of each pass."""
        return self.numbers().repeat(self.pieces, 0), jnp.tile(jnp.arange(self.pieces, dtype=jnp.uint32), self.groups)

    def joined(self, means: Array) -> Array:
        """Each replicate's mean, from those of the steps."""
        return means.reshape(self.groups, self.pieces, -1).mean(1).ravel()


def plan(population: Population, samples: int, cpu_pass: int = 256) -> Plan:
    """A layout of at least `samples` points a class whose memory does not grow with `samples`.

    On a CPU a pass holds about `cpu_pass` points, so that a batch of problems stays in cache.
    """
    room = max(1, _WORKING_SET // (population.classes**2 * math.prod(population.space.shape)))
    run = min(-(-samples // REPLICATES), _MAX_RUN, 2 ** (room.bit_length() - 1))
    total = max(-(-samples // run), REPLICATES)
    most = max(1, (min(room, cpu_pass) if jax.default_backend() == "cpu" else room) // run)
    replicates = max(count for count in range(1, min(most, total) + 1) if total % count == 0)
    split = jax.default_backend() == "cpu" and run % cpu_pass == 0
    return Plan(total // replicates, replicates, run, run // cpu_pass if split else 1)


def _one_pass(function: Integrand, by_class: Any, noise: Any, run: int) -> Array:
    """The means of ``function(class's entry of by_class, noise)`` in some replicates, as (replicate, class, ...)."""
    noise = jax.tree.map(lambda draws: draws.reshape(*draws.shape[:-2], -1), noise)
    values = jax.vmap(jax.vmap(function, (None, -1)), (0, None))(by_class, noise)
    return values.reshape(len(values), run, -1, *values.shape[2:]).mean(1).swapaxes(0, 1)


def noise_means(population: Population, requests: Any, function: Integrand, key: Array, layout: Plan) -> Array:
    """Independent estimates of E[function(y, noise)] for each class y, as (replicate, class, ...)."""
    seed, labels = seed_of(key), jnp.arange(population.classes, dtype=jnp.int32)

    @functools.partial(jax.checkpoint, prevent_cse=False)  # a gradient keeps no points
    def one(numbers: Array) -> Array:
        return _one_pass(
            function, labels, fill_evenly(requests, seed, population.dtype, numbers, layout.run), layout.run
        )

    means = jax.lax.map(one, layout.numbers())
    return means.reshape(-1, *means.shape[2:])


def class_means(population: Population, integrand: Callable[[Tensor, Array], Array], key: Array, layout: Plan) -> Array:
    """Independent estimates of E[integrand(X, y) | y], as (replicate, class, ...)."""
    return noise_means(population, population.noise(), lambda y, z: integrand(population.point(y, z), y), key, layout)


class JointMean(NamedTuple):
    """sum_y c[y] E[function(common, by_class[y], y, noise)], for arguments (c, common, by_class)."""

    function: Callable[[Any, Any, Array, Any], Array]
    requests: Any
    layout: Plan

    def _one_pass(self, arguments: tuple[Array, Any, Any], seed: Array, step: tuple[Array, Array]) -> Array:
        (c, common, by_class), run = arguments, self.layout.run // self.layout.pieces
        noise = fill_evenly(self.requests, seed, c.dtype, step[0], self.layout.run, step[1], self.layout.pieces)
        each = by_class, jnp.arange(len(c), dtype=jnp.int32)
        return (c[None] * _one_pass(lambda own, z: self.function(common, own[0], own[1], z), each, noise, run)).sum(1)

    def replicates(self, arguments: tuple[Array, Any, Any], key: Array) -> Array:
        """Independent estimates. Their mean, and nothing else of them, has a pathwise first derivative."""
        return _joint_replicates(self, arguments, seed_of(key))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _joint_replicates(mean: JointMean, arguments: Any, seed: Array) -> Array:
    return mean.layout.joined(jax.lax.map(functools.partial(mean._one_pass, arguments, seed), mean.layout.steps()))


@_joint_replicates.defjvp
def _joint_replicates_jvp(mean: JointMean, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Each pass gives its gradient with its value, while its points are in cache."""
    arguments, seed = no_derivative(primals[0], FIRST_ORDER_ONLY), primals[1]

    def add(total: Any, step: tuple[Array, Array]) -> tuple[Any, Array]:
        values, pull = jax.vjp(lambda moving: mean._one_pass(moving, seed, step), arguments)
        return jax.tree.map(jnp.add, total, pull(jnp.ones_like(values))[0]), values

    arguments = varying_as(arguments, primals)
    gradient, values = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, arguments), mean.layout.steps())
    change = sum(jax.tree.leaves(jax.tree.map(lambda g, t: (g * t).sum(), gradient, tangents[0])))
    return mean.layout.joined(values), jnp.broadcast_to(change / values.size, values.size // mean.layout.pieces)


def pooled(replicates: Array, floor: Array | float = 0.0) -> Estimate:
    """The mean of independent replicates along the first axis, with a standard error of at least `floor`."""
    spread = jax.lax.stop_gradient(replicates).std(0, ddof=1) / len(replicates) ** 0.5
    return Estimate(replicates.mean(0), jnp.maximum(spread, jax.lax.stop_gradient(floor)))

"""Expectations under each class of a population, by randomised quasi-Monte Carlo."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.types import Estimate
from jaxobc.compiler.batch_last import vmap_last
from jaxobc.compiler.batching import at_each_point, each_of, for_batch, in_batches, is_light
from jaxobc.compiler.layout import points_in_pass, takes_turns
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.random.noise import seed_of
from jaxobc.numerics.random.sobol import EvenNoise
from jaxobc.numerics.sums import stderr_of_mean
from jaxobc.populations.located import LocatedPopulation
from jaxobc.protocols import Classifier, Population

REPLICATES = 16
"""The fewest independent randomisations. Their spread gives the standard error."""

_FEW_REPLICATES = 4
_CPU_PASS = 64  # points that a CPU takes at once
_MAX_RUN = 4096  # points in a replicate
_WORKING_SET = 2**22  # numbers in flight at once

Integrand = Callable[[Any, Any], Array]
"""A function of a class, or of what belongs to it, and of the noise behind one of its points."""


class PointLayout(NamedTuple):
    """Points a class, as `groups` passes over `replicates` runs of `run` points.

    `least_risks` splits each pass into `pieces`. With `turns` the classes are computed one after another, which loses
    derivative rules.
    """

    groups: int
    replicates: int
    run: int
    pieces: int = 1
    turns: bool = False

    @property
    def points(self) -> int:
        return self.groups * self.replicates * self.run

    def noise(self, requests: Any, seed: Array, dtype: Any, pieces: int = 1) -> EvenNoise:
        return EvenNoise(requests, seed, dtype, self.groups * self.replicates, self.run, pieces)

    def firsts(self) -> Array:
        """The first replicate of each pass."""
        return jnp.arange(self.groups, dtype=jnp.uint32) * self.replicates

    def steps(self) -> tuple[Array, Array]:
        """The first replicate and the piece, for each piece of each pass."""
        return self.firsts().repeat(self.pieces, 0), jnp.tile(jnp.arange(self.pieces, dtype=jnp.uint32), self.groups)

    def joined(self, means: Array) -> Array:
        """Each replicate's mean, from those of the steps."""
        return means.reshape(self.groups, self.pieces, -1).mean(1).ravel()


def plan(
    population: Population,
    samples: int,
    cpu_pass: int = _CPU_PASS,
    differentiated: bool = False,
    replicates: int = REPLICATES,
) -> PointLayout:
    """A layout of at least `samples` points a class whose memory does not grow with `samples`.

    On a CPU a pass holds about `cpu_pass` points, so that a batch of problems stays in cache.
    """
    room = max(1, _WORKING_SET // (population.classes**2 * math.prod(population.space.shape)))
    run = min(-(-samples // replicates), _MAX_RUN, 2 ** (room.bit_length() - 1))
    total = max(-(-samples // run), replicates)
    at_once = points_in_pass(cpu_pass)
    most = max(1, min(room, at_once or room) // run)
    together = max(count for count in range(1, min(most, total) + 1) if total % count == 0)
    pieces = run // at_once if at_once and run % at_once == 0 else 1
    turns = isinstance(population, LocatedPopulation) and takes_turns(*population.mean.shape)
    return PointLayout(total // together, together, run, pieces, turns and not differentiated)


def pass_for(classifier: Classifier, usual: int = _CPU_PASS) -> int:
    """The `cpu_pass` for a classifier. One that decides in Python is fitted for each pass, and so takes all points."""
    return 2**30 if classifier.decides_on_host() else usual


def lean_plan(population: Population, samples: int) -> PointLayout:
    """A layout for a sweep, whose trials pool their standard errors. Fewer replicates give longer, more even runs."""
    run = -(-samples // _FEW_REPLICATES)
    return plan(population, samples, min(max(run, 16), _CPU_PASS), replicates=_FEW_REPLICATES)


def _by_rows(noise: Any) -> Any:
    """Noise with its replicates and points as one first axis."""
    return jax.tree.map(lambda z: jnp.moveaxis(z.reshape(*z.shape[:-2], math.prod(z.shape[-2:])), -1, 0), noise)


def means_in_pass(function: Integrand, by_class: Any, noise: Any, reads: Any, layout: PointLayout) -> Array:
    """The means of ``function(class's entry of by_class, noise)`` in some replicates, as (replicate, class, ...)."""
    classes = len(jax.tree.leaves(by_class)[0])
    replicates, points = jax.tree.leaves(noise)[0].shape[-2:]

    def at_point(own: Any, draws: Any) -> Array:
        return for_batch(functools.partial(function, own), classes * layout.points)(draws)

    if layout.turns and is_light(replicates * points, reads):
        flat = jax.tree.map(lambda z: z.reshape(*z.shape[:-2], replicates * points), noise)
        values = jax.lax.map(lambda own: jnp.moveaxis(vmap_last(at_point, own, flat), -1, 0), by_class)
        values = values.reshape(classes, replicates, points, *values.shape[2:])
    elif is_light(classes * replicates * points, reads):
        at_points = jax.vmap(at_point, (None, -1))
        if replicates == 1:  # a gradient that sums over two axes takes twice as long, even if one has length 1
            values = jax.vmap(at_points, (0, None))(by_class, jax.tree.map(lambda z: z[..., 0, :], noise))[:, None]
        else:
            values = jax.vmap(jax.vmap(at_points, (None, -2)), (0, None))(by_class, noise)
    else:
        values = in_batches(lambda z: each_of(lambda own: function(own, z), by_class), _by_rows(noise)).swapaxes(0, 1)
        values = values.reshape(classes, replicates, points, *values.shape[2:])
    return dense.matmul_with_ones(jnp.moveaxis(values, 2, -1)).swapaxes(0, 1) / points


def noise_means(
    population: Population,
    reads: Any,
    requests: Any,
    function: Integrand,
    seed: Array,
    layout: PointLayout,
    by_class: Any = None,
) -> Array:
    """Independent estimates of E[function(y, noise)], as (replicate, class, ...). `by_class` may stand for the y."""
    noise = layout.noise(requests, seed, population.dtype)
    by_class = jnp.arange(population.classes, dtype=jnp.int32) if by_class is None else by_class

    @functools.partial(jax.checkpoint, prevent_cse=False)  # a gradient keeps no points
    def one(first: Array) -> Array:
        part = noise.part(first, layout.replicates)
        return means_in_pass(function, by_class, part, (population, reads), layout)

    means = jax.lax.map(one, layout.firsts())
    return means.reshape(-1, *means.shape[2:])


def class_means(
    population: Population,
    classifier: Classifier,
    integrand: Callable[[Array, Array], Array],
    key: Array,
    layout: PointLayout,
) -> Array:
    """Independent estimates of E[integrand(X, y) | y], as (replicate, class, ...)."""

    def at_point(y: Array, noise: Any) -> Array:
        return integrand(population.sample_from(y, noise), y)

    return noise_means(population, classifier, population.declared_noise(), at_point, seed_of(key), layout)


def class_values(
    population: Population,
    reads: Any,
    function: Callable[[Array, Array], Array],
    labels: Any,
    key: Array,
    layout: PointLayout,
) -> Array:
    """``function(X, y)`` at each point drawn from these classes, as (replicate, class, point, ...)."""
    noise = layout.noise(population.declared_noise(), seed_of(key), population.dtype)
    labels = jnp.array(labels, jnp.int32)

    def at_class(y: Array, draws: Any) -> Array:
        return function(population.sample_from(y, draws), y)

    def at_point(draws: Any) -> Array:
        return jax.vmap(lambda y: for_batch(functools.partial(at_class, y), len(labels) * layout.groups)(draws))(labels)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def one(first: Array) -> Array:
        return at_each_point(at_point, _by_rows(noise.part(first, layout.replicates)), (population, reads))

    values = jax.lax.map(one, layout.firsts())
    return values.reshape(-1, layout.run, *values.shape[2:]).swapaxes(1, 2)


class Integral(NamedTuple):
    """A value that may have been sampled.

    Attributes:
        noise: The standard error that the replicates show. Its square is unbiased, as removing noise from a spread
            requires, but it is 0 where they agree by chance.
        resolution: The least standard error that can be claimed, such as the change that one point would make to a
            count; None if there is no such floor.
    """

    value: Array
    noise: Array
    resolution: Array | None = None

    @staticmethod
    def exact(value: Array) -> "Integral":
        return Integral(value, Estimate.exact(value).stderr)

    @property
    def _xp(self) -> Any:
        return np if isinstance(self.noise, np.ndarray) else jnp

    def less(self, other: "Integral") -> "Integral":
        """The difference from an independent one."""
        floors = [each.resolution for each in (self, other) if each.resolution is not None]
        floor = functools.reduce(self._xp.maximum, floors) if floors else None
        return Integral(self.value - other.value, self._xp.hypot(self.noise, other.noise), floor)

    def estimate(self) -> Estimate:
        """The value with the standard error that users see: the noise, or the resolution if that is more."""
        if self.resolution is None:
            return Estimate(self.value, self.noise)
        return Estimate(self.value, self._xp.maximum(self.noise, self.resolution))


def mean_with_stderr(replicates: Array, resolution: Array | float) -> Integral:
    """The mean of independent replicates along the first axis."""
    floor = jax.lax.stop_gradient(jnp.asarray(resolution, replicates.dtype))
    return Integral(replicates.mean(0), stderr_of_mean(replicates), floor)

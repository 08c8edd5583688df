"""The effective densities after one more labelled point, and integrals over them.

Probes from the present densities serve every new point that moves those little. In many dimensions, or far out, one
point moves them clear of all the probes. Its integral is then over points drawn from the moved densities.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.base.types import Sampling
from jaxobc.compiler import layout, shortcuts
from jaxobc.compiler.batching import each_of, in_batches
from jaxobc.compiler.redoing import redone_where
from jaxobc.models.closed_forms import Updated, rank_one_update
from jaxobc.numerics.sums import log_total, stderr_of_mean
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import posterior_of
from jaxobc.risk.integration import REPLICATES, Integral
from jaxobc.risk.probes import Probes, class_points, log_densities


class Candidates(NamedTuple):
    """New points, (P, ...), the labels that each may have, (P, L), and the chances of those, (P, L)."""

    points: Array
    labels: Array
    chances: Array


Gain = Callable[[Updated, Probes, Candidates], Array]
"""The mean over one replicate of probes of what one candidate gains."""


def _in_own_class(logs: Array) -> Array:
    """From each class's log density at each class's points, (K, K n), that at its own, (n, K)."""
    return jnp.diagonal(logs.reshape(len(logs), len(logs), -1))


class NextPoint(NamedTuple):
    """A model that is about to see one more point."""

    model: Model
    sampling: Sampling
    key: Array | None

    def _key(self, purpose: int) -> Array:
        assert self.key is not None
        return jax.random.fold_in(self.key, purpose)

    def population(self, x: Array, y: Array) -> Population:
        """The effective population after (x, y)."""
        model = self.model
        row = Sample(x[None], y[None], jnp.ones(1, model.dtype), model.classes, model.space.bins)
        key = None if self.key is None else self._key(1)
        return posterior_of(model, row.with_sampling(self.sampling), key).effective()

    def at(self, points: Array) -> Updated:
        """A function of the new (x, y) that gives the effective c, and the log densities at these points."""
        quick = rank_one_update(self.model, points, self.sampling) if shortcuts.is_on("rank-one updates") else None
        if quick is not None:
            return quick

        def after(x: Array, y: Array) -> tuple[Array, Array]:
            future = self.population(x, y)
            return future.c, log_densities(future, points)

        return after

    def escaped(self, present: Population, candidates: Candidates, probes: int) -> Array:
        """For each candidate, how much of the effective density it moves out of reach of so many probes.

        The ratio of a class's new density to its present one has the mean 1 over present points, less what they miss.
        """
        with layout.repeats(1):  # the points are too few to repay unrolling
            drawn = class_points(present, self._key(3), min(max(probes // 16, 32), 256))
            points = drawn.swapaxes(0, 1).reshape(-1, *present.space.shape)
            before = _in_own_class(log_densities(present, points))
        after = self.at(points)

        def of_label(x: Array, y: Array, chance: Array) -> Array:
            c, logs = after(x, y)
            ratios = jnp.minimum(jnp.exp(_in_own_class(logs) - before), len(before) ** 0.5)
            lack = 1 - ratios.mean(0)
            return jnp.where((lack > 3 * stderr_of_mean(ratios)) & (chance > 0), chance * c * lack, 0).sum()

        def of_candidate(one: Candidates) -> Array:
            return each_of(functools.partial(of_label, one.points), one.labels, one.chances).sum()

        return in_batches(of_candidate, candidates)

    def own_integral(self, gain: Gain, candidate: Candidates, probes: int) -> Integral:
        """One candidate's gain, over about so many points from the densities that its labels would leave."""
        x, labels, chances = candidate
        labels = jnp.where(chances > 0, labels, labels[chances.argmax()])
        futures = each_of(functools.partial(self.population, x), labels)
        densities = len(labels) * self.model.classes
        run = -(-probes // REPLICATES)
        draw = functools.partial(class_points, samples=-(-probes // densities))
        drawn = each_of(draw, futures, jax.random.split(self._key(4), len(labels))).swapaxes(0, 1)

        def replicate(points: Array, key: Array) -> Array:
            points = points.reshape(-1, *self.model.space.shape)
            if densities > run:  # memory would grow as the fourth power of the classes
                points = jax.random.choice(key, points, (run,), replace=False)
            c, logs = each_of(lambda future: (future.c, log_densities(future, points)), futures)

            def after(_: Array, y: Array) -> tuple[Array, Array]:
                place = (labels == y).argmax()
                return c[place], logs[place]

            mixture = log_total(logs.reshape(densities, -1), 0)[0] - math.log(densities)
            return gain(after, Probes(points, mixture), candidate)

        means = in_batches(lambda each: replicate(*each), (drawn, jax.random.split(self._key(5), len(drawn))))
        return Integral(means.mean(), stderr_of_mean(means))

    def redone(self, gain: Gain, candidates: Candidates, found: Integral, wanted: Array, probes: int) -> Integral:
        """The gains, with `own_integral` in place of those that are `wanted`."""
        own, candidates, found = jax.lax.stop_gradient((self.model, candidates, found))

        def at(place: Array) -> Integral:
            candidate = jax.tree.map(lambda each: each[place], candidates)
            return self._replace(model=own).own_integral(gain, candidate, probes)

        return redone_where(wanted, at, found, (own, candidates, self.key))

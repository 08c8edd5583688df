"""Populations built in stages, each of which gives the law of some new features given all the earlier ones."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.checks import require_no_nan
from jaxobc.base.spaces import Space
from jaxobc.base.types import static
from jaxobc.compiler.branching import anywhere
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.gamma import gamma_noise
from jaxobc.numerics.random.noise import Normal, Position
from jaxobc.numerics.random.sobol import fill_evenly
from jaxobc.numerics.special.student import log_kernel
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.student import StudentPopulation, studentised
from jaxobc.protocols import Population

_NODES = 512  # of the quadrature over hidden features


def chained(stages: Sequence[LocatedPopulation]) -> tuple[Array, Array]:
    """The centres and triangular factors of all the features.

    Each stage supplies the regression of its new features on the earlier ones.
    """
    mean = stages[0].mean
    root = stages[0].factor.matrix(stages[0].features)
    for stage in stages[1:]:
        old = mean.shape[1]
        lower = stage.factor.matrix(stage.features)
        slopes = linalg.right_divide(lower[:, old:, :old], lower[:, :old, :old])
        mean = jnp.hstack([mean, stage.mean[:, old:] + linalg.matvec(slopes, mean - stage.mean[:, :old])])
        rows = jnp.concatenate([linalg.matmul(slopes, root), lower[:, old:, old:]], 2)
        root = jnp.concatenate([jnp.pad(root, ((0, 0), (0, 0), (0, stage.features - old))), rows], 1)
    return mean, root


def _log_t(population: StudentPopulation, x: Array, observed: Array | None) -> Array:
    """Each class's log density at its own point, (K or 1, D)."""
    peak, power = population.peak_and_power(observed)
    return peak - power * log_kernel(population.whiten(x - population.mean, observed), population.dof)


def _leading(population: StudentPopulation, count: int) -> StudentPopulation:
    factor = dataclasses.replace(population.factor, root=population.factor.root[:, :count, :count])
    return dataclasses.replace(population, mean=population.mean[:, :count], factor=factor)


def _given(t: StudentPopulation, x: Array, observed: Array, noise: Any) -> Array:
    """A draw from each class, (K, D), given the observed features of x: a free draw, less its regression on them."""
    masked = t.factor.masked(observed)

    def regression(offsets: Array) -> Array:
        weights = masked.solve(masked.solve(jnp.where(observed[None], offsets, 0)), transpose=True)
        return t.factor.times(t.factor.transpose_times(weights))

    dof = t.dof + observed.sum(dtype=t.dtype)
    free = t.factor.times(noise["normal"][None])
    width = jnp.sqrt((t.dof + linalg.square_norm(t.whiten(x - t.mean, observed))) / dof)
    width = studentised(dof, {"normal": width, "radius": noise["radius"]})
    return t.mean + regression(x - t.mean) + width[:, None] * (free - regression(free))


class ChainedPopulation(Population):
    """Classes that are products of conditional t densities: the effective population after nested gaps.

    Attributes:
        c: Class probabilities, (K,).
        stages: Student populations of more and more of the features, in `order`. Each counts only for its new
            features given those of the stage before.
        order: The features, as the stages hold them.
    """

    c: Array
    stages: tuple[StudentPopulation, ...]
    order: tuple[int, ...] = static()

    @property
    def space(self) -> Space:
        return Space((len(self.order),))

    def _product(self, x: Array, observed: Array | None) -> Array:
        """The log density. It is right if no hidden feature is in an earlier stage than an observed one."""

        def part(t: StudentPopulation) -> Array:
            return _log_t(t, x[:, : t.features], None if observed is None else observed[: t.features])

        pairs = zip(self.stages, self.stages[1:], strict=False)
        return sum((part(t) - part(_leading(t, before.features)) for before, t in pairs), part(self.stages[0]))

    def _integrated(self, x: Array, observed: Array, filled: Array) -> Array:
        """The log density, with the features that are `filled` but not observed integrated out.

        The integral is by importance sampling, at fixed Sobol points of a t density that is near this one.
        """
        mean, root = chained(self.stages)
        dof = jnp.broadcast_to(jnp.stack([t.dof for t in self.stages]).min(0), self.classes)
        near = StudentPopulation(self.c, mean, Factor(root), dof)

        def log_weight(noise: Any) -> Array:
            points = jnp.where(observed[None], x, _given(near, x, observed, noise))
            return self._product(points, filled) - _log_t(near, points, filled)

        requests = {"normal": Normal(self.space.shape), "radius": gamma_noise(1)}
        logs = jax.vmap(log_weight, -1)(fill_evenly(requests, jnp.zeros(2, jnp.uint32), self.dtype, _NODES))
        return _log_t(near, x, observed) + jax.nn.logsumexp(logs, 0) - jnp.log(_NODES).astype(self.dtype)

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        order = np.array(self.order)
        sizes = [t.features for t in self.stages]
        x = x[order][None]
        if observed is None:
            return self._product(x, None)
        seen = jnp.asarray(observed)[order]
        x = jnp.where(seen[None], x, 0)
        stage = np.searchsorted(sizes, np.arange(len(order)), "right").astype(np.int32)
        filled = seen | (stage < jnp.where(seen, stage, 0).max())
        exact = self._product(x, seen)
        skips = (filled != seen).any()
        return jnp.where(
            skips, jax.lax.cond(anywhere(skips), self._integrated, lambda *_: exact, x, seen, filled), exact
        )

    def declared_noise(self) -> Any:
        return {"normal": Position(self.space.shape), "radius": gamma_noise(len(self.stages))}

    def sample_from(self, y: Array, noise: Any) -> Array:
        x = jnp.zeros((self.classes, 0), self.dtype)
        for place, t in enumerate(self.stages):
            old = x.shape[1]
            u = _leading(t, old).whiten(x - t.mean[:, :old], None) if old else x
            dof = t.dof + old
            radius = jax.tree.map(lambda draws, place=place: draws[place][None], noise["radius"])
            width = studentised(dof, {"normal": jnp.sqrt((t.dof + (u * u).sum(1)) / dof), "radius": radius})
            z = jnp.hstack([u, width[:, None] * noise["normal"][None, old : t.features]])
            x = jnp.hstack([x, (t.mean + t.factor.times(z))[:, old:]])
        return x[y][np.argsort(self.order)]

    def fill_empty_classes(self) -> Self:
        return dataclasses.replace(self, stages=tuple(each.fill_empty_classes() for each in self.stages))

    def diagnose(self) -> None:
        for stage in self.stages:
            stage.diagnose()
        require_no_nan(self)

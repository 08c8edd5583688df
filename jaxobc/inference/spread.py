"""The distribution under a model of a quantity such as a classifier's true error, as its values on many populations."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.things import name_of
from jaxobc.base.types import Interval, T
from jaxobc.compiler.batching import in_batches
from jaxobc.compiler.invariants import without_invariants
from jaxobc.compiler.programs import result_shapes
from jaxobc.numerics.derivatives import DRAWS_HAVE_ONE_DERIVATIVE, no_second_derivative
from jaxobc.numerics.random.noise import Bits, fill, key_of, seed_of
from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import half_gap, norm, stderr_of_mean
from jaxobc.protocols import Model, Population
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route, key_for_sampling

DRAWS = 1024
"""The default number of populations."""

INNER_SAMPLES = 1024
"""The default number of points a class in each."""

Measure = Callable[[Population, Array | None, Route], Integral]
"""A quantity of one population."""


def scored_mean(values: Array, ratios: Array | None) -> Array:
    """The mean over draws, with the derivative that their likelihood ratios carry."""
    if ratios is None:
        return values.mean()
    values, ratios = no_second_derivative((values, ratios), DRAWS_HAVE_ONE_DERIVATIVE)
    return values.mean() + ((ratios - 1) * jax.lax.stop_gradient(values - values.mean())).sum() / (len(values) - 1)


def _variance(value: Array, noise: Array, resolution: Array | None) -> Integral:
    """An unbiased variance, which may be negative."""
    return Integral(value, jax.lax.stop_gradient(noise), jax.lax.stop_gradient(resolution))


class Drawn(NamedTuple):
    """The values on independent draws from a model, with any likelihood ratios of the draws."""

    values: Integral
    ratios: Array | None = None

    def mean(self) -> Integral:
        values, _, step = self.values
        count = len(values)
        floor = None if step is None else step.max() / count
        return Integral(scored_mean(values, self.ratios), stderr_of_mean(values), floor)

    def quantile(self, share: Array) -> Integral:
        """A value that a new draw is at or below with at least this probability. Integration noise stays in."""
        ordered = jnp.sort(self.values.value)
        count = len(ordered)
        shares = share + jnp.sqrt(share * (1 - share) / count) * np.array([-1, 0, 1], share.dtype)
        below, value, above = ordered[jnp.clip(jnp.ceil(shares * (count + 1)).astype(jnp.int32) - 1, 0, count - 1)]
        ok = ~(jnp.isnan(ordered).any() | jnp.isnan(share))
        floor = None if self.values.resolution is None else self.values.resolution.max()
        return Integral(poison(value, ok), poison(half_gap(below, above), ok), floor)

    def variance(self) -> Integral:
        values, noise, step = self.values
        count = len(values)
        terms = (values - values.mean()) ** 2 * (count / (count - 1)) - noise**2
        # Draws that missed a long tail understate the variance and its standard error together. So the latter is
        # widened by the skewness of the terms' mean, which is near 0 unless a few draws carry the sum.
        centred = terms - terms.mean()
        stderr = stderr_of_mean(terms)
        widened = stderr * (1 + 4 * (divide(centred, norm(centred)) ** 3).sum() ** 2)
        # The least that counts can show is two mistakes in one draw, whose chance is known only to its own size.
        floor = widened if step is None else jnp.maximum(widened, 4 * step.max() ** 2 / count)
        return _variance(scored_mean(terms, self.ratios), stderr, floor)

    def distribution(self) -> tuple[Array, Array]:
        """The values without their integration noise, and their probabilities."""
        values = _denoised(self.values, self.values.value.mean(), self.variance().value)
        return values, jnp.full_like(values, 1 / len(values))

    def interval(self, level: Array) -> Interval:
        ordered = jnp.sort(self.distribution()[0])
        # A new draw falls below the r-th of M others with probability r / (M + 1), whatever M is.
        places = jnp.arange(1, len(ordered) + 1, dtype=level.dtype) / (len(ordered) + 1)
        tails = jnp.stack([1 - level, 1 + level]) / 2
        step = jnp.sqrt(tails * (1 - tails) / len(ordered))
        below, ends, above = (jnp.interp(tails + sign * step, places, ordered) for sign in (-1, 0, 1))
        ok = jnp.isfinite(ordered.sum() + level)
        resolution = self.values.resolution
        stderr = jnp.maximum((above - below) / 2, 0 if resolution is None else resolution.mean())
        return Interval(*poison(ends, ok), *jax.lax.stop_gradient(poison(stderr, ok)))


class Enumerated(NamedTuple):
    """The values on every member of a finite model."""

    values: Integral
    weights: Array

    def _mean(self) -> Array:
        return (self.weights * self.values.value).sum()

    def mean(self) -> Integral:
        _, noise, step = self.values
        floor = None if step is None else norm(self.weights * step)
        return Integral(self._mean(), norm(self.weights * noise), floor)

    def quantile(self, share: Array) -> Integral:
        """The least value that the truth is at or below with at least this probability."""
        values = self.values.value
        noise = self.values.estimate().stderr
        slack = 1 - 16 * jnp.finfo(share.dtype).eps
        order = jnp.argsort(values)
        at = order[jnp.argmax(jnp.cumsum(self.weights[order]) >= share * self.weights.sum() * slack)]
        ok = ~(jnp.isnan(values).any() | jnp.isnan(share + self.weights.sum()))
        return Integral(poison(values[at], ok), poison(noise[at], ok))

    def variance(self) -> Integral:
        gaps = self.values.value - self._mean()
        weights = self.weights

        def spread(noise: Array) -> Array:
            return norm(weights * noise * jnp.hypot(2 * gaps, 2**0.5 * noise))

        value = (weights * (gaps**2 - (1 - weights) * self.values.noise**2)).sum()
        floor = None if self.values.resolution is None else spread(self.values.estimate().stderr)
        return _variance(value, spread(self.values.noise), floor)

    def distribution(self) -> tuple[Array, Array]:
        return _denoised(self.values, self._mean(), self.variance().value), self.weights

    def interval(self, level: Array) -> Interval:
        values, _ = self.distribution()
        stderr = self.values.estimate().stderr
        order = jnp.argsort(values)
        tail = (1 - level) / 2
        weights = self.weights[order]
        low = order[jnp.argmax(jnp.cumsum(weights) > tail)]
        high = order[::-1][jnp.argmax(jnp.cumsum(weights[::-1]) > tail)]
        ends = values[low], values[high], stderr[low], stderr[high]
        return Interval(*poison(jnp.stack(ends), jnp.isfinite(values.sum() + level)))


def _denoised(drawn: Integral, mean: Array, variance: Array) -> Array:
    """Each value shrunk towards the mean until its own noise no longer adds to the true variance."""
    noise = drawn.noise**2
    shrinks = (noise > 0) & (variance > 0)
    kept = jnp.sqrt(jnp.where(shrinks, variance, 1) / jnp.where(shrinks, variance + noise, 1))
    return drawn.value - (1 - jnp.where(shrinks | (noise == 0), kept, 0)) * (drawn.value - mean)


def batch_size(model: Model, samples: int) -> int:
    """The most populations to integrate over at once, so that their points stay in cache."""
    (side,) = model.space.shape or (model.space.bins or 1,)
    return max(1, 2**20 // (model.classes * side * max(samples, side)))


def by_index(model: Model, function: Callable[[Array], T], indices: Array, samples: int) -> T:
    """A function of each of these indices of a model's populations, which integrates over so many points.

    If they share rows, what is common to them, such as a classifier's decisions there, is computed once.
    """
    index = jax.ShapeDtypeStruct((), indices.dtype)
    if model.member_weights() is not None and result_shapes(lambda at: model.member_at(at), index).has_rows():
        return in_batches(without_invariants(function, index), indices)
    return in_batches(function, indices, batch_size(model, samples))


def on_members(model: Model, measure: Measure, key: Array | None, route: Route) -> Enumerated:
    """A quantity on each member of a finite model."""
    weights = model.member_weights()
    assert weights is not None

    def on_member(index: Array) -> Integral:
        own = None if key is None else jax.random.fold_in(key, index)
        return measure(model.member_at(index), own, route)

    indices = jnp.arange(len(weights), dtype=jnp.int32)
    return Enumerated(by_index(model, on_member, indices, route.samples), weights)


def on_draws(
    model: Model, function: Callable[[Population, Array], T], key: Array, samples: int, draws: int
) -> tuple[T, Array | None]:
    """``function(population, key)`` of each draw, and the draws' likelihood ratios if they have any."""
    seed = seed_of(key)
    model = model.guard_boundary_gradient()

    def on_draw(lane: Array) -> tuple[T, Array | None]:
        noise = fill({"population": model.declared_noise(), "key": Bits((2,))}, seed, model.dtype, lane)
        population, ratio = model.scored_draw(noise["population"])
        return function(population, key_of(noise["key"])), ratio

    return in_batches(on_draw, jnp.arange(draws, dtype=jnp.uint32), batch_size(model, samples))


def spread_of(
    what: str, model: Model, measure: Measure, key: Array | None, route: Route, draws: int
) -> Drawn | Enumerated:
    """A quantity on all the populations of a finite model, or on `draws` from any other."""
    if model.member_weights() is not None:
        return on_members(model, measure, key, route)
    key = key_for_sampling(f"{what} under a {name_of(model)}", key, route)
    inner = Route(samples=route.samples)
    return Drawn(*on_draws(model, lambda population, own: measure(population, own, inner), key, route.samples, draws))


def each_interval(spread: Drawn | Enumerated, level: Array) -> Interval:
    """The interval of each entry of a vector."""
    return jax.vmap(lambda values: spread._replace(values=values).interval(level), 1)(spread.values)

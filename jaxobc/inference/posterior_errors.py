"""The distribution of a classifier's true error under a model, as errors on many populations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Classifier, Model
from jaxobc.base.types import Interval
from jaxobc.compiler.batching import in_batches
from jaxobc.compiler.layout import unrolled
from jaxobc.compiler.poison import poison
from jaxobc.models.base import draw_from, for_averaging, population_noise
from jaxobc.models.members import member_at, member_weights
from jaxobc.numerics.random.noise import Bits, fill, key_of, seed_of
from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import norm, stderr_of_mean
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route

DRAWS = 1024
"""The default number of populations."""

INNER_SAMPLES = 1024
"""The default number of points a class in each."""


def _variance(value: Array, noise: Array, resolution: Array | None) -> Integral:
    """An unbiased variance, which may be negative."""
    return Integral(value, jax.lax.stop_gradient(noise), jax.lax.stop_gradient(resolution))


class Drawn(NamedTuple):
    """The errors on independent draws from a model."""

    errors: Integral

    def variance(self) -> Integral:
        (values, noise, step), count = self.errors, len(self.errors.value)
        terms = (values - values.mean()) ** 2 * (count / (count - 1)) - noise**2
        # Draws that missed a long tail understate the variance and its standard error together. So the latter is
        # widened by the skewness of the terms' mean, which is near 0 unless a few draws carry the sum.
        centred, stderr = terms - terms.mean(), stderr_of_mean(terms)
        widened = stderr * (1 + 4 * (divide(centred, norm(centred)) ** 3).sum() ** 2)
        # The least that counts can show is two mistakes in one draw, whose chance is known only to its own size.
        floor = widened if step is None else jnp.maximum(widened, 4 * step.max() ** 2 / count)
        return _variance(terms.mean(), stderr, floor)

    def distribution(self) -> tuple[Array, Array]:
        """The errors without their integration noise, and their probabilities."""
        values = _denoised(self.errors, self.errors.value.mean(), self.variance().value)
        return values, jnp.full_like(values, 1 / len(values))

    def interval(self, level: Array) -> Interval:
        ordered = jnp.sort(self.distribution()[0])
        # A new draw falls below the r-th of M others with probability r / (M + 1), whatever M is.
        places = jnp.arange(1, len(ordered) + 1, dtype=level.dtype) / (len(ordered) + 1)
        tails = jnp.stack([1 - level, 1 + level]) / 2
        step = jnp.sqrt(tails * (1 - tails) / len(ordered))
        below, ends, above = (jnp.interp(tails + sign * step, places, ordered) for sign in (-1, 0, 1))
        ok, resolution = jnp.isfinite(ordered.sum() + level), self.errors.resolution
        stderr = jnp.maximum((above - below) / 2, 0 if resolution is None else resolution.mean())
        return Interval(*poison(ends, ok), *jax.lax.stop_gradient(poison(stderr, ok)))


class Enumerated(NamedTuple):
    """The errors on every member of a finite model."""

    errors: Integral
    weights: Array

    def _mean(self) -> Array:
        return (self.weights * self.errors.value).sum()

    def variance(self) -> Integral:
        gaps, weights = self.errors.value - self._mean(), self.weights

        def spread(noise: Array) -> Array:
            return norm(weights * noise * jnp.hypot(2 * gaps, 2**0.5 * noise))

        value = (weights * (gaps**2 - (1 - weights) * self.errors.noise**2)).sum()
        floor = None if self.errors.resolution is None else spread(self.errors.estimate().stderr)
        return _variance(value, spread(self.errors.noise), floor)

    def distribution(self) -> tuple[Array, Array]:
        return _denoised(self.errors, self._mean(), self.variance().value), self.weights

    def interval(self, level: Array) -> Interval:
        (values, _), stderr = self.distribution(), self.errors.estimate().stderr
        order = jnp.argsort(values)
        tail, weights = (1 - level) / 2, self.weights[order]
        low = order[jnp.argmax(jnp.cumsum(weights) > tail)]
        high = order[::-1][jnp.argmax(jnp.cumsum(weights[::-1]) > tail)]
        ends = values[low], values[high], stderr[low], stderr[high]
        return Interval(*poison(jnp.stack(ends), jnp.isfinite(values.sum() + level)))


def _denoised(errors: Integral, mean: Array, variance: Array) -> Array:
    """Each error shrunk towards the mean until its own noise no longer adds to the true variance."""
    noise = errors.noise**2
    shrinks = (noise > 0) & (variance > 0)
    kept = jnp.sqrt(jnp.where(shrinks, variance, 1) / jnp.where(shrinks, variance + noise, 1))
    return errors.value - (1 - jnp.where(shrinks | (noise == 0), kept, 0)) * (errors.value - mean)


def batch_size(model: Model, samples: int) -> int:
    """The most populations to integrate over at once, so that their points stay in cache."""
    (side,) = model.space.shape or (model.space.bins or 1,)
    return max(1, 2**20 // (model.classes * side * max(samples, side)))


def member_errors(
    model: Model, classifier: Classifier, loss: Array | None, key: Array | None, route: Route
) -> Enumerated:
    """A classifier's error on each member of a finite model."""
    weights = member_weights(model)
    assert weights is not None

    def on_member(index: Array) -> Integral:
        own = None if key is None else jax.random.fold_in(key, index)
        return routes.error(unrolled(member_at(model, index)), classifier, loss, own, route)

    indices = jnp.arange(len(weights), dtype=jnp.int32)
    return Enumerated(in_batches(on_member, indices, batch_size(model, route.samples)), weights)


def draw(
    model: Model, classifier: Classifier, loss: Array | None, key: Array | None, route: Route, draws: int
) -> Drawn | Enumerated:
    """A classifier's error on all the populations of a finite model, or on `draws` from any other."""
    if member_weights(model) is not None:
        return member_errors(model, classifier, loss, key, route)
    seed = seed_of(routes.key_for_sampling(f"the spread of the true error under a {type(model).__name__}", key, route))
    model = for_averaging(model)

    def on_draw(lane: Array) -> Integral:
        noise = fill({"population": population_noise(model), "key": Bits((2,))}, seed, model.dtype, lane)
        inner = Route(samples=route.samples)
        return routes.error(draw_from(model, noise["population"]), classifier, loss, key_of(noise["key"]), inner)

    return Drawn(in_batches(on_draw, jnp.arange(draws, dtype=jnp.uint32), batch_size(model, route.samples)))

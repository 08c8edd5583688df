"""The distribution of a classifier's true error under a model, as errors on many populations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Classifier, Model
from jaxobc.base.types import Estimate, Interval
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.batching import in_batches
from jaxobc.numerics.noise import Bits, fill, key_of, seed_of
from jaxobc.risk import routes
from jaxobc.risk.routes import Route

DRAWS = 1024
"""The default number of populations."""

INNER_SAMPLES = 1024
"""The default number of points a class in each."""


class Drawn(NamedTuple):
    """The errors on independent draws from a model."""

    errors: Estimate

    def variance(self) -> Estimate:
        values, count = self.errors.value, len(self.errors.value)
        terms = (values - values.mean()) ** 2 * (count / (count - 1)) - self.errors.stderr**2
        return Estimate(jnp.maximum(terms.mean(), 0), jax.lax.stop_gradient(terms).std(ddof=1) / count**0.5)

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
        ok = jnp.isfinite(ordered.sum() + level)
        return Interval(*tx.poison(ends, ok), *jax.lax.stop_gradient(tx.poison(above - below, ok) / 2))


class Enumerated(NamedTuple):
    """The errors on every member of a finite model."""

    errors: Estimate
    weights: Array

    def _mean(self) -> Array:
        return (self.weights * self.errors.value).sum()

    def variance(self) -> Estimate:
        gaps, noise = self.errors.value - self._mean(), self.errors.stderr**2
        value = (self.weights * (gaps**2 - (1 - self.weights) * noise)).sum()
        spread = jnp.sqrt(jax.lax.stop_gradient(self.weights**2 * noise * (4 * gaps**2 + 2 * noise)).sum())
        return Estimate(jnp.maximum(value, 0), spread)

    def distribution(self) -> tuple[Array, Array]:
        return _denoised(self.errors, self._mean(), self.variance().value), self.weights

    def interval(self, level: Array) -> Interval:
        values, _ = self.distribution()
        order = jnp.argsort(values)
        tail, weights = (1 - level) / 2, self.weights[order]
        low = order[jnp.argmax(jnp.cumsum(weights) > tail)]
        high = order[::-1][jnp.argmax(jnp.cumsum(weights[::-1]) > tail)]
        ends = values[low], values[high], self.errors.stderr[low], self.errors.stderr[high]
        return Interval(*tx.poison(jnp.stack(ends), jnp.isfinite(values.sum() + level)))


def _denoised(errors: Estimate, mean: Array, variance: Array) -> Array:
    """Each error shrunk towards the mean until its own noise no longer adds to the true variance."""
    noise = errors.stderr**2
    shrinks = (noise > 0) & (variance > 0)
    kept = jnp.sqrt(jnp.where(shrinks, variance, 1) / jnp.where(shrinks, variance + noise, 1))
    return errors.value - (1 - jnp.where(shrinks | (noise == 0), kept, 0)) * (errors.value - mean)


def batch_size(model: Model, samples: int) -> int:
    """How many populations to integrate over at once."""
    (side,) = model.space.shape or (model.space.bins or 1,)
    return max(1, 2**20 // (model.classes * side * max(samples, side)))


def member_errors(
    model: Model, classifier: Classifier, loss: Array | None, key: Array | None, route: Route
) -> Enumerated:
    """A classifier's error on each member of a finite model."""
    weights = model.member_weights()
    assert weights is not None

    def on_member(index: Array) -> Estimate:
        own = None if key is None else jax.random.fold_in(key, index)
        return routes.error(model.member(index).unrolled(), classifier, loss, own, route._replace(floored=False))

    indices = jnp.arange(len(weights), dtype=jnp.int32)
    return Enumerated(in_batches(on_member, indices, batch_size(model, route.samples)), weights)


def draw(
    model: Model, classifier: Classifier, loss: Array | None, key: Array | None, route: Route, draws: int
) -> Drawn | Enumerated:
    """A classifier's error on all the populations of a finite model, or on `draws` from any other."""
    if model.member_weights() is not None:
        return member_errors(model, classifier, loss, key, route)
    seed = seed_of(routes.key_for_sampling(f"the spread of the true error under a {type(model).__name__}", key, route))

    def on_draw(lane: Array) -> Estimate:
        noise = fill({"population": model.noise(), "key": Bits((2,))}, seed, model.dtype, lane)
        inner = Route(samples=route.samples, floored=False)
        return routes.error(model.draw(noise["population"]), classifier, loss, key_of(noise["key"]), inner)

    return Drawn(in_batches(on_draw, jnp.arange(draws, dtype=jnp.uint32), batch_size(model, route.samples)))

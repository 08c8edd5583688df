"""Weighted scores of negative and positive cases in falling order: the corners of an ROC curve, and its area."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.poison import poison


class Ranked(NamedTuple):
    """Weights are (2, n), negative first, and each row sums to 1. NaN in a score makes them all NaN.

    Attributes:
        scores: In falling order.
        weights: Those at each score.
        above: Those at all higher scores.
        through: Those at all higher and tied scores.
    """

    scores: Array
    weights: Array
    above: Array
    through: Array

    @staticmethod
    def of(scores: Array, weights: Array, rounding: float = 0.0) -> "Ranked":
        """Neighbours tie if they differ by at most `rounding` times one more than their size."""
        order = jnp.argsort(-jax.lax.stop_gradient(scores), stable=False)
        scores, weights = scores[order], poison(weights[:, order], ~jnp.isnan(scores).any())
        higher, lower = scores[:-1], scores[1:]
        tied = (higher == lower) | (higher - lower <= rounding * (1 + jnp.minimum(abs(higher), abs(lower))))
        places, totals = jnp.arange(len(scores), dtype=jnp.int32), jnp.pad(jnp.cumsum(weights, 1), ((0, 0), (1, 0)))
        first = jax.lax.cummax(jnp.where(jnp.pad(tied, (1, 0)), 0, places))
        last = jax.lax.cummin(jnp.where(jnp.pad(tied, (0, 1)), len(scores), places), reverse=True)
        return Ranked(scores, weights, totals[:, first], totals[:, last + 1])

    @property
    def midranks(self) -> Array:
        """Each class's chance of a higher score, with a tie as half."""
        return (self.above + self.through) / 2

    def misordered(self) -> Array:
        """One less the area under the curve: the chance that a negative outscores a positive, with a tie as half."""
        return (self.weights[1] * self.midranks[0]).sum()

    def fitting(self, fpr: Array) -> Array:
        """How many scores from the top hold at most this weight of negatives, to rounding. Ties are not parted."""
        limit = fpr * (1 + 16 * jnp.finfo(fpr.dtype).eps)
        return jnp.searchsorted(jax.lax.cummax(jax.lax.stop_gradient(self.through[0])), limit, side="right")

    def threshold(self, count: Array) -> Array:
        """A level that so many scores exceed. It is midway to the next, so that rounding moves none across it."""
        padded = jnp.pad(self.scores, 1, constant_values=(np.inf, -np.inf))
        ends = jnp.stack([padded[count], padded[count + 1]])
        finite = jnp.isfinite(ends)
        high, low = jnp.where(finite, ends, 0)
        beyond = jnp.where(finite[0], high - (1 + abs(high)), low + (1 + abs(low)))
        level = jnp.where(finite.all(), high / 2 + low / 2, beyond)
        level = jnp.where(count == 0, np.inf, jnp.where(count == len(self.scores), -np.inf, level))
        return poison(level, ~jnp.isnan(self.through[:, -1].sum()))

    def point(self, fpr: Array) -> tuple[Array, Array]:
        """The true-positive rate on the straight lines between the corners, and the threshold of the corner before."""
        count = self.fitting(fpr)
        at = jnp.minimum(count, len(self.scores) - 1)
        (low, width), is_whole = (self.above[:, at], (self.through - self.above)[:, at]), count > at
        share = jnp.where(is_whole, 1, (fpr - low[0]) / jnp.where(is_whole, 1, width[0]))
        share -= jax.lax.stop_gradient(jnp.minimum(share, 0))
        ok = ~jnp.isnan(fpr)
        return poison(low[1] + share * width[1], ok), poison(self.threshold(count), ok)

"""Weighted scores of negative and positive cases in falling order: the corners of an ROC curve, and its area."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison


def _ends_of_runs(joined: Array) -> tuple[Array, Array]:
    """The first and the last place of each entry's run, given which neighbours are joined."""
    count = len(joined) + 1
    places = jnp.arange(count, dtype=jnp.int32)
    first = jax.lax.cummax(jnp.where(jnp.pad(joined, (1, 0)), 0, places))
    last = jax.lax.cummin(jnp.where(jnp.pad(joined, (0, 1)), count, places), reverse=True)
    return first, last


def _tied_by_rounding(falling: Array, rounding: Array) -> Array:
    """Which neighbours are in a run that rounding alone may have spread. A wider run of near ties is a slope."""
    near = falling[:-1] - falling[1:] <= rounding[:-1] + rounding[1:]
    first, last = _ends_of_runs(near)
    is_narrow = falling[first] - falling[last] <= rounding[first] + rounding[last]
    return near & is_narrow[1:]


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
    def of(scores: Array, weights: Array, rounding: Array | None = None) -> "Ranked":
        """Equal scores tie, and so do those that may be equal, given how far `rounding` may have moved each."""
        order = jnp.argsort(-jax.lax.stop_gradient(scores), stable=False)
        scores = scores[order]
        weights = poison(weights[:, order], ~jnp.isnan(scores).any())
        tied = scores[:-1] == scores[1:]
        if rounding is not None:
            tied |= _tied_by_rounding(scores, rounding[order])
        first, last = _ends_of_runs(tied)
        totals = jnp.pad(jnp.cumsum(weights, 1), ((0, 0), (1, 0)))
        return Ranked(scores, weights, totals[:, first], totals[:, last + 1])

    @property
    def midranks(self) -> Array:
        """Each class's chance of a higher score, with a tie as half."""
        return (self.above + self.through) / 2

    def misordered(self) -> Array:
        """One less the area under the curve: the chance that a negative outscores a positive, with a tie as half."""
        return (self.weights[1] * self.midranks[0]).sum()

    def count_within(self, fpr: Array) -> Array:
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
        count = self.count_within(fpr)
        at = jnp.minimum(count, len(self.scores) - 1)
        low = self.above[:, at]
        width = (self.through - self.above)[:, at]
        is_whole = count > at
        share = jnp.where(is_whole, 1, (fpr - low[0]) / jnp.where(is_whole, 1, width[0]))
        share -= jax.lax.stop_gradient(jnp.minimum(share, 0))
        ok = ~jnp.isnan(fpr)
        return poison(low[1] + share * width[1], ok), poison(self.threshold(count), ok)

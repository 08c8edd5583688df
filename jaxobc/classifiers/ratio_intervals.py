"""Shortcut: the decisions of a two-class Bayes classifier, however many, as intervals of the likelihood ratio.

Each decision's expected loss is linear in the probability of class 1, so as that rises the decisions take their turns
in the order of their slopes. One that is never the best has an empty interval.
"""

from functools import singledispatch
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.classifiers.bayes import BayesClassifier, RatioClassifier, stakes
from jaxobc.classifiers.thresholded import just_below
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.numerics.special import masked_log
from jaxobc.protocols import Classifier


class RatioIntervals(NamedTuple):
    """Decision i is made where the discriminant of `ratio` exceeds `ranks[i]` of the `cuts`, (M - 1,), which rise."""

    ratio: Classifier
    cuts: Array
    ranks: Array


@singledispatch
def ratio_intervals(classifier: Classifier) -> RatioIntervals | None:
    """None unless it is a Bayes classifier of two classes with further decisions."""
    return None


def _crossing(c: Array, loss: Array, before: Array, after: Array) -> Array:
    """The log ratio past which one decision beats another that leans less to class 1. A tie goes to the first."""
    zero, one = stakes(c, jnp.stack([loss[before], loss[after]]))
    level = jnp.where(one <= 0, np.inf, masked_log(zero) - masked_log(one))
    return jnp.where(after < before, just_below(level), level)


@ratio_intervals.register
def _(classifier: BayesClassifier) -> RatioIntervals | None:
    loss = classifier.loss
    if loss is None or not classifier.decisions > classifier.classes == 2:
        return None
    c = classifier.population.c
    order = jnp.argsort(c[0] * loss[:, 0] - c[1] * loss[:, 1], stable=True)
    crossings = jax.vmap(lambda before: jax.vmap(lambda after: _crossing(c, loss, before, after))(order))(order)

    def cut(rank: int) -> Array:
        """Where some decision of this rank or higher first beats all the lower ones."""
        lower = crossings[:rank, rank:]
        first = lower[:, lower.max(0).argmin()]
        return first[first.argmax()]

    cuts = poison(jnp.stack([*map(cut, range(1, len(loss)))]), ~jnp.isnan(c.sum() + loss.sum()))
    return RatioIntervals(RatioClassifier(classifier.population), cuts, jnp.argsort(order))


@ratio_intervals.register
def _(classifier: TransformedClassifier) -> RatioIntervals | None:
    intervals = ratio_intervals(classifier.base)
    return None if intervals is None else intervals._replace(ratio=classifier.with_base(intervals.ratio))

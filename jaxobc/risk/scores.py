"""The distribution of a classifier's score in the positive class and in the rest: over bins, or at drawn points."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.classifiers.thresholded import score_at
from jaxobc.numerics.derivatives import likelihood_ratio
from jaxobc.numerics.ranks import Ranked
from jaxobc.protocols import Classifier, Population
from jaxobc.risk.exact import in_each_bin
from jaxobc.risk.integration import PointLayout, class_values, pass_for, plan

MAX_SCORES = 2**23
"""The most drawn points of all classes, whose scores are sorted together."""

_ROUNDING = 4  # the most units in the last place of its terms that a score is off by


class DrawnScores(NamedTuple):
    """Scores (replicate, point), their weights (replicate, 2, point), and their rounding if they can tie."""

    scores: Array
    weights: Array
    rounding: Array | None


def group_shares(population: Population, positive: int) -> Array:
    """Each class's share of the negative cases and of the positive ones, (2, K)."""
    c = population.c
    own = (np.arange(len(c)) == positive).astype(c.dtype)
    rest = 1 - own if len(c) == 2 else c * (1 - own) / (c * (1 - own)).sum()
    return poison(jnp.stack([rest, own]), ~jnp.isnan(c.sum()))


def score_and_rounding(classifier: Classifier, positive: int, x: Array) -> tuple[Array, Array]:
    """A score and a bound on its rounding. Bins, counts and votes tie often, and rounding must not order them."""
    score = score_at(classifier, positive, x)
    if (size := jax.lax.stop_gradient(classifier).term_size(x)) is None:
        return score, jnp.zeros_like(score)
    rounding = jax.lax.stop_gradient(_ROUNDING * jnp.finfo(score.dtype).eps * (size + abs(score)))
    return score, jnp.where(jnp.isfinite(rounding), rounding, 0)


def ranked_bins(table: Array, shares: Array, classifier: Classifier, positive: int) -> Ranked:
    """The bins in order of their scores, weighted by a table of P(bin | class)."""
    scores, rounding = in_each_bin(functools.partial(score_and_rounding, classifier, positive), classifier)
    weights = (shares[..., None] * table[None]).sum(1)
    return Ranked.of(jnp.where((table == 0).all(0) & jnp.isnan(scores), 0, scores), weights, rounding)


def score_plan(population: Population, classifier: Classifier, samples: int) -> PointLayout:
    if samples * population.classes > MAX_SCORES:
        raise ValueError(
            f"Scores are sorted in memory, so samples may be at most {MAX_SCORES // population.classes:,}."
        )
    return plan(population, samples, pass_for(classifier, 256))


def drawn_scores(
    population: Population, classifier: Classifier, positive: int, key: Array, layout: PointLayout, moves: bool = False
) -> DrawnScores:
    """The scores of drawn points. The two groups' points are independent.

    If the population `moves`, the points stay where they are and the weights carry its derivative.
    """
    fixed = jax.lax.stop_gradient(population)
    can_tie = population.space.is_discrete or classifier.only_votes()

    def at_point(x: Array, y: Array) -> Array:
        scored = score_and_rounding(classifier, positive, x) if can_tie else [score_at(classifier, positive, x)]
        ratio = likelihood_ratio(population.log_density(x)[y]) if moves else 1
        return jnp.stack([jnp.asarray(each, population.dtype) for each in (ratio, *scored)])

    groups = np.delete(np.arange(population.classes), positive), np.array([positive])
    each = [
        class_values(fixed, classifier, at_point, y, jax.random.fold_in(key, i), layout) for i, y in enumerate(groups)
    ]
    ratios, scores, *rounding = jnp.moveaxis(jnp.concatenate(each, 1), -1, 0)
    weights = group_shares(population, positive)[None, :, np.concatenate(groups), None] * ratios[:, None] / layout.run
    scores = scores.reshape(len(scores), -1)
    weights = weights.reshape(len(scores), 2, -1)
    return DrawnScores(scores, weights, rounding[0].reshape(scores.shape) if can_tie else None)

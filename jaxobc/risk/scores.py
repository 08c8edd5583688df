"""The distribution of a classifier's score in the positive class and in the rest: over bins, or at drawn points."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.protocols import Classifier, Population
from jaxobc.classifiers.base import decides_on_host
from jaxobc.classifiers.table import TableClassifier
from jaxobc.classifiers.thresholded import ThresholdedClassifier, score_at
from jaxobc.compiler.layout import pack
from jaxobc.compiler.poison import poison
from jaxobc.numerics.derivatives import likelihood_ratio
from jaxobc.numerics.ranks import Ranked
from jaxobc.populations.base import class_log_densities
from jaxobc.risk.integration import Plan, class_values, plan

MAX_SCORES = 2**23
"""The most drawn points of all classes, whose scores are sorted together."""


def group_shares(population: Population, positive: int) -> Array:
    """Each class's share of the negative cases and of the positive ones, (2, K)."""
    c = pack(population.c)
    own = (np.arange(len(c)) == positive).astype(c.dtype)
    rest = 1 - own if len(c) == 2 else c * (1 - own) / (c * (1 - own)).sum()
    return poison(jnp.stack([rest, own]), ~jnp.isnan(c.sum()))


def _rounding(classifier: Classifier) -> float:
    """Counts give equal ratios often, and rounding must not order them."""
    if isinstance(classifier, ThresholdedClassifier):
        return _rounding(classifier.base)
    return 64 * float(jnp.finfo(classifier.dtype).eps) if isinstance(classifier, TableClassifier) else 0.0


def ranked_bins(table: Array, shares: Array, classifier: Classifier, positive: int) -> Ranked:
    """The bins in order of their scores, weighted by a table of P(bin | class)."""
    scores = jax.vmap(functools.partial(score_at, classifier, positive))(jnp.arange(table.shape[1], dtype=jnp.int32))
    weights = (shares[..., None] * table[None]).sum(1)
    return Ranked.of(jnp.where((table == 0).all(0) & jnp.isnan(scores), 0, scores), weights, _rounding(classifier))


def score_plan(population: Population, classifier: Classifier, samples: int) -> Plan:
    if samples * population.classes > MAX_SCORES:
        raise ValueError(
            f"Scores are sorted in memory, so samples may be at most {MAX_SCORES // population.classes:,}."
        )
    return plan(population, samples, cpu_pass=2**30 if decides_on_host(classifier) else 256)


def drawn_scores(
    population: Population, classifier: Classifier, positive: int, key: Array, layout: Plan, moves: bool = False
) -> tuple[Array, Array]:
    """Scores (replicate, point) and their weights (replicate, 2, point). The two groups' points are independent.

    If the population `moves`, the points stay where they are and the weights carry its derivative.
    """
    fixed = jax.lax.stop_gradient(population)

    def at_point(x: Array, y: Array) -> Array:
        score = score_at(classifier, positive, x).astype(population.dtype)
        ratio = likelihood_ratio(pack(class_log_densities(population, x))[y]) if moves else jnp.ones_like(score)
        return jnp.stack([score, ratio])

    groups = np.delete(np.arange(population.classes), positive), np.array([positive])
    each = [
        class_values(fixed, classifier, at_point, y, jax.random.fold_in(key, i), layout) for i, y in enumerate(groups)
    ]
    scores, ratios = jnp.moveaxis(jnp.concatenate(each, 1), -1, 0)
    weights = group_shares(population, positive)[None, :, np.concatenate(groups), None] * ratios[:, None] / layout.run
    return scores.reshape(len(scores), -1), weights.reshape(len(scores), 2, -1)

"""A classifier's ROC curve in one population: the threshold and the sensitivity at each false-positive rate."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.classifiers.thresholded import ThresholdedClassifier
from jaxobc.compiler.batching import each_of, in_batches
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.ranks import Ranked
from jaxobc.numerics.roots import falling_root
from jaxobc.numerics.sums import half_gap, stderr_of_mean
from jaxobc.protocols import Classifier, Population
from jaxobc.risk.exact import exact_confusion
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route, describe, key_for_sampling, simplest
from jaxobc.risk.scores import DrawnScores, drawn_scores, group_shares, ranked_bins, score_plan

_NO_GRADIENT = (
    "A sampled ROC curve or threshold is read off single points, so more of them do not steady its derivative. "
    "Differentiate auc, or diagnostic_rates at a fixed threshold."
)


class Curve(NamedTuple):
    """One entry for each false-positive rate."""

    tpr: Integral
    threshold: Integral


def _exact_rates(population: Population, classifier: Classifier, positive: int, threshold: Array) -> Array | None:
    """The false-positive and the true-positive rate of two classes."""
    confusion = exact_confusion(population, ThresholdedClassifier(classifier, threshold, positive))
    return None if confusion is None else confusion[positive, np.array([1 - positive, positive])]


def _excess_fpr(positive: int, problem: Any, threshold: Array) -> Array:
    population, classifier, fpr = problem
    return _exact_rates(population, classifier, positive, threshold)[0] - fpr  # type: ignore[index]


def _exact_point(population: Population, classifier: Classifier, positive: int, fpr: Array) -> tuple[Array, Array]:
    is_end = (fpr == 0) | (fpr == 1)
    inner = jnp.where(is_end, 0.5, fpr)
    ends = falling_root(functools.partial(_excess_fpr, positive), (population, classifier, inner), fpr)
    rates: Any = each_of(functools.partial(_exact_rates, population, classifier, positive), ends)
    before, after = rates
    # The rates jump where the score is constant, and the curve is then the line between them.
    step = before - after
    jumps = step[0] > 0.5
    tpr = after[1] + jnp.where(jumps, (inner - after[0]) / jnp.where(jumps, step[0], 1) * step[1], 0)
    threshold = jnp.where(is_end, jnp.where(fpr == 0, np.inf, -np.inf), ends[1])
    ok = ~jnp.isnan(tpr + fpr)
    return poison(jnp.where(is_end, fpr, tpr), ok), poison(threshold, ok)


def _exact_curve(
    population: Population, classifier: Classifier, positive: int, fpr: Array
) -> tuple[Array, Array] | None:
    if (table := population.bin_table()) is not None:
        return jax.vmap(ranked_bins(table, group_shares(population, positive), classifier, positive).point)(fpr)
    if jax.eval_shape(lambda: _exact_rates(population, classifier, positive, jnp.zeros((), fpr.dtype))) is None:
        return None
    return in_batches(functools.partial(_exact_point, population, classifier, positive), fpr)


def _drawn_curve(drawn: DrawnScores, fpr: Array, floor: float) -> Curve:
    """The curve of all the replicates' points. The noise in its false-positive rate moves the other two with it."""
    scores, weights, rounding = drawn
    pooled_weights = jnp.moveaxis(weights, 0, 1).reshape(2, -1) / len(scores)
    pooled = Ranked.of(scores.ravel(), pooled_weights, None if rounding is None else rounding.ravel())
    orders = jnp.argsort(-scores, axis=1, stable=False)
    falling = jnp.take_along_axis(scores, orders, 1)
    totals = jnp.take_along_axis(weights, orders[:, None], 2).cumsum(2)

    def at_rate(rate: Array) -> tuple[Integral, Integral]:
        tpr, threshold = pooled.point(rate)
        counts = jax.vmap(jnp.searchsorted, (0, None))(-falling, -threshold)
        rates = jnp.take_along_axis(totals, counts[:, None, None] - 1, 2)[..., 0]
        noise = jnp.maximum(stderr_of_mean(jnp.where(counts[:, None] > 0, rates, 0)), floor)
        # Too few points lie within one standard error to give a steady slope, so it is taken over up to three.
        reach = jnp.clip(jnp.minimum(rate, 1 - rate) / (2 * noise[0]), 1, 3)
        around = jax.vmap(pooled.point)(jnp.clip(rate + reach * noise[0] * np.array([-1, 1], rate.dtype), 0, 1))
        moved_tpr, moved_threshold = (half_gap(*each) / reach for each in around)
        is_inner = (rate > 0) & (rate < 1)
        spreads = jnp.where(is_inner, jnp.stack([jnp.hypot(noise[1], moved_tpr), moved_threshold]), 0)
        is_unseen = is_inner & (rate <= floor)  # no negative is expected so far out
        unseen = jnp.where(is_unseen, jnp.stack([tpr, np.inf]), 0)
        level = jnp.where(rate == 0, np.inf + 0 * tpr, threshold)
        tpr = jnp.where(is_inner, tpr, rate + 0 * tpr)
        return Integral(tpr, spreads[0], unseen[0]), Integral(level, spreads[1], unseen[1])

    return Curve(*jax.vmap(at_rate)(fpr))


def curve(
    population: Population, classifier: Classifier, positive: int, fpr: Array, key: Array | None, route: Route
) -> Curve:
    """At a vector of false-positive rates: exact where the error is, else from the ranks of drawn points."""
    population, classifier = simplest(population, classifier)
    if route.may_be_exact and (exact := _exact_curve(population, classifier, positive, fpr)) is not None:
        return Curve(*map(Integral.exact, exact))
    key = key_for_sampling(describe(population, classifier, "ROC curve"), key, route)
    layout = score_plan(population, classifier, route.samples)
    drawn = drawn_scores(no_derivative(population, _NO_GRADIENT), classifier, positive, key, layout)
    return _drawn_curve(*no_derivative((drawn, fpr), _NO_GRADIENT), 1 / layout.points)

"""Shortcut: the decisions of many refits of a rule at its sample's rows, from work that they share."""

import dataclasses
import math
from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Needs, Sample
from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.classifiers.neighbours import decisions_from_votes
from jaxobc.classifiers.shared_points import decisions_at
from jaxobc.compiler import layout
from jaxobc.compiler.batching import WORKING_SET, at_each_point, in_batches
from jaxobc.compiler.fusion import stored, stored_transposed
from jaxobc.inference.features import best_features_from
from jaxobc.models.gaussian.reweighted import MOST_CANCELLATION, RowMoments, cancellation
from jaxobc.numerics import linalg, neighbours
from jaxobc.numerics.columns import inverse_unit
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.studies.protocols import Rule
from jaxobc.studies.rules._filtered import FilteredRule
from jaxobc.studies.rules._votes import NeighboursRule


def can_share(rule: Rule, sample: Sample, refits: int) -> bool:
    """Whether so many refits have work to share that fits in memory, and repay compiling it."""
    rows = sample.X.shape[0]
    features = math.prod(sample.X.shape[1:])
    width = _shared_width(rule, rows, features)
    if width is None:
        return False
    fits = rows * sample.classes * max(width, refits) <= WORKING_SET // 4
    is_plain = sample.observed is None and sample.exposure is None and sample.source is None
    return fits and is_plain and layout.shares_refits(refits, rows * features)


def decides_everywhere(rule: Rule, sample: Sample, kinds: int) -> bool:
    """Whether so many kinds of refit should be one batch that decides at every row, and not only where each tests."""
    return isinstance(rule, NeighboursRule) or layout.joins_refits(kinds, len(sample.y))


def of_rows(values: Array, rows: Array | None) -> Array:
    return values if rows is None else values[rows]


def at_tested(values: Array, tested: Array | None) -> Array:
    """From (refit, row) to (refit, tested row)."""
    return jax.vmap(of_rows)(values, tested)


@singledispatch
def _shared_width(rule: Rule, rows: int, features: int) -> int | None:
    """How many numbers a row the rule's `shared_decisions` hold; None if it has no work to share."""
    return None if rule.needs is None else features ** (1 + rule.needs.matrix)


@singledispatch
def shared_decisions(
    rule: Rule, keys: Array, sample: Sample, weights: Array, tested: Array | None, loss: Array | None
) -> tuple[Array, Array]:
    """For weights (refit, row): the decisions at those tested rows whose weights they lower, and which are in doubt.

    A decision is in doubt wherever rounding might make the plain path decide otherwise, or fail.
    For a rule that needs only statistics, those of all refits are one product.
    """
    assert rule.needs is not None
    moments = RowMoments.of(sample, rule.needs)

    def of_one(own: tuple[Array, ...]) -> tuple[Array, ...]:
        key, weights, rows = own
        statistics = moments.statistics(weights)
        classifier: Any = rule.fit(key, statistics, loss)
        decisions, doubts = decisions_at(classifier, of_rows(sample.X, rows), moments.centre[0])
        return decisions, doubts, _may_be_singular(classifier, cancellation(statistics).max()).astype(weights.dtype)

    decisions, doubts, may_be_singular = in_batches(of_one, (keys, weights, tested))
    return decisions, doubts | (stored(may_be_singular) > 0)[:, None]


def _may_be_singular(classifier: BayesClassifier, cancelled: Array) -> Array:
    """Whether a covariance may owe its rank to rounding errors that are so many times the usual."""
    factor = getattr(classifier.population, "factor", None)
    is_lost = cancelled > MOST_CANCELLATION
    if not (isinstance(factor, Factor) and factor.full):
        return is_lost
    side = classifier.space.shape[0]
    least = cancelled * linalg.pivot_tolerance(side, cancelled.dtype)
    return is_lost | (factor.diagonal(side) ** 2 < least * factor.variances(side)).any()


@_shared_width.register
def _(rule: FilteredRule, rows: int, features: int) -> int | None:
    return features if rule.family == "gaussian" and rule.takes_padding and not rule.on_host else None


@shared_decisions.register
def _(
    rule: FilteredRule, keys: Array, sample: Sample, weights: Array, tested: Array | None, loss: Array | None
) -> tuple[Array, Array]:
    """All refits' rankings are one product. Its statistics also serve a rule that needs no others."""
    moments = RowMoments.of(sample, rule.filter_needs)
    needs_no_others = rule.rule is None or rule.rule.needs in (Needs(), rule.filter_needs)

    def choose(weights: Array) -> tuple[Any, ...]:
        statistics = moments.statistics(weights)
        selected, is_doubtful = best_features_from(statistics, rule.count, rule.shared)
        kept = statistics.of_features(selected) if needs_no_others else None
        return is_doubtful, selected, kept, rule.calibration(statistics, selected)

    def of_one(own: tuple[Any, ...]) -> tuple[Array, Array]:
        key, weights, rows, selected, kept, calibration = own
        kept = kept or dataclasses.replace(sample, weights=weights).columns(selected)
        base = rule.fit_on(key, kept, calibration, loss)
        X = sample.X[:, selected] if rows is None else sample.X[rows[:, None], selected[None]]
        if isinstance(base, BayesClassifier):
            return decisions_at(base, X, moments.centre[0, selected])
        return at_each_point(base.decide, X, base), jnp.zeros(len(X), bool)

    is_doubtful, *chosen = in_batches(choose, weights)
    decisions, doubts = in_batches(of_one, (keys, weights, tested, *chosen))
    return decisions, doubts | is_doubtful[:, None]


@_shared_width.register
def _(rule: NeighboursRule, rows: int, features: int) -> int | None:
    return rows


@shared_decisions.register
def _(
    rule: NeighboursRule, keys: Array, sample: Sample, weights: Array, tested: Array | None, loss: Array | None
) -> tuple[Array, Array]:
    """All refits have one set of distances. The plain path gives each its own units, in case those underflow."""
    used = sample.weights != 0
    scale = inverse_unit(sample.X, used)
    distances = neighbours.square_distances(sample.X, used, sample.X.T, scale)
    least = linalg.least_square(scale.dtype) ** 0.5 / float(jnp.finfo(scale.dtype).eps)
    underflows = ((sample.X != 0) & (abs(sample.X) * scale < least)).any()

    def regrets(own: Array) -> Array:
        return rule.fit(None, dataclasses.replace(sample, weights=own), loss).regrets

    wanted = jnp.where(weights < sample.weights[None], rule.k, 0).astype(weights.dtype)
    votes = neighbours.votes(distances, weights, sample.y, sample.classes, wanted)
    decisions = decisions_from_votes(jax.vmap(regrets, 0, -1)(weights)[:, :, None], votes)
    return at_tested(stored_transposed(decisions).T, tested), underflows[None, None]

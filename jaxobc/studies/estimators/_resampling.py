"""Estimators that refit the rule on reweighted rows, all refits in one batch."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data, pytree, static
from jaxobc.compiler.batching import in_batches
from jaxobc.numerics.random.noise import Bits, Uniform, fill, seed_of
from jaxobc.numerics.special import divide
from jaxobc.protocols import Classifier
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import point_losses
from jaxobc.studies.estimators._counting import CountingEstimator, row_losses
from jaxobc.studies.protocols import Rule, Run
from jaxobc.studies.reweighting import fit_on_kept_rows
from jaxobc.studies.rules._sample import as_known_c

_WORKING_SET = 2**22  # numbers in the samples of the refits in flight


def _each_refit(function: Callable[[Array], Any], count: int, sample: Sample) -> Any:
    size = max(1, _WORKING_SET // max(1, sample.classes * sample.X.size))
    return in_batches(function, jnp.arange(count, dtype=jnp.uint32), size)


def _refit(key: Array, index: Array, rule: Rule, sample: Sample, weights: Array, loss: Array | None) -> Classifier:
    return fit_on_kept_rows(rule, jax.random.fold_in(key, index), dataclasses.replace(sample, weights=weights), loss)


class Partitions(NamedTuple):
    """For each repeat, the rows shuffled within their classes, with those of weight 0 last; and each row's rank there.

    They are dealt out to the folds in turn, so the folds are stratified.
    """

    order: Array
    ranks: Array

    def resized(self, rows: int) -> "Partitions":
        """For the same sample with more or less padding, which takes no other row's rank."""
        return Partitions(*(jnp.pad(each, ((0, 0), (0, rows)))[:, :rows].clip(max=rows - 1) for each in self))


def partitions(key: Array, sample: Sample, repeats: int) -> Partitions:
    def shuffled(repeat: Array) -> Partitions:
        words = fill({"folds": Bits(sample.y.shape)}, seed_of(key), sample.weights.dtype, repeat)["folds"]
        order = jnp.lexsort((words, jnp.where(sample.weights == 0, sample.classes, sample.y))).astype(jnp.int32)
        return Partitions(order, jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=jnp.int32)))

    return jax.vmap(shuffled)(jnp.arange(repeats, dtype=jnp.uint32))


def on_each_fold(
    function: Callable[[Classifier, Array, Array], Array],
    key: Array,
    rule: Rule,
    sample: Sample,
    loss: Array | None,
    folds: int,
    dealt: Partitions,
) -> Array:
    """``function(the rule refitted without a fold, a mask of its rows, their indices)`` for each fold of each repeat.

    The indices are by rank. Those of a short fold end in one that means nothing.
    """
    repeats, rows = dealt.order.shape
    members = jnp.pad(dealt.order, ((0, 0), (0, -rows % folds))).reshape(repeats, -1, folds).mT
    members = members.reshape(repeats * folds, -1)
    numbers = dealt.ranks % folds

    def on_fold(index: Array) -> Array:
        held = numbers[index // folds] == (index % folds).astype(numbers.dtype)
        kept = sample.weights * (~held).astype(sample.weights.dtype)
        return function(_refit(key, index, rule, sample, kept, loss), held, members[index])

    return _each_refit(on_fold, folds * repeats, sample)


def as_folds(folds: int, repeats: int) -> tuple[int, int]:
    return checks.whole_number("folds", folds, 2, 2**15), checks.whole_number("repeats", repeats, 1, 2**15)


def bootstrap_copies(key: Array, draw: Array, sample: Sample) -> Array:
    """How often each row comes up in as many draws, with replacement, as there are rows of positive weight."""
    uniforms = fill({"rows": Uniform(sample.y.shape)}, seed_of(key), sample.weights.dtype, draw)["rows"]
    used = (sample.weights != 0).astype(jnp.int32)
    count = used.sum(dtype=jnp.int32)
    picks = jnp.minimum((uniforms * count.astype(uniforms.dtype)).astype(jnp.int32), count - 1)
    by_rank = jnp.zeros_like(used).at[picks].add((jnp.arange(len(used), dtype=jnp.int32) < count).astype(jnp.int32))
    return used * by_rank[jnp.cumsum(used) - 1]


@pytree
class LeaveOneOut(CountingEstimator):
    refits = True

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Integral:
        def without(row: Array) -> Array:
            is_out = jnp.arange(len(sample.y), dtype=row.dtype) == row
            weights = jnp.where(is_out, jnp.maximum(sample.weights - 1, 0), sample.weights)
            refit = _refit(key, row, rule, sample, weights, loss)
            return point_losses(refit, sample.X[row][None], sample.y[row][None], loss, sample.weights.dtype)[0]

        return Integral.exact(self.mean(sample, _each_refit(without, len(sample.y), sample)))


@pytree
class CrossValidation(CountingEstimator):
    folds: int = static()
    repeats: int = static()
    refits = is_random = splits_copies = True

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Integral:
        return self.assess_in_stages(Run(), key, rule, classifier, sample, loss)

    def assess_in_stages(
        self, run: Run, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None
    ) -> Integral:
        """All rules share the partitions."""
        dealt = run(partitions, key, sample, self.repeats)
        return run(CrossValidation._on_partitions, self, key, rule, sample, loss, dealt)

    def _on_partitions(self, key: Array, rule: Rule, sample: Sample, loss: Array | None, dealt: Partitions) -> Integral:
        def on_fold(refit: Classifier, held: Array, members: Array) -> Array:
            return point_losses(refit, sample.X[members], sample.y[members], loss, sample.weights.dtype)

        dealt = dealt.resized(len(sample.y))
        by_fold = on_each_fold(on_fold, key, rule, sample, loss, self.folds, dealt)
        by_rank = by_fold.reshape(self.repeats, self.folds, -1).mT.reshape(self.repeats, -1)
        return Integral.exact(self.mean(sample, jnp.take_along_axis(by_rank, dealt.ranks, 1).mean(0)))


@pytree
class Bootstrap(CountingEstimator):
    """`weight` times the zero bootstrap, and the rest resubstitution."""

    draws: int = static()
    weight: float = static()
    refits = is_random = splits_copies = True

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Integral:
        def on_draw(draw: Array) -> Array:
            copies = bootstrap_copies(key, draw, sample)
            weights = sample.weights * copies.astype(sample.weights.dtype)
            losses = row_losses(_refit(key, draw, rule, sample, weights, loss), sample, loss)
            tested = (copies == 0) & ~jnp.isnan(losses)
            return jnp.stack([jnp.where(tested, losses, 0), tested.astype(losses.dtype)])

        total, tested = _each_refit(on_draw, self.draws, sample).sum(0)
        value = self.mean(sample, divide(total, tested), tested)
        if self.weight < 1:
            value = self.weight * value + (1 - self.weight) * self.mean(sample, row_losses(classifier, sample, loss))
        return Integral.exact(value)


def leave_one_out(*, c: Data = None) -> CountingEstimator:
    """The mean loss at each point of the rule refitted without it. `c` is as in `resubstitution`.

    A row of weight above 1 stands for copies of a point, of which one is left out.

    Examples:
        >>> X, y, rule = [[0.0], [1.0], [3.0], [2.0], [4.0], [5.0]], [0, 0, 0, 1, 1, 1], obc.rules.nearest_mean()
        >>> estimate = obc.estimators.leave_one_out()(jax.random.key(0), rule, rule(None, X, y), X, y)
        >>> print(f"{estimate.value:.1f}")
        0.3
    """
    return LeaveOneOut(as_known_c(c))


def cross_validation(folds: int = 5, repeats: int = 1, *, c: Data = None) -> CountingEstimator:
    """Stratified k-fold cross-validation: the mean loss at each row of the rule refitted without its fold.

    Args:
        folds: The number of folds.
        repeats: How many random partitions to average over.
        c: As in `resubstitution`.

    Examples:
        >>> X, y, rule = [[0.0], [1.0], [3.0], [2.0], [4.0], [5.0]], [0, 0, 0, 1, 1, 1], obc.rules.nearest_mean()
        >>> estimate = obc.estimators.cross_validation(3, repeats=20)(jax.random.key(0), rule, rule(None, X, y), X, y)
        >>> print(f"{estimate.value:.1f}")
        0.3
    """
    return CrossValidation(as_known_c(c), *as_folds(folds, repeats))


def bootstrap(draws: int = 100, *, c: Data = None) -> CountingEstimator:
    """The zero bootstrap: the total loss at the rows that each resample leaves out, over their total number.

    Args:
        draws: The number of resamples. One on which the rule fails is left out.
        c: As in `resubstitution`.

    Examples:
        >>> X, y, rule = [[0.0], [1.0], [3.0], [2.0], [4.0], [5.0]], [0, 0, 0, 1, 1, 1], obc.rules.nearest_mean()
        >>> estimate = obc.estimators.bootstrap(1000)(jax.random.key(0), rule, rule(None, X, y), X, y)
        >>> print(f"{estimate.value:.1f}")
        0.4
    """
    return Bootstrap(as_known_c(c), checks.whole_number("draws", draws, 1, 2**20), 1.0)


def bootstrap632(draws: int = 100, *, c: Data = None) -> CountingEstimator:
    """0.632 times `bootstrap` plus 0.368 times `resubstitution`.

    Examples:
        >>> X, y, rule = [[0.0], [1.0], [3.0], [2.0], [4.0], [5.0]], [0, 0, 0, 1, 1, 1], obc.rules.nearest_mean()
        >>> estimate = obc.estimators.bootstrap632(1000)(jax.random.key(0), rule, rule(None, X, y), X, y)
        >>> print(f"{estimate.value:.1f}")
        0.4
    """
    return Bootstrap(as_known_c(c), checks.whole_number("draws", draws, 1, 2**20), 0.632)

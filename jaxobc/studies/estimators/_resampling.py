"""Estimators that refit the rule on reweighted rows, all refits in one batch."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data, pytree, static
from jaxobc.compiler import layout
from jaxobc.numerics.orders import occurrences, order_and_ranks
from jaxobc.numerics.random.noise import Bits, Uniform, fill, seed_of
from jaxobc.numerics.special import divide
from jaxobc.protocols import Classifier
from jaxobc.risk.integration import Integral
from jaxobc.studies.estimators._counting import CountingEstimator, row_losses
from jaxobc.studies.estimators._refits import Refits, refit_losses, shared_refit_losses
from jaxobc.studies.estimators._shared_refits import can_share
from jaxobc.studies.protocols import Estimator, Rule, Run
from jaxobc.studies.rules._sample import as_known_c


class Partitions(NamedTuple):
    """For each repeat, the rows shuffled within their classes, with those of weight 0 last; and each row's rank there.

    Rank i goes to fold i % folds, so the folds are stratified.
    """

    order: Array
    ranks: Array

    def resized(self, rows: int) -> "Partitions":
        """For the same sample with more or less padding, which takes no other row's rank."""
        return Partitions(*(jnp.pad(each, ((0, 0), (0, rows)))[:, :rows].clip(max=rows - 1) for each in self))


def partitions(key: Array, sample: Sample, repeats: int) -> Partitions:
    def shuffled(repeat: Array) -> Partitions:
        words = fill({"folds": Bits(sample.y.shape)}, seed_of(key), sample.weights.dtype, repeat)["folds"]
        return Partitions(*order_and_ranks(jnp.where(sample.weights == 0, sample.classes, sample.y), words))

    return jax.vmap(shuffled)(jnp.arange(repeats, dtype=jnp.uint32))


def fold_refits(sample: Sample, folds: int, split: Partitions) -> Refits:
    """A refit for each fold of each repeat. Each tests its rows in order of rank; a short fold's last is padding."""
    repeats, rows = split.order.shape
    members = jnp.pad(split.order, ((0, 0), (0, -rows % folds))).reshape(repeats, -1, folds).mT
    members = members.reshape(repeats * folds, -1)
    numbers = split.ranks % folds

    def weights(index: Array) -> Array:
        is_kept = numbers[index // folds] != (index % folds).astype(numbers.dtype)
        return sample.weights * is_kept.astype(sample.weights.dtype)

    return Refits(folds * repeats, weights, lambda index: members[index])


def as_folds(folds: int, repeats: int) -> tuple[int, int]:
    return checks.whole_number("folds", folds, 2, 2**15), checks.whole_number("repeats", repeats, 1, 2**15)


def bootstrap_copies(key: Array, draw: Array, sample: Sample) -> Array:
    """How often each row comes up in as many draws, with replacement, as there are rows of positive weight."""
    uniforms = fill({"rows": Uniform(sample.y.shape)}, seed_of(key), sample.weights.dtype, draw)["rows"]
    used = (sample.weights != 0).astype(jnp.int32)
    count = used.sum(dtype=jnp.int32)
    picks = jnp.minimum((uniforms * count.astype(uniforms.dtype)).astype(jnp.int32), count - 1)
    picks = jnp.where(jnp.arange(len(used), dtype=jnp.int32) < count, picks, len(used))
    return used * occurrences(jnp.cumsum(used) - 1, picks)


FromLosses = Callable[[Array], Array]
"""From the losses of some refits to an estimate."""


@pytree
class ResamplingEstimator(CountingEstimator):
    """An estimator that refits the rule under other weights."""

    refits = True

    @abc.abstractmethod
    def count(self, rows: int) -> int:
        """How many refits it makes."""

    @abc.abstractmethod
    def resampled(
        self, key: Array, classifier: Classifier, sample: Sample, loss: Array | None
    ) -> tuple[Refits, FromLosses]:
        """Its refits, and how their losses give the estimate."""

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Integral:
        if can_share(rule, sample, self.count(len(sample.y))):
            return _assessed_together([self], key, rule, classifier, sample, loss)[0]
        refits, estimate = self.resampled(key, classifier, sample, loss)
        return Integral.exact(estimate(refit_losses(key, rule, sample, loss, refits)))


def _assessed_together(
    estimators: list[ResamplingEstimator],
    key: Array,
    rule: Rule,
    classifier: Classifier,
    sample: Sample,
    loss: Array | None,
) -> list[Integral]:
    with layout.repeats(layout.OFTEN):  # the refits run often, even where their trial does not
        kinds, estimates = zip(*(each.resampled(key, classifier, sample, loss) for each in estimators), strict=True)
    losses = shared_refit_losses(key, rule, sample, loss, kinds)
    return [Integral.exact(estimate(own)) for estimate, own in zip(estimates, losses, strict=True)]


def assessed(
    run: Run,
    estimators: Mapping[str, Estimator],
    key: Array,
    rule: Rule,
    classifier: Classifier,
    sample: Any,
    loss: Array | None,
) -> dict[str, Integral]:
    """Each estimator's estimate. Those that resample are one stage, if all their refits can share their work."""
    arguments = key, rule, classifier, sample, loss
    resampling = {name: each for name, each in estimators.items() if isinstance(each, ResamplingEstimator)}
    found = {}
    if resampling and can_share(rule, sample, sum(each.count(sample.y.shape[0]) for each in resampling.values())):
        found = dict(zip(resampling, run(_assessed_together, [*resampling.values()], *arguments), strict=True))
    return {name: found.get(name) or each.assess_in_stages(run, *arguments) for name, each in estimators.items()}


@pytree
class LeaveOneOut(ResamplingEstimator):
    def count(self, rows: int) -> int:
        return rows

    def resampled(
        self, key: Array, classifier: Classifier, sample: Sample, loss: Array | None
    ) -> tuple[Refits, FromLosses]:
        def without(row: Array) -> Array:
            is_out = jnp.arange(len(sample.y), dtype=row.dtype) == row
            return jnp.where(is_out, jnp.maximum(sample.weights - 1, 0), sample.weights)

        return Refits(len(sample.y), without, lambda row: row[None]), lambda losses: self.mean(sample, losses[:, 0])


@pytree
class CrossValidation(ResamplingEstimator):
    folds: int = static()
    repeats: int = static()
    is_random = splits_copies = True

    def count(self, rows: int) -> int:
        return self.folds * self.repeats

    def resampled(
        self, key: Array, classifier: Classifier, sample: Sample, loss: Array | None
    ) -> tuple[Refits, FromLosses]:
        split = partitions(key, sample, self.repeats)
        return fold_refits(sample, self.folds, split), functools.partial(self._estimate, sample, split)

    def _estimate(self, sample: Sample, split: Partitions, by_fold: Array) -> Array:
        by_rank = by_fold.reshape(self.repeats, self.folds, -1).mT.reshape(self.repeats, -1)
        return self.mean(sample, jnp.take_along_axis(by_rank, split.ranks, 1).mean(0))

    def assess_in_stages(
        self, run: Run, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None
    ) -> Integral:
        """For refits that share no work. The partitions are a stage of their own, so all rules use one sort."""
        split = run(partitions, key, sample, self.repeats)
        return run(CrossValidation._on_partitions, self, key, rule, sample, loss, split)

    def _on_partitions(self, key: Array, rule: Rule, sample: Sample, loss: Array | None, split: Partitions) -> Integral:
        split = split.resized(len(sample.y))
        losses = refit_losses(key, rule, sample, loss, fold_refits(sample, self.folds, split))
        return Integral.exact(self._estimate(sample, split, losses))


@pytree
class Bootstrap(ResamplingEstimator):
    """`weight` times the zero bootstrap, and the rest resubstitution."""

    draws: int = static()
    weight: float = static()
    is_random = splits_copies = True

    def count(self, rows: int) -> int:
        return self.draws

    def resampled(
        self, key: Array, classifier: Classifier, sample: Sample, loss: Array | None
    ) -> tuple[Refits, FromLosses]:
        copies = jax.vmap(bootstrap_copies, (None, 0, None))(key, jnp.arange(self.draws, dtype=jnp.uint32), sample)

        def estimate(losses: Array) -> Array:
            is_tested = (copies == 0) & ~jnp.isnan(losses)
            total = jnp.where(is_tested, losses, 0).sum(0)
            tested = is_tested.astype(losses.dtype).sum(0)
            value = self.mean(sample, divide(total, tested), tested)
            if self.weight == 1:
                return value
            return self.weight * value + (1 - self.weight) * self.mean(sample, row_losses(classifier, sample, loss))

        return Refits(self.draws, sample.weights[None] * copies.astype(sample.weights.dtype)), estimate


def leave_one_out(*, c: Data = None) -> CountingEstimator:
    """The error at each point of the rule refitted without it.

    A row of weight above 1 stands for copies of a point, of which one is left out. If any refit fails, so does the
    estimate. `c` is as in `resubstitution`.

    Examples:
        >>> X, y, rule = [[0.0], [1.0], [3.0], [2.0], [4.0], [5.0]], [0, 0, 0, 1, 1, 1], obc.rules.nearest_mean()
        >>> estimate = obc.estimators.leave_one_out()(jax.random.key(0), rule, rule(None, X, y), X, y)
        >>> print(f"{estimate.value:.1f}")
        0.3
    """
    return LeaveOneOut(as_known_c(c))


def cross_validation(folds: int = 5, repeats: int = 1, *, c: Data = None) -> CountingEstimator:
    """The error by stratified k-fold cross-validation, which may be repeated.

    It is the mean loss at each row of the rule refitted without that row's fold. If any refit fails, so does the
    estimate.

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
    """The zero bootstrap: the error on the rows that resamples leave out.

    It is the total loss at those rows, over their total number.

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
    """The .632 bootstrap, a blend of the zero bootstrap and resubstitution.

    It is 0.632 times `bootstrap` plus 0.368 times `resubstitution`, whose arguments it takes.

    Examples:
        >>> X, y, rule = [[0.0], [1.0], [3.0], [2.0], [4.0], [5.0]], [0, 0, 0, 1, 1, 1], obc.rules.nearest_mean()
        >>> estimate = obc.estimators.bootstrap632(1000)(jax.random.key(0), rule, rule(None, X, y), X, y)
        >>> print(f"{estimate.value:.1f}")
        0.4
    """
    return Bootstrap(as_known_c(c), checks.whole_number("draws", draws, 1, 2**20), 0.632)

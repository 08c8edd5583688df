"""A rule refitted under other weights of its rows, and each refit's losses at the rows that it tests."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.compiler import layout
from jaxobc.compiler.batching import in_batches
from jaxobc.compiler.fusion import stored
from jaxobc.compiler.redoing import redone_where
from jaxobc.numerics.derivatives import COUNT_HAS_NO_GRADIENT, no_derivative
from jaxobc.protocols import Classifier
from jaxobc.risk.routes import loss_of, point_losses
from jaxobc.studies.estimators._shared_refits import at_tested, decides_everywhere, of_rows, shared_decisions
from jaxobc.studies.protocols import Rule
from jaxobc.studies.reweighting import fit_on_kept_rows

_WORKING_SET = 2**22  # numbers in the samples of the refits in flight
_REDONE_AT_ONCE = 4


@dataclasses.dataclass(frozen=True)
class Refits:
    """The `count` refits of one estimator. Each tests only rows whose weight it lowers.

    Attributes:
        weights: Those of all refits, (refit, row); or a function that gives one's from its index.
        tested: The indices of the rows whose losses it gives, from its index; None for all.
    """

    count: int
    weights: Array | Callable[[Array], Array]
    tested: Callable[[Array], Array] | None = None

    def indices(self) -> Array:
        return jnp.arange(self.count, dtype=jnp.uint32)

    def weights_of(self, index: Array) -> Array:
        return self.weights(index) if callable(self.weights) else self.weights[index]

    def all_weights(self) -> Array:
        return jax.vmap(self.weights)(self.indices()) if callable(self.weights) else self.weights

    def all_tested(self) -> Array | None:
        return None if self.tested is None else jax.vmap(self.tested)(self.indices())

    def each(self, function: Callable[[Array], Any], sample: Sample) -> Any:
        """A function of each index, for as many at a time as fit."""
        return in_batches(function, self.indices(), max(1, _WORKING_SET // max(1, sample.classes * sample.X.size)))


def refit(key: Array, index: Array, rule: Rule, sample: Sample, weights: Array, loss: Array | None) -> Classifier:
    return fit_on_kept_rows(rule, jax.random.fold_in(key, index), dataclasses.replace(sample, weights=weights), loss)


def _losses_at(classifier: Classifier, sample: Sample, rows: Any, loss: Array | None) -> Array:
    return point_losses(classifier, of_rows(sample.X, rows), of_rows(sample.y, rows), loss, sample.weights.dtype)


def refit_losses(key: Array, rule: Rule, sample: Sample, loss: Array | None, refits: Refits) -> Array:
    """(refit, tested row). An entry means nothing unless the refit lowers that row's weight."""

    def of_one(index: Array) -> Array:
        classifier = refit(key, index, rule, sample, refits.weights_of(index), loss)
        return _losses_at(classifier, sample, refits.tested and refits.tested(index), loss)

    return refits.each(of_one, sample)


def shared_refit_losses(
    key: Array, rule: Rule, sample: Sample, loss: Array | None, kinds: Sequence[Refits]
) -> list[Array]:
    """Shortcut: `refit_losses` of each kind, for a rule that `can_share`."""
    rule, sample, loss = no_derivative((rule, sample, loss), COUNT_HAS_NO_GRADIENT)
    losses_of = functools.partial(_shared_losses, key, rule, sample, loss)
    if not decides_everywhere(rule, sample, len(kinds)):
        return [losses_of(each.indices(), each.all_weights(), each.all_tested()) for each in kinds]
    indices = jnp.concatenate([each.indices() for each in kinds])
    weights = jnp.concatenate([stored(each.all_weights()) for each in kinds])  # a fused join is not vectorised
    losses = losses_of(indices, weights, None)
    by_kind = jnp.split(losses, [*itertools.accumulate(each.count for each in kinds[:-1])])
    return [
        stored(at_tested(own, each.all_tested())) if each.tested else own
        for each, own in zip(kinds, by_kind, strict=True)
    ]


def _shared_losses(
    key: Array, rule: Rule, sample: Sample, loss: Array | None, indices: Array, weights: Array, tested: Array | None
) -> Array:
    """A refit in doubt takes the plain path."""
    dtype = sample.weights.dtype
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
    with layout.for_refits():
        decisions, doubts = shared_decisions(rule, keys, sample, weights, tested, loss)

    def plain(place: Array) -> Array:
        classifier = refit(key, indices[place], rule, sample, weights[place], loss)
        return _losses_at(classifier, sample, None if tested is None else tested[place], loss)

    wanted = (doubts & at_tested(weights < sample.weights[None], tested)).any(1)
    losses = loss_of(decisions, sample.y[None] if tested is None else sample.y[tested], loss, dtype)
    return redone_where(wanted, plain, losses, (key, rule, sample, loss), _REDONE_AT_ONCE)

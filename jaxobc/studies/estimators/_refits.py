"""A rule refitted under other weights of its rows, and each refit's losses at the rows that it tests."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.compiler import layout
from jaxobc.compiler.batching import in_batches, varying_as
from jaxobc.compiler.branching import anywhere
from jaxobc.numerics.derivatives import COUNT_HAS_NO_GRADIENT, no_derivative
from jaxobc.protocols import Classifier
from jaxobc.risk.routes import loss_of, point_losses
from jaxobc.studies.estimators._shared_refits import shared_decisions
from jaxobc.studies.protocols import Rule
from jaxobc.studies.reweighting import fit_on_kept_rows

_WORKING_SET = 2**22  # numbers in the samples of the refits in flight
_REDONE_AT_ONCE = 4


@dataclasses.dataclass(frozen=True)
class Refits:
    """So many refits. Each tests only rows whose weight it lowers.

    Attributes:
        weights: Those of a refit, from its index.
        tested: The indices of the rows whose losses it gives, from its index; None for all.
    """

    count: int
    weights: Callable[[Array], Array]
    tested: Callable[[Array], Array] | None = None

    def indices(self) -> Array:
        return jnp.arange(self.count, dtype=jnp.uint32)

    def of_tested(self, index: Array, values: Array) -> Array:
        return values if self.tested is None else values[self.tested(index)]

    def each(self, function: Callable[[Array], Any], sample: Sample) -> Any:
        """A function of each index, for as many at a time as fit."""
        return in_batches(function, self.indices(), max(1, _WORKING_SET // max(1, sample.classes * sample.X.size)))


def refit(key: Array, index: Array, rule: Rule, sample: Sample, weights: Array, loss: Array | None) -> Classifier:
    return fit_on_kept_rows(rule, jax.random.fold_in(key, index), dataclasses.replace(sample, weights=weights), loss)


def refit_losses(key: Array, rule: Rule, sample: Sample, loss: Array | None, refits: Refits) -> Array:
    """(refit, tested row). An entry means nothing unless the refit lowers that row's weight."""

    def of_one(index: Array) -> Array:
        classifier = refit(key, index, rule, sample, refits.weights(index), loss)
        X = refits.of_tested(index, sample.X)
        return point_losses(classifier, X, refits.of_tested(index, sample.y), loss, sample.weights.dtype)

    return refits.each(of_one, sample)


def shared_refit_losses(
    key: Array, rule: Rule, sample: Sample, loss: Array | None, kinds: Sequence[Refits]
) -> list[Array]:
    """Shortcut: `refit_losses` of each kind, for a rule that `can_share`. A refit in doubt takes the plain path."""
    rule, sample, loss = no_derivative((rule, sample, loss), COUNT_HAS_NO_GRADIENT)
    dtype = sample.weights.dtype
    indices = jnp.concatenate([each.indices() for each in kinds])
    weights = jnp.concatenate([jax.vmap(each.weights)(each.indices()) for each in kinds])
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
    with layout.for_refits():
        decisions, doubts = shared_decisions(rule, keys, sample, weights, loss)

    def plain(place: Array) -> Array:
        classifier = refit(key, indices[place], rule, sample, weights[place], loss)
        return point_losses(classifier, sample.X, sample.y, loss, dtype)

    def redo(state: tuple[Array, Array]) -> tuple[Array, Array]:
        losses, wanted = state
        chosen = jax.lax.top_k(wanted.astype(dtype), min(_REDONE_AT_ONCE, len(wanted)))[1]
        with layout.repeats(1):  # few are in doubt, and often none
            again = jnp.where(wanted[chosen, None], jax.vmap(plain)(chosen), losses[chosen])
        return losses.at[chosen].set(again), wanted.at[chosen].set(False)

    wanted = (doubts & (weights < sample.weights[None])).any(1)
    start = varying_as((loss_of(decisions, sample.y[None], loss, dtype), wanted), (key, rule, sample, loss))
    losses, _ = jax.lax.while_loop(lambda state: anywhere(state[1]), redo, start)
    by_kind = jnp.split(losses, [*itertools.accumulate(each.count for each in kinds[:-1])])
    return [jax.vmap(each.of_tested)(each.indices(), own) for each, own in zip(kinds, by_kind, strict=True)]

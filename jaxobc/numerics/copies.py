"""Weights as counts: a sample's table of counts, and its rows repeated.

A row of weight w stands for floor(w) copies of its point, or for one if w is under 1. They share its weight equally.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data, T
from jaxobc.compiler.batching import varying_as
from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import add_by_index

MAX_COPIES = 2**24


def bin_counts(sample: Sample) -> Array:
    """(K, bins): the weight of each class in each bin."""
    assert sample.bins is not None
    empty = jnp.zeros(sample.classes * sample.bins, sample.weights.dtype)
    counts = add_by_index(empty, sample.y * sample.bins + sample.X, sample.weights)
    return poison(counts.reshape(sample.classes, sample.bins), ~jnp.isnan(sample.weights.sum()))


def copies_of(weights: Any) -> Any:
    """How many copies each row stands for, as floats."""
    xp = jnp if isinstance(weights, jax.Array) else np
    return xp.where(weights == 0, 0, xp.maximum(xp.floor(weights), 1))


def total_copies(sample: Sample, weights: Data) -> int | None:
    """Of a sample that was made with these weights; None if they are traced."""
    if checks.is_traced(weights):
        return None
    return len(sample.y) if weights is None else int(copies_of(checks.numbers("weights", weights)).sum(dtype=float))


def room_for_copies(sample: Sample, weights: Data) -> int | None:
    """The rows that `on_copies` needs: 0 if no row is repeated, and None if the weights are traced."""
    if (total := total_copies(sample, weights)) is None:
        return None
    if weights is None or not (checks.numbers("weights", weights) >= 2).any():
        return 0
    if total > MAX_COPIES:
        raise ValueError(f"weights stand for {total:,} points, but at most {MAX_COPIES:,} can be taken one by one.")
    checks.fits("The repeated rows", (total, *sample.space.shape), "Weights count as points: scale them down.")
    return total


def _repeated(sample: Sample, room: int) -> Sample:
    copies = copies_of(sample.weights)
    places = jnp.arange(room, dtype=jnp.int32)
    ends = jnp.cumsum(copies.astype(jnp.int32))
    rows = jnp.minimum(jnp.searchsorted(ends, places, side="right"), len(ends) - 1)
    weights = poison(jnp.where(places < ends[-1], divide(sample.weights, copies)[rows], 0), copies.sum() <= room)
    fields: dict[str, Any] = {name: each[rows] for name, each in sample.rows.items()} | {"weights": weights}
    return dataclasses.replace(sample, **fields)


def on_copies(function: Callable[[Sample], T], sample: Sample, room: int | None) -> T:
    """A function of a sample with each copy as a row. Traced weights get eight times the rows, and at least 1,024."""
    if room is not None or not len(sample.y):
        return function(_repeated(sample, room) if room else sample)

    def repeat(_: Any) -> tuple[Array, T]:
        return varying_as((jnp.asarray(False), function(_repeated(sample, max(8 * len(sample.y), 1024)))), sample)

    # Unlike cond, a loop is skipped under vmap if no member of the batch needs it.
    start = varying_as(((sample.weights >= 2).any(), function(sample)), sample)
    return jax.lax.while_loop(lambda state: state[0], repeat, start)[1]

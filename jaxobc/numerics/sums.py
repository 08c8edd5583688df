"""Sums that keep their digits, whatever the number and the size of their terms."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.base.types import T
from jaxobc.compiler.batching import WORKING_SET, varying_as
from jaxobc.compiler.continuity import known_continuous
from jaxobc.compiler.fusion import materialize, stored
from jaxobc.compiler.layout import FEW, is_chained, tallies_by_product
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.dense import combined
from jaxobc.numerics.special import masked_log

_RUN = 256  # terms that may be added one after another; float32 loses up to a unit of rounding to each
_PANEL = 2048  # the same for a matrix product, which has several accumulators


def norm(values: Array, axis: int = 0) -> Array:
    """The root of a sum of squares that would underflow or overflow. It is a constant under differentiation."""
    xp = np if isinstance(values, np.ndarray) else jnp
    values = jax.lax.stop_gradient(values)
    size = abs(values).max(axis, keepdims=True, initial=0)
    return (size * xp.sqrt(((values / xp.where(size > 0, size, 1)) ** 2).sum(axis, keepdims=True))).squeeze(axis)


def stderr_of_mean(values: Array) -> Array:
    """Of independent values along the first axis."""
    return norm(values - values.mean(0, keepdims=True)) / (len(values) * (len(values) - 1)) ** 0.5


def stderr_of_root(square: Any, stderr: Any) -> Any:
    """Half the width of the root's one-sigma range, which unlike the delta method stays finite at zero."""
    xp = np if isinstance(square, np.ndarray) else jnp
    low = xp.sqrt(xp.maximum(square - stderr, 0))
    high = xp.sqrt(xp.maximum(square + stderr, 0))
    return xp.where(low > 0, stderr / xp.where(low > 0, high + low, 1), high / 2)  # (high - low) / 2


def half_gap(one: Array, other: Array) -> Array:
    """A standard error from the values one to each side, which may be infinite."""
    return jnp.where(one == other, 0, abs(one - other) / 2)


def _in_runs(array: Array, length: int) -> Array:
    """The first axis, padded with zeros and split."""
    padded = jnp.pad(array, [(0, -len(array) % length)] + [(0, 0)] * (array.ndim - 1))
    return padded.reshape(-1, length, *array.shape[1:])


def compensated(total: Array, added: Array) -> tuple[Array, Array]:
    """Kahan's step: a sum, and what it rounded away."""
    after = total + added
    return after, jnp.where(jnp.isfinite(after), added - (after - total), 0)


def sum_over_rows(function: Callable[..., T], *arrays: Array, width: int = 1) -> T:
    """A function that sums over the rows of its arguments, and to which rows of zeros add nothing, taken in panels.

    Args:
        width: About how many numbers it makes for each row.
    """
    if len(arrays[0]) <= (length := max(1, min(_PANEL, WORKING_SET // width))):
        return function(*arrays)
    panels = [_in_runs(array, length) for array in arrays]
    function = jax.checkpoint(jax.jit(functools.partial(function)), prevent_cse=False)
    zeros, structure = jax.tree.flatten(jax.tree.map(jnp.zeros_like, function(*(each[0] for each in panels))))

    def add(state: list[tuple[Array, Array]], panel: list[Array]) -> tuple[Any, None]:
        terms = zip(state, jax.tree.leaves(function(*panel)), strict=True)
        return [compensated(total, pending + term) for (total, pending), term in terms], None

    sums, _ = jax.lax.scan(add, [(zero, zero) for zero in zeros], panels)
    return jax.tree.unflatten(structure, [total for total, _ in sums])


def _with_rows(sample: Sample, *arrays: Array) -> Sample:
    """The sample with other `rows`. Padding has weight 0, and gets a usable exposure."""
    fields: dict[str, Any] = dict(zip(sample.rows, arrays, strict=True))
    if "exposure" in fields:
        fields["exposure"] = jnp.where(fields["exposure"] > 0, fields["exposure"], 1)
    return dataclasses.replace(sample, **fields)


def sum_over_sample(function: Callable[[Sample], T], sample: Sample, width: int = 1) -> T:
    """`sum_over_rows` for a function of a sample."""
    return sum_over_rows(lambda *arrays: function(_with_rows(sample, *arrays)), *sample.rows.values(), width=width)


def sample_in_runs(sample: Sample, length: int) -> Sample:
    """A stack of samples of so many rows each."""
    return _with_rows(
        dataclasses.replace(sample, source=None), *(_in_runs(each, length) for each in sample.rows.values())
    )


def weighted_sum(weights: Array, values: Array) -> Array:
    """``weights @ values`` for (..., n) and (n, D)."""
    return sum_over_rows(functools.partial(dense.einsum, "n...,nd->...d"), jnp.moveaxis(weights, -1, 0), values)


def chained_sum(values: Array) -> Array:
    """A vector's sum, for use under ``vmap``. A CPU would call a library to reduce dozens of entries.

    Unlike `batching.chained`, it falls back on a reduction and never on a loop.
    """
    if len(values) <= FEW or not is_chained(len(values)):
        return values.sum()
    return materialize(functools.reduce(jnp.add, materialize(values)))


def running_sums(values: Array) -> Array:
    """``cumsum`` along a last axis of dozens of finite entries. A CPU forms it far sooner as a product."""
    count = values.shape[-1]
    runs = stored(values).reshape(*values.shape[:-1], -1, math.gcd(count, 16))
    within = dense.einsum("...i,ji->...j", runs, jnp.tri(runs.shape[-1], dtype=values.dtype))
    before = dense.einsum("...i,ji->...j", within[..., -1], jnp.tri(runs.shape[-2], k=-1, dtype=values.dtype))
    return stored(within + before[..., None]).reshape(values.shape)


def log_total(logs: Array, axis: int) -> Array:
    """``logsumexp``, which keeps its axis, and adds a few entries one by one."""
    shift = jax.lax.stop_gradient(jnp.nan_to_num(combined(jnp.maximum, logs, axis), posinf=0, neginf=0))
    return shift + jnp.log(combined(jnp.add, jnp.exp(logs - shift), axis))


def scaled_products(weights: Array, logs: Array) -> tuple[Array, Array]:
    """``weights * exp(logs - shift)``, whose largest entry along the first axis is about 1, and that shift.

    The weights stay out of the exponent, so that the derivative in one that is 0 is right.
    """
    logs = materialize(logs)  # computed twice, a huge one could round two ways, and leave every product 0
    shift = jax.lax.stop_gradient((masked_log(weights) + logs).max(0, keepdims=True))
    exponents = logs - shift
    most = -math.log(jnp.finfo(logs.dtype).tiny)
    with known_continuous():
        capped = jnp.where(exponents > most, most, exponents)
    return weights * jnp.exp(capped), shift


def log_weighted_sum(weights: Array, logs: Array) -> Array:
    """The log of the sum of ``weights * exp(logs)`` along the first axis, which may be minus infinity."""
    is_zero = jnp.isneginf(masked_log(weights) + logs).all(0, keepdims=True)
    # Not by `is_zero`: weights that depend on the point would look like a jump to `if_continuous`.
    weights = jnp.where((weights <= 0).all(0, keepdims=True), 1, weights)
    products, shift = scaled_products(weights, jnp.where(is_zero, 0, logs))
    return jnp.where(is_zero, -jnp.inf, shift + jnp.log(products.sum(0, keepdims=True)))[0]


def log_normalised(weights: Array, logs: Array) -> Array:
    """The logs of probabilities in proportion to ``weights * exp(logs)``, to relative accuracy near 0 too."""
    weights = weights / jax.lax.stop_gradient(weights.max())
    largest = jax.lax.stop_gradient(jnp.where(weights > 0, logs, -math.inf).max())
    logs = logs - largest  # or the weights are rounded away
    products = scaled_products(weights, logs)[0]
    joint = materialize(masked_log(weights) + logs)
    gaps = joint - jax.lax.stop_gradient(joint.max())
    total = products.sum()
    is_sure = total < 1.1  # then one gap is 0, and the others are far below -1
    excess = jnp.where(gaps < -1, products, jnp.expm1(gaps)).sum()
    return gaps - jnp.where(is_sure, jnp.log1p(jnp.where(is_sure, excess, 0)), jnp.log(total))


@jax.custom_jvp
def add_by_index(table: Array, indices: Array, terms: Array) -> Array:
    """``table.at[indices].add(terms)`` for vectors, with Kahan's compensation between runs of terms."""
    is_small = tallies_by_product(len(table)) and len(terms) <= _PANEL
    return (_added_together if is_small else _added)(table, indices, terms)


def _added(table: Array, indices: Array, terms: Array) -> Array:
    if len(terms) <= _RUN:
        return table.at[indices].add(terms)

    def add(state: tuple[Array, Array], run: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        total, pending = state
        at, own = run
        pending = pending.at[at].add(own)
        after, lost = compensated(total[at], pending[at])
        return (total.at[at].set(after), pending.at[at].set(lost)), None

    start = varying_as((table, jnp.zeros_like(table)), (indices, terms))
    return jnp.add(*jax.lax.scan(add, start, (_in_runs(indices, _RUN), _in_runs(terms, _RUN)))[0])


_added_together = jax.custom_batching.custom_vmap(_added)
"""Shortcut: a batch of finite terms that share their indices is one product."""


@_added_together.def_vmap
def _(size: int, batched: Any, table: Array, indices: Array, terms: Array) -> tuple[Array, bool]:
    if [*batched] != [False, False, True]:
        return jax.vmap(_added, [0 if each else None for each in batched])(table, indices, terms), True
    return table[None] + dense.einsum("bn,nt->bt", terms, jax.nn.one_hot(indices, len(table), dtype=terms.dtype)), True


@add_by_index.defjvp
def _add_by_index_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return add_by_index(*primals), tangents[0].at[primals[1]].add(tangents[2])

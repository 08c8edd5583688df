"""Algebra on many small matrices held as (row, column, stack), one column at a time.

Each step is elementwise along the stack, so a CPU vectorises it, and a loop compiles in a time that does not depend on
the size of the matrices. These functions are not differentiated; `dense` gives them their derivatives.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.layout import TINY


def product(a: Array, b: Array) -> Array:
    def add(total: Array, k: Array) -> tuple[Array, None]:
        return total + _at(a, k, 1)[:, None] * _at(b, k)[None], None

    zeros = varying_as(jnp.zeros((len(a), *b.shape[1:]), jnp.result_type(a, b)), (a, b))
    return jax.lax.scan(add, zeros, jnp.arange(len(b), dtype=jnp.int32), unroll=len(b) <= TINY or min(4, len(b) // 2))[
        0
    ]


def _eliminated(
    rest: Array, solved: Callable[[Array, Array], Array], column: Callable[[Array, Array], Array], reverse: bool
) -> Array:
    """The rows ``solved(rest, j)``, each of which is taken out of `rest`, times ``column(row, j)``, before the next.

    A row is found a step ahead. XLA would otherwise fuse it into the update, which could then not work in place.
    """

    def step(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        rest, row = state
        rest = rest - column(row, j)[:, None] * row[None]
        return (rest, solved(rest, jnp.clip(j - 1 if reverse else j + 1, 0, last))), row

    last = len(rest) - 1
    first = solved(rest, jnp.int32(last if reverse else 0))
    steps = jnp.arange(len(rest), dtype=jnp.int32)
    return jax.lax.scan(step, (varying_as(rest, first), first), steps, reverse=reverse, unroll=len(rest) <= TINY)[1]


def cholesky(a: Array) -> Array:
    """The lower factors of symmetric matrices, with NaN from the column at which one breaks down."""

    def solved(rest: Array, j: Array) -> Array:
        row, kept = _at(rest, j), jnp.arange(len(a), dtype=j.dtype)[:, None] >= j
        return jnp.where(kept, row / jnp.sqrt(_at(row, j))[None], 0)

    return _eliminated(a, solved, lambda row, _: row, reverse=False).swapaxes(0, 1)


def solve(lower: Array, b: Array, transpose: bool) -> Array:
    """Solve ``lower @ x = b``, or ``lower.T @ x = b``."""

    def solved(rest: Array, j: Array) -> Array:
        return _at(rest, j) / _at(_at(lower, j), j)[None]

    return _eliminated(b, solved, lambda _, j: _at(lower, j, 0 if transpose else 1), reverse=transpose)


def unpacked(entries: Array, side: int) -> Array:
    """Matrices whose row i starts with i of the (1, entries, stack), in order. What follows in a row is arbitrary."""
    rows = jnp.arange(side, dtype=jnp.int32)
    starts = jax.lax.map(lambda i: jax.lax.dynamic_slice_in_dim(entries[0], i * (i - 1) // 2, side - 1), rows)
    return jnp.pad(starts, ((0, 0), (0, 1), (0, 0)))  # padding the entries would keep their draws from vectorising


def _at(array: Array, index: Array, axis: int = 0) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, axis, keepdims=False, allow_negative_indices=False)

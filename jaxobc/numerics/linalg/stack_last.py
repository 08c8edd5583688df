"""Algebra on many small matrices held as (row, column, stack), one column at a time.

Each step is elementwise along the stack, which suits any device, and a loop compiles in a time that does not depend on
the size of the matrices. These functions are not differentiated; `dense` gives them their derivatives.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.layout import TINY


def product(a: Array, b: Array) -> Array:
    def add(total: Array, k: Array) -> tuple[Array, None]:
        return total + _at(a, k, 1)[:, None] * _at(b, k)[None], None

    zeros = varying_as(jnp.zeros((len(a), *b.shape[1:]), jnp.result_type(a, b)), (a, b))
    terms = jnp.arange(len(b), dtype=jnp.int32)
    if len(b) <= TINY:
        return jax.lax.scan(add, zeros, terms, unroll=True)[0]
    # The terms that are left over from the loop would be added again in each kernel that reads the product.
    return materialize(jax.lax.scan(add, zeros, terms, unroll=min(4, len(b) // 2))[0])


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
        row = _at(rest, j)
        kept = jnp.arange(len(a), dtype=j.dtype)[:, None] >= j
        return jnp.where(kept, row / jnp.sqrt(_at(row, j))[None], 0)

    return _eliminated(a, solved, lambda row, _: row, reverse=False).swapaxes(0, 1)


def solve(lower: Array, b: Array, transpose: bool) -> Array:
    """Solve ``lower @ x = b``, or ``lower.T @ x = b``."""

    def solved(rest: Array, j: Array) -> Array:
        return _at(rest, j) / _at(_at(lower, j), j)[None]

    return _eliminated(b, solved, lambda _, j: _at(lower, j, 0 if transpose else 1), reverse=transpose)


def orthonormal_rows(wide: Array) -> Array:
    """Gram-Schmidt, twice over, since one pass loses orthogonality when the rows are nearly dependent."""

    def step(done: Array, i: Array) -> tuple[Array, None]:
        row = _at(wide, i)
        for _ in range(2):
            row = row - ((done * row[None]).sum(1, keepdims=True) * done).sum(0)
        length = (row * row).sum(0, keepdims=True)
        return jax.lax.dynamic_update_index_in_dim(done, row / jnp.sqrt(jnp.where(length > 0, length, 1)), i, 0), None

    return jax.lax.scan(step, varying_as(jnp.zeros_like(wide), wide), jnp.arange(len(wide), dtype=jnp.int32))[0]


def eigh(a: Array) -> Array:
    """Rising eigenvalues in a first row, over their vectors, by Jacobi's rotations in Brent and Luk's parallel order.

    Each step rotates rows i and i + half, and the same columns. The rows then move round as in a tournament.
    The values are NaN if the sweeps did not converge.
    """
    side = len(a)
    half = -(-len(a) // 2)
    rounding = abs(a).max((0, 1)) * (jnp.finfo(a.dtype).eps / 2)
    circle = np.r_[1:half, 2 * half - 1 : half - 1 : -1]
    order = np.arange(2 * half)
    order[circle] = np.roll(circle, 1)

    def rotate(rows: Array, cos: Array, sin: Array) -> Array:
        first, second = jnp.split(rows, 2)
        cos = cos[:, None]
        sin = sin[:, None]
        return jnp.concatenate([cos * first - sin * second, sin * first + cos * second])[order]

    def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        a, vectors = state
        i = np.arange(half)
        gap = (a[i + half, i + half] - a[i, i]) / 2
        off = a[i, i + half]
        skips = abs(off) <= rounding[None]  # within a repeated eigenvalue, noise would set large angles for ever
        tan = jnp.where(skips, 0, off / jnp.where(skips, 1, gap + jnp.copysign(jnp.hypot(gap, off), gap)))
        cos = jnp.where(skips, 1, jax.lax.rsqrt(1 + tan * tan))
        a = rotate(rotate(a, cos, cos * tan).swapaxes(0, 1), cos, cos * tan)
        return (a, rotate(vectors, cos, cos * tan)), None

    # An odd side gets a row of zeros, which is never rotated. After whole sweeps every row is back in its place.
    padded = jnp.pad(a / 2 + a.swapaxes(0, 1) / 2, ((0, side % 2), (0, side % 2), (0, 0)))
    start = (
        padded,
        varying_as(jnp.broadcast_to(jnp.eye(2 * half, side, dtype=a.dtype)[..., None], (2 * half, *a.shape[1:])), a),
    )
    sweeps = 1 if side <= 2 else 1 + side.bit_length() * a.dtype.itemsize // 2  # graded spectra are the slowest
    rotated, vectors = (each[:side] for each in jax.lax.scan(step, start, length=sweeps * (2 * half - 1))[0])
    # Rounded rotations stretch a vector, and its value by the square of that.
    lengths = (vectors * vectors).sum(1)
    rest = jnp.where(jnp.eye(side, dtype=bool)[..., None], 0, abs(rotated[:, :side])).max((0, 1))
    values = jnp.where((rest <= 1024 * rounding)[None], jnp.diagonal(rotated).T / lengths, np.nan)
    both = jnp.concatenate([values[None], (vectors * jax.lax.rsqrt(lengths)[:, None]).swapaxes(0, 1)])
    return jnp.take_along_axis(both, jnp.argsort(values, 0)[None], 1)


def side_around(count: int) -> int:
    """The side of a matrix with so many places below its diagonal."""
    return math.isqrt(2 * count) + 1


def unpacked(folded: Array) -> Array:
    """Matrices that hold the entries of these below their diagonals, row by row, and zeros elsewhere."""
    entries = jax.lax.collapse(folded, 0, 2)
    side = side_around(len(entries))
    rows = jnp.arange(side, dtype=jnp.int32)
    starts = jax.lax.map(lambda i: jax.lax.dynamic_slice_in_dim(entries, i * (i - 1) // 2, side - 1), rows)
    square = jnp.pad(starts, ((0, 0), (0, 1), (0, 0)))  # padding the entries would keep their draws from vectorising
    return jnp.where(jnp.tri(side, k=-1, dtype=bool)[..., None], square, 0)


def _at(array: Array, index: Array, axis: int = 0) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, axis, keepdims=False, allow_negative_indices=False)

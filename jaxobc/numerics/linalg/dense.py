"""Products and factorisations of stacked matrices, with their derivatives. `stacks` chooses how each one runs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.layout import FEW, Loops
from jaxobc.numerics.linalg import stack_last
from jaxobc.numerics.linalg.stacks import by_library, with_loops

# GPUs round the operands of a float32 product to 10 bits unless asked not to.
einsum = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)
_product = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def combined(function: Any, values: Array, axis: int) -> Array:
    """The reduction by a ufunc, which keeps its axis. A few entries go one by one: XLA does not fuse a reduction."""
    if not 0 < values.shape[axis] <= FEW:
        return function.reduce(values, axis, keepdims=True)
    return functools.reduce(function, (jax.lax.index_in_dim(values, i, axis) for i in range(values.shape[axis])))


def sum_leading(array: Array) -> Array:
    """The sum over the first axis, which stays."""
    return combined(jnp.add, array, 0)


def sum_last(array: Array) -> Array:
    """The sum over the last axis, which goes."""
    return combined(jnp.add, array, -1).squeeze(-1)


def _solution(lower: Array, b: Array, transpose: bool = False) -> Array:
    batch = jnp.broadcast_shapes(lower.shape[:-2], b.shape[:-2])
    operands = (jnp.broadcast_to(each, batch + each.shape[-2:]) for each in (lower, b))
    return jax.lax.linalg.triangular_solve(*operands, left_side=True, lower=True, transpose_a=transpose)


def _transposed_solution(lower: Array, b: Array) -> Array:
    return _solution(lower, b, transpose=True)


def _lower_inverse(lower: Array) -> Array:
    return _solution(lower, jnp.eye(lower.shape[-1], dtype=lower.dtype))


def _lower_factor(matrices: Array) -> Array:
    return jax.lax.linalg.cholesky(matrices, symmetrize_input=False)


def _gram_schmidt(wide: Array) -> Array:
    rows: list[Array] = []
    for row in jnp.unstack(wide, axis=-2):
        for done in rows * 2:  # one pass loses orthogonality when the rows are nearly dependent
            row = row - (row * done).sum(-1, keepdims=True) * done
        square = (row * row).sum(-1, keepdims=True)
        rows.append(row / jnp.sqrt(jnp.where(square > 0, square, 1)))
    return jnp.stack(rows, -2)


def _matrix_product(a: Array, b: Array) -> Array:
    """`_product` with a name, which `defined_as` needs."""
    return _product(a, b)


def _triangle(folded: Array, indices: Callable[..., Any] = np.indices) -> Array:
    """The matrices of `strictly_lower`. The unrolling pass needs NumPy's `indices`, and a kernel must have JAX's."""
    entries = jax.lax.collapse(folded, -2)
    count = entries.shape[-1]
    side = stack_last.side_around(count)
    row, column = indices((side, side))
    places = row * (row - 1) // 2 + column
    return jnp.tril(entries[..., places % count], -1)


def _invert(lower: Array) -> Array:
    return jnp.tril(jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(lower), dtype=lower.dtype), lower=True))


def _looped_inverse(lower: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(len(lower), dtype=lower.dtype)[..., None], lower.shape)
    return stack_last.solve(lower, identity, transpose=False)


def _solver(transpose: bool) -> Callable[[Array, Array], Array]:
    return with_loops(
        _transposed_solution if transpose else _solution,
        functools.partial(_times_inverse, transpose),
        functools.partial(stack_last.solve, transpose=transpose),
        solver=functools.partial(jax.scipy.linalg.solve_triangular, lower=True, trans=int(transpose)),
    )


def _times_inverse(transpose: bool, lower: Array, b: Array) -> Array:
    inverse = inverse_lower(lower)
    return _product(inverse.mT if transpose else inverse, b)


def _values_over_vectors(matrix: Array) -> Array:
    return jnp.vstack(jnp.linalg.eigh(matrix))


def _rows_by_qr(wide: Array) -> Array:
    q, r = jnp.linalg.qr(wide.T)
    return jnp.where(jnp.diagonal(r)[:, None] < 0, -q.T, q.T)


_matmul = with_loops(_matrix_product, _product, stack_last.product, on_accelerator=False)
_solvers = {transpose: _solver(transpose) for transpose in (False, True)}
_inverse = with_loops(_lower_inverse, by_library(_invert), _looped_inverse)
_general_inverse = by_library(jnp.linalg.inv)
_log_abs_det = by_library(lambda matrix: jnp.linalg.slogdet(matrix)[1])
_cholesky = with_loops(
    _lower_factor, by_library(functools.partial(jnp.linalg.cholesky, symmetrize_input=False)), stack_last.cholesky
)
_eigh = with_loops(None, by_library(_values_over_vectors, False), stack_last.eigh, on_cpu=Loops(side=6))
_unpack = with_loops(
    _triangle,
    functools.partial(_triangle, indices=jnp.indices),
    stack_last.unpacked,
    on_cpu=Loops(8, math.inf),
    on_accelerator=False,
)
_orthonormal = with_loops(
    _gram_schmidt,
    by_library(_rows_by_qr, False),
    stack_last.orthonormal_rows,
    on_cpu=Loops(side=0),
    side_of=lambda wide: wide.shape[-2],
)


@jax.custom_jvp
def matmul(a: Array, b: Array) -> Array:
    """The products of stacks of one rank."""
    return _matmul(a, b)


matmul.defjvps(lambda da, _, a, b: _product(da, b), lambda db, _, a, b: _product(a, db))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def solve_lower(transpose: bool, lower: Array, b: Array) -> Array:
    """Solve ``lower @ x = b``, or ``lower.mT @ x = b``, for stacks of one rank."""
    return _solvers[transpose](lower, b)


@solve_lower.defjvp
def _solve_lower_jvp(transpose: bool, primals: tuple[Array, Array], tangents: Any) -> tuple[Array, Array]:
    x = solve_lower(transpose, *primals)
    moved = jnp.tril(tangents[0])
    return x, _times_inverse(transpose, primals[0], tangents[1] - _product(moved.mT if transpose else moved, x))


@jax.custom_jvp
def inverse_lower(lower: Array) -> Array:
    """The inverses of lower triangular matrices."""
    return _inverse(lower)


@inverse_lower.defjvp
def _inverse_lower_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = inverse_lower(*primals)
    return inverse, -_product(_product(inverse, jnp.tril(*tangents)), inverse)


@jax.custom_jvp
def cholesky(matrices: Array) -> Array:
    """The lower factors of the matrices' symmetric parts, with NaN on the diagonal where one breaks down."""
    return _cholesky((matrices + matrices.mT) / 2)


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    lower = cholesky(*primals)
    inverse = inverse_lower(lower)
    change = _product(_product(inverse, (tangents[0] + tangents[0].mT) / 2), inverse.mT)
    return lower, _product(lower, (jnp.tril(change) + jnp.tril(change, -1)) / 2)


@jax.custom_jvp
def inverse(matrices: Array) -> Array:
    """The inverses of square matrices."""
    return _general_inverse(matrices)


@inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverted = inverse(*primals)
    return inverted, -_product(_product(inverted, *tangents), inverted)


@jax.custom_jvp
def log_abs_det(matrices: Array) -> Array:
    """log |det| of square matrices."""
    return _log_abs_det(matrices)


@log_abs_det.defjvp
def _log_abs_det_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log_abs_det(*primals), (inverse(*primals).mT * tangents[0]).sum((-2, -1))


def matmul_with_ones(array: Array) -> Array:
    """The sums along the last axis, which a CPU forms sooner this way."""
    return _product(array, jnp.ones(array.shape[-1], array.dtype))


def strictly_lower(noise: Array, side: int) -> Array:
    """Matrices that hold these draws below their diagonals, row by row, and zeros elsewhere. They are constants.

    XLA would fuse a gather with the draws, make each twice over, and not vectorise them.
    """
    *batch, count = noise.shape
    rows = side // 2
    folded = noise.reshape(*batch, rows, count // rows)  # short enough to unroll wherever the result is
    return _unpack(jax.lax.stop_gradient(folded))


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Rising eigenvalues and their vectors, as constants: their derivatives fail at repeated eigenvalues."""
    both = _eigh(jax.lax.stop_gradient(matrices))
    return both[..., 0, :], both[..., 1:, :]


def orthonormal_rows(matrices: Array) -> Array:
    """Gram-Schmidt on the rows of wide matrices, as constants. Rows past the rank come out arbitrary but finite."""
    return _orthonormal(jax.lax.stop_gradient(matrices))


def compose(left: Array, right: Array) -> Array:
    """The product of two square matrices, each given whole or as its diagonal."""
    if left.ndim == right.ndim:
        return left * right if left.ndim == 1 else matmul(left, right)
    return left[:, None] * right if left.ndim == 1 else left * right[None]


def act(matrix: Array, vector: Array) -> Array:
    """A square matrix, given whole or as its diagonal, times a vector."""
    if matrix.ndim == 1:
        return matrix * vector
    if len(vector) <= FEW:  # a batch of tiny products is a slow loop
        vector = materialize(vector)  # XLA would compute it again for each row
        return materialize(sum_leading(matrix.T * vector[:, None]))[0]
    return matmul(matrix, vector[:, None])[:, 0]

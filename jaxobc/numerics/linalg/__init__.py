"""Linear algebra on the last axes of arrays. Leading axes broadcast."""

import functools
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.compiler.layout import is_many_and_small
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.dense import cholesky as cholesky
from jaxobc.numerics.linalg.dense import inverse_lower as inverse_lower
from jaxobc.numerics.linalg.dense import orthonormal_rows as orthonormal_rows
from jaxobc.numerics.linalg.dense import strictly_lower as strictly_lower
from jaxobc.numerics.linalg.dense import sum_last as sum_last
from jaxobc.numerics.linalg.dense import sum_leading as sum_leading


def matmul(a: Array, b: Array) -> Array:
    return dense.matmul(*_of_one_rank(a, b))


def _of_one_rank(*arrays: Array) -> list[Array]:
    rank = max(array.ndim for array in arrays)
    dtype = jnp.result_type(*arrays)
    return [jnp.asarray(array, dtype)[(None,) * (rank - array.ndim)] for array in arrays]


def _on_vectors(function: Callable[..., Array], matrices: Array, vectors: Array) -> Array:
    """A dense function of matrices and columns. Vectors that share a matrix become its columns."""
    matrices, columns = _of_one_rank(matrices, vectors[..., None])
    if matrices.ndim > 2 and matrices.shape[-3] == 1:
        return function(matrices[..., 0, :, :], columns[..., 0].mT).mT
    return function(matrices, columns)[..., 0]


def matvec(a: Array, x: Array) -> Array:
    if a.ndim == 3 and x.ndim == 2 and is_many_and_small(max(len(a), len(x)), x.shape[-1]):
        return functools.reduce(operator.add, (a[:, :, j] * x[:, j, None] for j in range(x.shape[-1])))
    return _on_vectors(dense.matmul, a, x)


def outer(a: Array, b: Array) -> Array:
    return a[..., :, None] * b[..., None, :]


def sum_of(function: Callable[..., Array], *vectors: Array) -> Array:
    """The sums along the last axis of an elementwise function.

    Many short vectors are taken a coordinate at a time. Of whole ones, XLA would keep each step in memory.
    """
    shape = jnp.broadcast_shapes(*(each.shape for each in vectors))
    if len(shape) != 2 or not shape[1] or not is_many_and_small(*shape):
        return sum_last(function(*vectors))
    coordinates = (jnp.unstack(jnp.broadcast_to(each, shape), axis=1) for each in vectors)
    return functools.reduce(operator.add, map(function, *coordinates))


def square_norm(x: Array) -> Array:
    return sum_of(lambda each: each * each, x)


def diagonal(a: Array) -> Array:
    return jnp.diagonal(a, axis1=-2, axis2=-1)


def _offsets(a: Array) -> Array:
    """Row less column at each place of a's matrices."""
    index = jnp.arange(a.shape[-1])
    return (index[:, None] - index[None, :])[(None,) * (a.ndim - 2)]


def below_diagonal(a: Array) -> Array:
    return jnp.where(_offsets(a) > 0, a, 0.0)


def lower_triangle(a: Array) -> Array:
    return jnp.where(_offsets(a) >= 0, a, 0.0)


def diagonal_matrix(values: Array) -> Array:
    row = values[..., None, :]
    return jnp.where(_offsets(row) == 0, row, 0.0)


def identity(like: Array) -> Array:
    """The identity matrix, in the form of a stack of matrices and ready to broadcast against it."""
    return diagonal_matrix(jnp.ones((1,) * (like.ndim - 2) + like.shape[-1:], like.dtype))


def symmetrise(a: Array) -> Array:
    return (a + a.mT) / 2


def mirror_lower(a: Array) -> Array:
    """The symmetric matrix with the lower triangle of a."""
    return jnp.where(_offsets(a) >= 0, a, a.mT)


def pivot_tolerance(side: int, dtype: np.dtype) -> float:
    """The least share of a diagonal entry that is not rounding error."""
    return 8 * side**0.5 * float(jnp.finfo(dtype).eps)


def least_square(dtype: np.dtype) -> float:
    """The least sum of squares that terms lost to underflow have left intact."""
    return 1024 * float(jnp.finfo(dtype).tiny)


def is_definite(a: Array, lower: Array) -> Array:
    """Whether every Cholesky pivot stands clear of rounding error, relative to its own diagonal entry.

    Cholesky alone accepts an exactly singular matrix about half the time.
    """
    pivot = diagonal(lower)
    least = jnp.maximum(pivot_tolerance(a.shape[-1], lower.dtype) * diagonal(a), least_square(lower.dtype))
    return dense.combined(jnp.logical_and, pivot * pivot > least, -1).squeeze(-1)


def solve_lower(lower: Array, b: Array, *, transpose: bool = False) -> Array:
    """Solve ``lower @ x = b``, or ``lower.mT @ x = b``, for vectors b. Leading axes broadcast."""
    return _on_vectors(functools.partial(dense.solve_lower, transpose), lower, b)


def whitened(lower: Array, a: Array) -> Array:
    """``inverse(lower) @ a @ inverse(lower).mT`` for symmetric a."""
    rows = lower[..., None, :, :]
    return symmetrise(solve_lower(rows, solve_lower(rows, a).mT))


def congruent(b: Array, a: Array) -> Array:
    """``b @ a @ b.mT`` for symmetric a."""
    return symmetrise(matmul(matmul(b, a), b.mT))


def right_divide(b: Array, lower: Array) -> Array:
    """``b @ inverse(lower)`` for matrices b."""
    return solve_lower(lower[..., None, :, :], b, transpose=True)


def log_det_one_plus(a: Array) -> Array:
    """log det(I + a) for positive semidefinite a, accurate when a is tiny."""
    below = below_diagonal(cholesky(identity(a) + a))
    return jnp.log1p(diagonal(a) - square_norm(below)).sum(-1)


def _rough_root(rows: Array) -> Array:
    """The constant L of rows = L Q, where Q has orthonormal rows."""
    return lower_triangle(matmul(jax.lax.stop_gradient(rows), orthonormal_rows(rows).mT))


def _are_independent(rough: Array, length: int) -> Array:
    """Whether the rows with this L are independent beyond rounding. Its diagonal alone would miss some that are not."""
    inverse = inverse_lower(rough / jnp.sqrt(square_norm(rough))[..., None])
    return (abs(inverse) * pivot_tolerance(length, rough.dtype) < 1).all((-2, -1))


def has_independent_rows(a: Array) -> Array:
    """Whether a wide matrix has full rank beyond rounding, whatever the units of its rows and columns."""
    for axis in (-1, -2):
        largest = abs(jax.lax.stop_gradient(a)).max(axis, keepdims=True)
        a = a / jnp.where(largest > 0, largest, 1)
    return _are_independent(_rough_root(a), a.shape[-1])


def root_of_rows(rows: Array) -> Array:
    """The Cholesky factor of ``rows @ rows.mT``, for wide matrices; NaN if the rows are dependent up to rounding.

    That product would square their condition number, so they are first whitened by a rough factor. Any constant one
    gives the same function of the rows, so derivatives of every order are right.
    """
    rough = _rough_root(rows)
    white = dense.solve_lower(False, rough, rows)
    lower = matmul(rough, cholesky(matmul(white, white.mT)))
    return poison(lower, _are_independent(rough, rows.shape[-1])[..., None, None])

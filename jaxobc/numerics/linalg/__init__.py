"""Linear algebra on the last axes of tensors: scalar recurrences when unrolled, `dense` otherwise."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.base.types import Tensor
from jaxobc.compiler.fusion import sum_last
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.linalg import dense


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if tx.is_unrolled(a) or tx.is_unrolled(b):
        return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)
    return dense.matmul(*_of_one_rank(a, b))


def _of_one_rank(*arrays: jax.Array) -> list[jax.Array]:
    rank, dtype = max(array.ndim for array in arrays), jnp.result_type(*arrays)
    return [jnp.asarray(array, dtype)[(None,) * (rank - array.ndim)] for array in arrays]


def _on_vectors(function: Callable[..., jax.Array], matrices: jax.Array, vectors: jax.Array) -> jax.Array:
    """A dense function of matrices and columns. Vectors that share a matrix become its columns."""
    matrices, columns = _of_one_rank(matrices, vectors[..., None])
    if matrices.ndim > 2 and matrices.shape[-3] == 1:
        return function(matrices[..., 0, :, :], columns[..., 0].mT).mT
    return function(matrices, columns)[..., 0]


def matvec(a: Tensor, x: Tensor) -> Tensor:
    if tx.is_unrolled(a) or tx.is_unrolled(x):
        return matmul(a, x[..., None])[..., 0]
    return _on_vectors(dense.matmul, a, x)


def outer(a: Tensor, b: Tensor) -> Tensor:
    return a[..., :, None] * b[..., None, :]


def square_norm(x: Tensor) -> Tensor:
    return sum_last(x * x)


def diagonal(a: Tensor) -> Tensor:
    if tx.is_unrolled(a):
        return tx.Unrolled(np.diagonal(a.entries, axis1=-2, axis2=-1))
    return jnp.diagonal(a, axis1=-2, axis2=-1)


def _offsets(a: Tensor) -> Tensor:
    """Row less column at each place of a's matrices: constants if a is unrolled."""
    index = (np if tx.is_unrolled(a) else jnp).arange(a.shape[-1])
    return (index[:, None] - index[None, :])[(None,) * (a.ndim - 2)]


def below_diagonal(a: Tensor) -> Tensor:
    return tx.where(_offsets(a) > 0, a, 0.0)


def strictly_lower(entries: Tensor, side: int) -> Tensor:
    """Matrices that hold these entries below their diagonals, row by row, and zeros elsewhere."""
    return below_diagonal(
        entries[..., dense.places_below(side)] if tx.is_unrolled(entries) else dense.unpacked(entries, side)
    )


def lower_triangle(a: Tensor) -> Tensor:
    return tx.where(_offsets(a) >= 0, a, 0.0)


def diagonal_matrix(values: Tensor) -> Tensor:
    row = values[..., None, :]
    return tx.where(_offsets(row) == 0, row, 0.0)


def identity(like: Tensor) -> Tensor:
    """The identity matrix, in the form of a stack of matrices and ready to broadcast against it."""
    return diagonal_matrix(tx.constant(np.ones((1,) * (like.ndim - 2) + like.shape[-1:]), like))


def symmetrise(a: Tensor) -> Tensor:
    return tx.apply(lambda x, y: x if x is y else (x + y) / 2, a, a.mT)


def mirror_lower(a: Tensor) -> Tensor:
    """The symmetric matrix with the lower triangle of a."""
    return tx.where(_offsets(a) >= 0, a, a.mT)


def cholesky(a: Tensor) -> Tensor:
    """The lower factor of symmetric matrices, with NaN on its diagonal where it breaks down."""
    if not tx.is_unrolled(a):
        return dense.cholesky(a)
    lower = tx.Unrolled(np.full(a.shape, 0.0, object))
    for i, j in zip(*np.tril_indices(a.shape[-1]), strict=True):
        rest = a[..., i, j] - (lower[..., i, :] * lower[..., j, :]).sum(-1)
        _set(lower, (..., i, j), tx.sqrt(rest) if i == j else rest / lower[..., j, j])
    return lower


def _set(tensor: tx.Unrolled, index: tuple[object, ...], value: Tensor) -> None:
    tensor.entries[index] = tx.entries_of(value)  # type: ignore[index]


def pivot_tolerance(side: int, dtype: np.dtype) -> float:
    """The least share of a diagonal entry that is not rounding error."""
    return 8 * side**0.5 * float(jnp.finfo(dtype).eps)


def least_square(dtype: np.dtype) -> float:
    """The least sum of squares that terms lost to underflow have left intact."""
    return 1024 * float(jnp.finfo(dtype).tiny)


def is_definite(a: Tensor, lower: Tensor) -> Tensor:
    """Whether every Cholesky pivot stands clear of rounding error, relative to its own diagonal entry.

    Cholesky alone accepts an exactly singular matrix about half the time.
    """
    pivot = diagonal(lower)
    least = tx.maximum(pivot_tolerance(a.shape[-1], lower.dtype) * diagonal(a), least_square(lower.dtype))
    return (pivot * pivot > least).all(-1)


def solve_lower(lower: Tensor, b: Tensor, *, transpose: bool = False) -> Tensor:
    """Solve ``lower @ x = b``, or ``lower.mT @ x = b``, for vectors b. Leading axes broadcast."""
    if not (tx.is_unrolled(lower) or tx.is_unrolled(b)):
        return _on_vectors(functools.partial(dense.solve_lower, transpose), lower, b)
    side, batch = b.shape[-1], np.broadcast_shapes(lower.shape[:-2], b.shape[:-1])
    matrix, b = tx.unroll((lower.mT if transpose else lower, b))
    x = tx.Unrolled(np.full((*batch, side), 0.0, object))
    for i in reversed(range(side)) if transpose else range(side):
        _set(x, (..., i), (b[..., i] - (matrix[..., i, :] * x).sum(-1)) / matrix[..., i, i])
    return x


def inverse_lower(lower: Tensor) -> Tensor:
    return right_divide(identity(lower), lower) if tx.is_unrolled(lower) else dense.inverse_lower(lower)


def whitened(lower: Tensor, a: Tensor) -> Tensor:
    """``inverse(lower) @ a @ inverse(lower).mT`` for symmetric a."""
    rows = lower[..., None, :, :]
    return symmetrise(solve_lower(rows, solve_lower(rows, a).mT))


def right_divide(b: Tensor, lower: Tensor) -> Tensor:
    """``b @ inverse(lower)`` for matrices b."""
    return solve_lower(lower[..., None, :, :], b, transpose=True)


def log_det_one_plus(a: Tensor) -> Tensor:
    """log det(I + a) for positive semidefinite a, accurate when a is tiny."""
    below = below_diagonal(cholesky(identity(a) + a))
    return tx.log1p(diagonal(a) - square_norm(below)).sum(-1)


def orthonormal_rows(a: Tensor) -> Tensor:
    """Gram-Schmidt on the rows of one wide matrix of noise, which is not differentiated.

    Rows past its rank come out arbitrary but finite."""
    if not tx.is_unrolled(a):
        return dense.orthonormal_rows(a)
    rows: list[Tensor] = []
    for row in a:
        for done in rows * 2:  # one pass loses orthogonality when the rows are nearly dependent
            row = row - (row * done).sum() * done
        length = square_norm(row)
        rows.append(row / tx.sqrt(tx.where(length > 0, length, 1.0)))
    return tx.stack(rows, a)

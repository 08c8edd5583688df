"""Linear algebra on the last axes of tensors: scalar recurrences when unrolled, LAPACK or cuSOLVER when dense."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.base.types import Tensor
from jaxobc.numerics import dense
from jaxobc.numerics import tensors as tx


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if tx.is_unrolled(a) or tx.is_unrolled(b):
        return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)
    rank = max(a.ndim, b.ndim)
    return dense.einsum("...ij,...jk->...ik", _with_rank(a, rank), _with_rank(b, rank))


def _with_rank(array: jax.Array, rank: int) -> jax.Array:
    return array[(None,) * (rank - array.ndim)]


def matvec(a: Tensor, x: Tensor) -> Tensor:
    return matmul(a, x[..., None])[..., 0]


def outer(a: Tensor, b: Tensor) -> Tensor:
    return a[..., :, None] * b[..., None, :]


def square_norm(x: Tensor) -> Tensor:
    return (x * x).sum(-1)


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


def is_definite(a: Tensor, lower: Tensor) -> Tensor:
    """Whether every Cholesky pivot stands clear of rounding error, relative to its own diagonal entry.

    Cholesky alone accepts an exactly singular matrix about half the time.
    """
    pivot = diagonal(lower)
    return (pivot * pivot > pivot_tolerance(a.shape[-1], lower.dtype) * diagonal(a)).all(-1)


def solve_lower(lower: Tensor, b: Tensor, *, transpose: bool = False) -> Tensor:
    """Solve ``lower @ x = b``, or ``lower.mT @ x = b``, for vectors b. Leading axes broadcast."""
    if not (tx.is_unrolled(lower) or tx.is_unrolled(b)):
        inverse = dense.inverse_lower(lower)
        return matvec(inverse.mT if transpose else inverse, b)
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
        q, r = dense.qr(a.mT)
        return jnp.where(diagonal(r)[:, None] < 0, -q.mT, q.mT)
    rows: list[Tensor] = []
    for row in a:
        for done in rows * 2:  # one pass loses orthogonality when the rows are nearly dependent
            row = row - (row * done).sum() * done
        length = square_norm(row)
        rows.append(row / tx.sqrt(tx.where(length > 0, length, 1.0)))
    return tx.stack(rows, a)

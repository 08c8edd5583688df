"""log det(I + G) for a sum G of outer products, where G is large in some directions and nearly singular in others.

Rounding G then hides the 1 in its least eigenvalues. So the vectors are whitened by a rough factor of I + G, and
multiplied out again (shifted CholeskyQR2; Fukaya and others, 2020).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.branching import anywhere
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.sums import sum_over_rows

_LEAST_PIVOT = 1 / 32  # of its diagonal entry, for one pass to be enough


def log_pivots(gram: Array, gram_after: Callable[[Array], Array]) -> Array:
    """What each row and column adds to log det(I + G), for a stack of G.

    ``gram_after(T)`` is T G T^T, formed from T times each of the vectors.
    """
    identity = linalg.identity(gram)
    fixed = jax.lax.stop_gradient(gram)
    shift = linalg.pivot_tolerance(gram.shape[-1], gram.dtype) * linalg.diagonal(fixed)
    rough = linalg.cholesky(identity + fixed + linalg.diagonal_matrix(shift))
    is_sound = (linalg.diagonal(rough) ** 2 > _LEAST_PIVOT * (1 + linalg.diagonal(fixed))).all(-1, keepdims=True)

    def whitened() -> tuple[Array, Array]:
        inverse = dense.inverse_lower(rough)
        matrix = linalg.matmul(inverse, inverse.mT) + gram_after(inverse)
        return jnp.where(is_sound[..., None], identity + gram, matrix), linalg.diagonal(inverse)

    def as_it_is() -> tuple[Array, Array]:
        return identity + gram, varying_as(jnp.ones_like(shift), shift)

    matrix, scales = jax.lax.cond(anywhere(~is_sound), whitened, as_it_is)
    lower = linalg.cholesky(matrix)
    excess = linalg.diagonal(gram) - linalg.square_norm(linalg.below_diagonal(lower))  # keeps the digits of a tiny G
    one_pass = jnp.log1p(jnp.where(is_sound, excess, 0))
    return jnp.where(is_sound, one_pass, 2 * jnp.log(linalg.diagonal(lower) / scales))


def gram_of(columns: Array) -> Array:
    """W^T W for a stack of tall matrices W."""
    return sum_over_rows(lambda rows: dense.einsum("dgi,dgj->gij", rows, rows), columns.swapaxes(0, 1))


def log_pivots_of_columns(columns: Array) -> Array:
    """What each column adds to log det(I + W^T W), for a stack of tall matrices W."""
    return log_pivots(gram_of(columns), lambda inverse: gram_of(linalg.matmul(columns, inverse.mT)))

"""Factorisations of stacked matrices by LAPACK or cuSOLVER.

On a CPU, jaxlib spreads a batched LAPACK call over its thread pool and blocks a pool thread while it waits. As many
concurrent calls as there are cores therefore deadlock, as a sweep with one device a core soon does. So on a CPU
these functions take one matrix at a time, under ``vmap`` too, and triangular systems are solved by multiplying
with an inverse.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# GPUs round the operands of a float32 product to 10 bits unless asked not to.
einsum = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)
_product = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def _never_batched_on_cpu(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """Extend a function of one matrix to stacks. The result must not be differentiated."""

    @jax.custom_batching.custom_vmap
    def stacked(matrices: Array) -> Any:
        batch, flat = matrices.shape[:-2], matrices.reshape(-1, *matrices.shape[-2:])
        if len(flat) == 1:
            results = jax.vmap(function)(flat)
        else:
            results = jax.lax.platform_dependent(
                flat, cpu=functools.partial(jax.lax.map, function), default=jax.vmap(function)
            )
        return jax.tree.map(lambda result: result.reshape(batch + result.shape[1:]), results)

    @stacked.def_vmap
    def _(size: int, batched: Any, matrices: Array) -> tuple[Any, Any]:
        results = stacked(matrices)
        return results, jax.tree.map(lambda _: True, results)

    return jax.jit(stacked)


def _invert(lower: Array) -> Array:
    return jnp.tril(jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(lower), dtype=lower.dtype), lower=True))


_inverse = _never_batched_on_cpu(_invert)
_general_inverse = _never_batched_on_cpu(jnp.linalg.inv)
_log_abs_det = _never_batched_on_cpu(lambda matrix: jnp.linalg.slogdet(matrix)[1])
_cholesky = _never_batched_on_cpu(jnp.linalg.cholesky)
_eigh = _never_batched_on_cpu(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
_qr = _never_batched_on_cpu(lambda matrix: tuple(jnp.linalg.qr(matrix)))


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
    """The lower factors of the matrices' symmetric parts; NaN where that is not positive definite."""
    return _cholesky(matrices)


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


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Rising eigenvalues and their vectors, as constants: their derivatives fail at repeated eigenvalues."""
    return _eigh(jax.lax.stop_gradient(matrices))


def qr(matrices: Array) -> tuple[Array, Array]:
    """Thin QR factors, as constants."""
    return _qr(jax.lax.stop_gradient(matrices))


def compose(left: Array, right: Array) -> Array:
    """The product of two square matrices, each given whole or as its diagonal."""
    if left.ndim == right.ndim:
        return left * right if left.ndim == 1 else _product(left, right)
    return left[:, None] * right if left.ndim == 1 else left * right[None]


def act(matrix: Array, vector: Array) -> Array:
    """A square matrix, given whole or as its diagonal, times a vector."""
    return matrix * vector if matrix.ndim == 1 else _product(matrix, vector)

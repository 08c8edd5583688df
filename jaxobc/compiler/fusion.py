"""Control over what XLA fuses into one kernel."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.types import T
from jaxobc.compiler.branching import anywhere
from jaxobc.compiler.definitions import defined_as
from jaxobc.compiler.target import is_cpu


def _identity(value: Array) -> Array:
    return value


def _late_one(like: Array) -> Array:
    """1, in a form that XLA cannot fold but LLVM can."""
    bits = jax.lax.bitcast_convert_type(like, np.dtype(f"u{like.dtype.itemsize}"))
    return ((bits | 1) & 1).astype(like.dtype)


@jax.jit
def _over_one(value: Array, like: Array) -> Array:
    """The signs hide the division from XLA's algebra, which would merge it with another before or after it."""
    return -jax.lax.div(-value, _late_one(like))


@jax.custom_jvp
@defined_as(_identity)
def _divided(value: Array) -> Array:
    return _over_one(value, value)


@_divided.defjvp
def _divided_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _divided(*primals), _over_one(tangents[0], jax.lax.stop_gradient(primals[0]))


def materialize(value: Array) -> Array:
    """The identity, as a division that is never run, for a costly value with several uses.

    XLA's CPU backend copies a chain of cheap operations into every consumer, however long the chain and
    whatever ``optimization_barrier`` says, but it keeps the result of a division in memory. An accelerator weighs
    such copies by itself, and its division is not exact.
    """
    return _divided(value) if is_cpu() else value


def stored(value: Array) -> Array:
    """The same array, which a CPU keeps whole and in its own order, since it passes through a branch.

    XLA may give what is only materialized another order, or compute it within a kernel that reads several slices of it.
    """
    if not (is_cpu() and value.size):
        return value
    is_one = _late_one(jax.lax.stop_gradient(value[(0,) * value.ndim])) == 1
    return jax.lax.cond(anywhere(is_one), _identity, _divided, value)


def stored_transposed(matrix: Array) -> Array:
    """The same matrix, read from a copy that keeps each column together."""
    return stored(stored(matrix).T).T


@jax.custom_jvp
@defined_as(_identity)
def _over_unknown_one(value: Array) -> Array:
    return value / jnp.where(jnp.isnan(value), np.nan, jnp.ones((), value.dtype))


_over_unknown_one.defjvps(lambda step, *_: step)


@jax.custom_jvp
@defined_as(_identity)
def _barred(value: Array) -> Array:
    return jax.lax.optimization_barrier(value)


_barred.defjvps(lambda step, *_: step)


def rounded(value: Array) -> Array:
    """A value that is rounded before its use. A fused multiply-add would leave a difference between equal products."""
    return _over_unknown_one(value) if is_cpu() else _barred(value)


def fenced(tree: T) -> T:
    """Values that an accelerator may not fuse into their uses. For random draws, XLA takes minutes to weigh that."""
    return tree if is_cpu() else jax.lax.optimization_barrier(tree)

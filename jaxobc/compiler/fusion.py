"""Control over what XLA fuses into one kernel."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.types import T
from jaxobc.compiler.definitions import defined_as
from jaxobc.compiler.target import is_cpu


def _identity(value: Array) -> Array:
    return value


def opaque_one(like: Array) -> Array:
    """1, in a form that XLA cannot fold."""
    return jnp.where(jnp.isnan(like), np.nan, jnp.ones((), like.dtype))


@jax.custom_jvp
@defined_as(_identity)
def _divided(value: Array) -> Array:
    return value / opaque_one(value)


@_divided.defjvp
def _divided_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _divided(*primals), tangents[0] / opaque_one(jax.lax.stop_gradient(primals[0]))


def materialize(value: Array) -> Array:
    """The identity, as a division, for a costly value with several uses.

    XLA's CPU backend copies a chain of cheap operations into every consumer, however long the chain and
    whatever ``optimization_barrier`` says, but it keeps the result of a division in memory. An accelerator weighs
    such copies by itself, and its division is not exact.
    """
    return _divided(value) if is_cpu() else value


@jax.custom_jvp
@defined_as(_identity)
def _barred(value: Array) -> Array:
    return jax.lax.optimization_barrier(value)


_barred.defjvps(lambda step, *_: step)


def rounded(value: Array) -> Array:
    """A value that is rounded before it is used. A fused multiply-add would leave a difference between equal products."""
    return _divided(value) if is_cpu() else _barred(value)


def fenced(tree: T) -> T:
    """Values that an accelerator may not fuse into their uses. For random draws, XLA takes minutes to weigh that."""
    return tree if is_cpu() else jax.lax.optimization_barrier(tree)

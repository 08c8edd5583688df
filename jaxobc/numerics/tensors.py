"""Array notation for tensors that are either one JAX array or unrolled, so that a formula is written once for both."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.base.types import Tensor
from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.layout import FEW, is_chained
from jaxobc.compiler.unrolled import Unrolled as Unrolled
from jaxobc.compiler.unrolled import apply as apply
from jaxobc.compiler.unrolled import elementwise
from jaxobc.compiler.unrolled import entries_of as entries_of
from jaxobc.compiler.unrolled import is_unrolled as is_unrolled
from jaxobc.compiler.unrolled import unroll as unroll
from jaxobc.compiler.unrolled import where as where

sqrt, exp, log, log1p = map(elementwise, (jnp.sqrt, jnp.exp, jnp.log, jnp.log1p))
maximum, minimum, isfinite, isnan = (elementwise(f) for f in (jnp.maximum, jnp.minimum, jnp.isfinite, jnp.isnan))


def stack(tensors: Sequence[Tensor], like: Tensor) -> Tensor:
    """Join tensors along a new first axis, in the form of `like`."""
    if is_unrolled(like):
        return Unrolled(np.stack([entries_of(tensor) for tensor in tensors]))
    return jnp.stack([jnp.asarray(tensor) for tensor in tensors])


def constant(values: np.ndarray, like: Tensor) -> Tensor:
    """A NumPy constant in the form and, unless it is a mask, the dtype of `like`."""
    if is_unrolled(like):
        return Unrolled(entries_of(values if values.dtype == bool else values.astype(float)))
    return jnp.asarray(values, bool if values.dtype == bool else like.dtype)


def broadcast_to(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if is_unrolled(tensor):
        return Unrolled(np.broadcast_to(tensor.entries, shape))
    return jnp.broadcast_to(tensor, shape)


def abreast(tensor: jax.Array) -> Tensor:
    """An array unrolled in all axes but the first. That gets length 1, and each entry is a vector along it."""
    return unroll(tensor) if len(tensor) == 1 else jax.vmap(lambda row: unroll(row[None]))(tensor)


def is_abreast(tensor: Tensor) -> bool:
    return is_unrolled(tensor) and any(map(np.ndim, tensor.entries.flat))


def in_line(vector: Tensor) -> Tensor:
    """A vector that may be `abreast`, with its entries along its axis again."""
    return vector[0] if is_abreast(vector) else vector


def total(vector: Tensor) -> jax.Array:
    """The sum of a vector that may be `abreast`."""
    if not is_abreast(vector):
        return vector.sum()
    return materialize((unroll(vector[0]) if is_chained(len(vector[0])) else vector[0]).sum())


def take(tensor: Tensor, index: Any) -> Tensor:
    """``tensor[index]`` for a traced index in range. A first axis of length one stands for every index."""
    if is_abreast(tensor):
        return apply(lambda entry: entry[index] if np.ndim(entry) else entry, tensor[0])
    if len(tensor) == 1:
        return tensor[0]
    if not is_unrolled(tensor) or isinstance(index, int):
        return tensor[index]
    return functools.reduce(lambda kept, i: where(index == i, tensor[i], kept), range(1, len(tensor)), tensor[0])


def least(values: Tensor) -> tuple[jax.Array, jax.Array]:
    """The first index of the least entry of a vector, and that entry. Any NaN gives -1 and NaN."""
    if is_unrolled(values) or is_chained(len(values)):
        low, *others = values if is_unrolled(values) else unroll(materialize(values))
        index = jnp.int32(0)
        for place, value in enumerate(others, 1):
            index, low = jax.lax.select(value < low, np.int32(place), index), jnp.minimum(low, value)
    else:
        index, low = jnp.argmin(values).astype(jnp.int32), values.min()
    return jnp.where(jnp.isnan(low), -1, index), low


@jax.custom_jvp
def _lesser(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.minimum(a, b)


@_lesser.defjvp
def _lesser_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    share = (1 + jnp.sign(jax.lax.stop_gradient(primals[1] - primals[0]))) / 2
    return _lesser(*primals), share * tangents[0] + (1 - share) * tangents[1]


def lowest(values: Tensor) -> jax.Array:
    """The least of some finite values. JAX's derivative finds it by ==, which fails where XLA computes it twice."""
    if is_unrolled(values) or len(values) <= FEW:
        return functools.reduce(_lesser, (jnp.asarray(each, values.dtype) for each in unroll(values)))
    return _lowest_of_many(values)


@jax.custom_jvp
def _lowest_of_many(values: jax.Array) -> jax.Array:
    return values.min()


_lowest_of_many.defjvps(
    lambda change, _, values: jnp.where(jnp.arange(len(values)) == jnp.argmin(values), change, 0).sum()
)


def argmin(values: Tensor) -> jax.Array:
    return least(values)[0]


def both_sides(tail: Tensor, is_first: Tensor) -> Tensor:
    """Two probabilities along a new first axis, from the one that may be small and whether that is the first."""
    return stack([where(is_first, tail, 1 - tail), where(is_first, 1 - tail, tail)], tail)

"""Control over what XLA fuses into one kernel."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.base.types import T, Tensor
from jaxobc.compiler.layout import FEW, pack
from jaxobc.compiler.target import is_cpu
from jaxobc.compiler.unrolled import elementwise, is_unrolled, unroll


@elementwise
def materialize(value: Any) -> Any:
    """The identity, as a division, for a costly value with several uses.

    XLA's CPU backend copies a chain of cheap operations into every consumer, however long the chain and
    whatever ``optimization_barrier`` says, but it keeps the result of a division in memory. An accelerator weighs
    such copies by itself, and its division is not exact.
    """
    return value if type(value) is float or not is_cpu() else value / jnp.where(jnp.isnan(value), np.nan, 1.0)


def fenced(tree: T) -> T:
    """Values that an accelerator may not fuse into their uses. For random draws, XLA takes minutes to weigh that."""
    return tree if is_cpu() else jax.lax.optimization_barrier(tree)


def apply_packed(function: Callable[..., Any], *operands: Tensor) -> Tensor:
    """Apply a function to stacked operands: one kernel to compile, for values that seldom vary over a batch."""
    result = function(*pack(operands))
    return unroll(result) if any(map(is_unrolled, operands)) else result


def sum_leading(tensor: Tensor) -> Tensor:
    """The sum over the first axis, which stays. A few terms are added one by one: XLA's reductions do not fuse."""
    if is_unrolled(tensor) or not 0 < len(tensor) <= FEW:
        return tensor.sum(0, keepdims=True)
    return functools.reduce(operator.add, (tensor[i : i + 1] for i in range(len(tensor))))


def sum_last(tensor: Tensor) -> Tensor:
    """The sum over the last axis, which goes, as in `sum_leading`."""
    if is_unrolled(tensor) or not 0 < tensor.shape[-1] <= FEW:
        return tensor.sum(-1)
    return functools.reduce(operator.add, (tensor[..., i] for i in range(tensor.shape[-1])))

"""Users' functions with the traced values that they close over made into leaves, where a derivative rule sees them."""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.checks import is_traced
from jaxobc.base.types import T
from jaxobc.numerics.batching import varying_as


class Opaque(abc.ABC):
    """A pytree node that holds a user's function of one point."""

    @abc.abstractmethod
    def explicit(self, point: Array) -> Self:
        """The same node, with everything traced among its leaves."""


def hoisted(function: Callable[[Array], Array], point: Array) -> Callable[[Array], Array]:
    """A function of one point as a pytree, whose leaves are the traced values that it uses."""
    if not (used := [value for value in jax.make_jaxpr(function)(point).consts if is_traced(value)]):
        return jax.tree_util.Partial(function)
    point = varying_as(point, used)  # under shard_map a jaxpr takes only points that vary as its example did
    traced = jax.make_jaxpr(function)(point)
    jaxpr, fixed = traced.jaxpr, [None if is_traced(value) else value for value in traced.consts]

    def evaluate(moving: list[Any], example: Array, x: Array) -> Array:
        values = [value if constant is None else constant for value, constant in zip(moving, fixed, strict=True)]
        return jax.core.eval_jaxpr(jaxpr, values, varying_as(x, example))[0]

    return jax.tree_util.Partial(evaluate, [value if is_traced(value) else None for value in traced.consts], point)


def explicit(tree: T, point: jax.ShapeDtypeStruct) -> T:
    """A pytree with every `Opaque` node made explicit, for points that depend on nothing outside it."""

    def is_opaque(node: Any) -> bool:
        return isinstance(node, Opaque)

    def made(node: Any) -> Any:
        return node.explicit(varying_as(jnp.zeros(point.shape, point.dtype), tree)) if is_opaque(node) else node

    return jax.tree.map(made, tree, is_leaf=is_opaque)

"""Users' functions inside pytrees: finding them, and fixing what they read before a derivative rule needs them."""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.functions import is_library_type
from jaxobc.base.spaces import Space
from jaxobc.base.things import Thing
from jaxobc.base.types import T
from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.programs import Program, traced_afresh


class PointFunctions(abc.ABC):
    """A pytree node that holds a user's functions of one point."""

    holds_users_code = True

    @property
    @abc.abstractmethod
    def domain(self) -> Space | None:
        """Where the points live, if that is known."""

    @abc.abstractmethod
    def outputs(self, point: Array) -> Any:
        """What each of its functions gives at a point."""

    @abc.abstractmethod
    def explicit(self, point: Array) -> Self:
        """The same node with its functions `hoisted`."""


def _is_users_code(node: Any) -> bool:
    if is_library_type(type(node)):
        return getattr(node, "holds_users_code", False)
    return callable(node) or isinstance(node, Thing)


def users_code(tree: Any) -> list[Any]:
    """Users' functions and things in a pytree, and the library's nodes that say `holds_users_code`."""
    return [*filter(_is_users_code, jax.tree.leaves(tree, is_leaf=_is_users_code))]


def _evaluate(program: Program, example: Array, x: Array) -> Array:
    return program(varying_as(x, example))[0]


def hoisted(function: Callable[[Array], Array], point: Array) -> Callable[[Array], Array]:
    """A function of one point as the program that it is now, with the traced values that it uses as leaves."""
    program, _ = traced_afresh(function, point)
    if program.free:  # under shard_map a jaxpr takes only points that vary as its example did
        program, _ = traced_afresh(function, point := varying_as(point, program.free))
    return jax.tree_util.Partial(_evaluate, program, point)


def explicit(tree: T, space: Space, dtype: np.dtype) -> T:
    """A pytree with all its `PointFunctions` made explicit, for points that depend on nothing outside it."""

    def is_opaque(node: Any) -> bool:
        return isinstance(node, PointFunctions)

    def made(node: Any) -> Any:
        if not is_opaque(node):
            return node
        point = (node.domain or space).point(dtype)
        return node.explicit(varying_as(jnp.zeros(point.shape, point.dtype), tree))

    return jax.tree.map(made, tree, is_leaf=is_opaque)

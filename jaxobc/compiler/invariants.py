"""Taking out of a loop what its steps have in common, which XLA leaves in on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxobc.base.types import T
from jaxobc.compiler.jaxprs import bound, interpreted


def without_invariants(function: Callable[[Array], T], example: jax.ShapeDtypeStruct) -> Callable[[Array], T]:
    """The same function of one array, with all that does not depend on that array computed now."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(example)
    invariants: dict[int, list[Any]] = {}  # the results of some equations, by their ids

    def step(equation: Any, operands: list[Any]) -> list[Any]:
        return invariants[id(equation)] if id(equation) in invariants else bound(equation, *operands)

    def hoist(equation: Any, operands: list[Any]) -> list[Any]:
        """None stands for a value that depends on the argument."""
        if any(each is None for each in operands):
            return [None] * len(equation.outvars)
        invariants[id(equation)] = bound(equation, *operands)
        return invariants[id(equation)]

    def remainder(argument: Array) -> T:
        results = interpreted(jaxpr, [argument], lambda _, array: array, step)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    interpreted(jaxpr, [None], lambda _, array: array, hoist)
    return remainder

"""Taking out of a loop what its steps have in common, which XLA leaves in on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend.core import Literal

from jaxobc.base.types import T
from jaxobc.compiler.jaxprs import bound


def _read(known: dict[Any, Any], variable: Any) -> Any:
    return variable.val if isinstance(variable, Literal) else known[variable]


def _advance(known: dict[Any, Any], equations: list[Any]) -> list[Any]:
    """Evaluate the equations whose operands are known, and return the others."""
    left = []
    for equation in equations:
        if not all(isinstance(each, Literal) or each in known for each in equation.invars):
            left.append(equation)
            continue
        results = bound(equation, *(_read(known, each) for each in equation.invars))
        known.update(zip(equation.outvars, results, strict=True))
    return left


def without_invariants(function: Callable[[Array], T], example: jax.ShapeDtypeStruct) -> Callable[[Array], T]:
    """The same function of one array, with all that does not depend on that array computed now."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(example)
    jaxpr = closed.jaxpr
    invariants = dict(zip(jaxpr.constvars, closed.consts, strict=True))
    rest = _advance(invariants, jaxpr.eqns)

    def remainder(argument: Array) -> T:
        known = invariants | {jaxpr.invars[0]: argument}
        _advance(known, rest)
        return jax.tree.unflatten(jax.tree.structure(shapes), [_read(known, each) for each in jaxpr.outvars])

    return remainder

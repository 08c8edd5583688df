"""Whether a user's function of something random is continuous in its parameters, read from its jaxpr.

The derivative of a mean is the mean of the derivatives only if it is. A value that depends on both the random input
and a moving parameter may jump once it is compared, rounded or made an integer, as in a rejection sampler. The test
errs on the side of refusal, and trusts a function that has a derivative rule of its own.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Literal

from jaxobc.base.types import T
from jaxobc.compiler import shortcuts
from jaxobc.compiler.jaxprs import inner_jaxprs, opened

# The bits of a value's flags.
_RANDOM = 1  # it depends on the random input
_MOVING = 2  # it depends on a parameter that is differentiated
_JUMPS = 4  # it may be discontinuous in such a parameter
_ATOMS = 8  # it may equal a constant with positive probability
_STEPS = {"floor", "ceil", "round", "sign", "rem"}
_FLATTENING = {"max", "min", "clamp", "select_n", "reduce_max", "reduce_min"}
_SCOPE = "jaxobc_continuous"


def known_continuous() -> contextlib.AbstractContextManager[None]:
    """A context whose comparisons are not jumps."""
    return jax.named_scope(_SCOPE)


def _is_real(variable: Any) -> bool:
    return jax.dtypes.issubdtype(variable.aval.dtype, np.inexact)


def _may_jump(equation: Any, result: Any, has_atoms: bool) -> bool:
    name = equation.primitive.name
    operands = equation.invars
    if name == "is_finite" or _SCOPE in str(equation.source_info.name_stack) or not any(map(_is_real, operands)):
        return False
    if name in ("eq", "ne"):  # a value without atoms equals a constant with probability 0
        constants = [each.val for each in operands if isinstance(each, Literal)]
        return operands[0] is not operands[1] and (not constants or (has_atoms and bool(np.isfinite(constants).all())))
    carried_along = name == "sort" and result is not equation.outvars[0]
    return name in _STEPS or carried_along or not _is_real(result)


def _propagated(jaxpr: Any, inputs: list[int]) -> list[int]:
    jaxpr = opened(jaxpr)
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    converted: dict[Any, Any] = {}

    def read(variable: Any) -> int:
        return 0 if isinstance(variable, Literal) else known.get(variable, 0)

    def is_check(variable: Any, first: Any) -> bool:
        """Whether an operand of the choice in `poison` is the check's flag, or that flag as a number."""
        is_copy = not isinstance(variable, Literal) and converted.get(variable) is first
        return (first if is_copy else variable).aval.dtype == bool

    for equation in jaxpr.eqns:
        name = equation.primitive.name
        operands = equation.invars
        marks_failure = any(isinstance(each, Literal) and np.isnan(each.val).any() for each in operands)
        flags = [0 if marks_failure and is_check(each, operands[0]) else read(each) for each in operands]
        if name == "convert_element_type":
            converted[equation.outvars[0]] = operands[0]
        joined = functools.reduce(operator.or_, flags, 0)
        if name == "jit":
            known.update(zip(equation.outvars, _propagated(equation.params["jaxpr"], flags), strict=True))
            continue
        for inner in inner_jaxprs(equation):  # a loop may mix all its inputs
            found = functools.reduce(operator.or_, _propagated(inner, [joined] * len(opened(inner).invars)), 0)
            joined |= found & _ATOMS if name.startswith("custom_") else found
        mixes = bool(joined & _RANDOM and joined & _MOVING)
        for each in equation.outvars:
            jumps = mixes and _may_jump(equation, each, bool(joined & _ATOMS))
            known[each] = joined | _JUMPS * bool(jumps) | _ATOMS * (mixes and name in _FLATTENING)
    return [*map(read, jaxpr.outvars)]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _guarded(function: Callable[[Any, Any], Any], random: Any, message: str, parameters: Any) -> Any:
    return parameters


@functools.partial(_guarded.defjvp, symbolic_zeros=True)
def _guarded_jvp(function: Any, random: Any, message: str, primals: Any, tangents: Any) -> tuple[Any, Any]:
    flags = [_MOVING * (not isinstance(step, SymbolicZero)) for step in jax.tree.leaves(tangents[0])]
    with shortcuts.turned_off("unrolling"):  # an unrolled function has a derivative rule, and would be trusted
        jaxpr = jax.make_jaxpr(lambda *each: function(*each))(primals[0], random)  # a new function, so a new trace
    if any(each & _JUMPS for each in _propagated(jaxpr, flags + [_RANDOM] * len(jax.tree.leaves(random)))):
        raise NotImplementedError(message)
    return primals[0], tangents[0]


def if_continuous(function: Callable[[T, Any], Any], parameters: T, random: Any, message: str) -> T:
    """The parameters, which raise if they are differentiated while ``function(parameters, random)`` may jump in them.

    Only the shapes and types of `random` are read.
    """
    return _guarded(
        function, jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), random), message, parameters
    )

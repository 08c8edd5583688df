"""Walks over a traced program: its equations, and the memory that it needs."""

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Literal

from jaxobc.base.functions import is_ours
from jaxobc.base.types import T, is_float


def opened(jaxpr: Any) -> Any:
    """A jaxpr, closed or not, without its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def is_jaxpr(value: Any) -> bool:
    return hasattr(value, "eqns")


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    return filter(is_jaxpr, jax.tree.leaves(equation.params))


_CALLS = ("jit", "closed_call", "checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call")
OWN_AXIS = "along_own_axis_"


def called(equation: Any) -> Any:
    """The jaxpr that gives an equation's value from its last operands, if it only calls one; or else None.

    A function of `along_own_axis` is not opened, and nor is what a gradient recomputes to save memory.
    """
    if equation.params.get("branches_platforms") == (("mosaic",), None):  # as in jnp.diagonal
        return equation.params["branches"][-1]
    is_closed = equation.params.get("differentiated") or equation.params.get("name", "").startswith(OWN_AXIS)
    return next(inner_jaxprs(equation)) if equation.primitive.name in _CALLS and not is_closed else None


def arguments_of(body: Any, operands: Sequence[T]) -> Sequence[T]:
    """Those of an equation's operands that its `called` jaxpr takes."""
    return operands[len(operands) - len(opened(body).invars) :]


def rule_owners(equation: Any) -> list[Any]:
    """Where the functions come from that an equation's own derivative or batching rule belongs to."""
    is_custom = equation.primitive.name.startswith("custom_")
    return [opened(each).debug_info for each in equation.params.values() if is_custom and is_jaxpr(each)]


def has_foreign_rule(equation: Any) -> bool:
    """Whether it has such a rule from outside this library."""
    return any(not is_ours(each.func_filename) for each in rule_owners(equation))


def holds_python(equation: Any) -> bool:
    """Whether it has a foreign rule or a callback, at any depth. The text of a program does not say what those do."""
    inner = (each for jaxpr in inner_jaxprs(equation) for each in jaxpr.eqns)
    return has_foreign_rule(equation) or "callback" in equation.params or any(map(holds_python, inner))


def ranks(variables: Sequence[Any]) -> list[int]:
    return [len(getattr(variable.aval, "shape", ())) for variable in variables]


def is_map(equation: Any) -> bool:
    """Whether it is a scan with no carry, which is what ``lax.map`` makes."""
    if equation.primitive.name != "scan":
        return False
    return ranks(equation.outvars) == [rank + 1 for rank in ranks(opened(equation.params["jaxpr"]).outvars)]


def bound(equation: Any, *operands: Any) -> list[Any]:
    """An equation's results for other operands."""
    with equation.ctx.manager:
        results = equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))
    return results if equation.primitive.multiple_results else [results]


def interpreted(
    jaxpr: Any,
    inputs: Sequence[T],
    constant: Callable[[Any, Any], T],
    step: Callable[[Any, list[T]], list[T]],
    consts: Sequence[Any] | None = None,
) -> list[T]:
    """A jaxpr's results, in values of any kind.

    Args:
        inputs: One for each None among the `consts`, and then one for each of its inputs.
        constant: The value of a constant, from its type and its array.
        step: The results of an equation, from the equation and its operands.
        consts: The arrays of its constant variables, in place of any that it holds.
    """
    body = opened(jaxpr)
    given = iter(inputs)
    pairs = zip(body.constvars, getattr(jaxpr, "consts", ()) if consts is None else consts, strict=True)
    values = {variable: next(given) if array is None else constant(variable.aval, array) for variable, array in pairs}
    values.update(zip(body.invars, given, strict=True))

    def value_of(variable: Any) -> T:
        return constant(variable.aval, variable.val) if isinstance(variable, Literal) else values[variable]

    for equation in body.eqns:
        values.update(zip(equation.outvars, step(equation, [*map(value_of, equation.invars)]), strict=True))
    return [*map(value_of, body.outvars)]


def dependencies(jaxpr: Any, inputs: Sequence[int], consts: Sequence[Any] | None = None) -> list[int]:
    """For each output, the union of the bits of the inputs that it may depend on."""

    def step(equation: Any, operands: list[int]) -> list[int]:
        if (body := called(equation)) is None:
            return [functools.reduce(operator.or_, operands, 0)] * len(equation.outvars)
        return dependencies(body, arguments_of(body, operands))

    return interpreted(jaxpr, inputs, lambda *_: 0, step, consts)


def inputs_read(jaxpr: Any, wanted: list[bool] | None = None) -> list[bool]:
    """Which inputs the marked outputs, by default all, may depend on. A loop or a branch reads all its operands."""

    def marked(variables: Any, marks: list[bool] | None) -> set[Any]:
        chosen = variables if marks is None else itertools.compress(variables, marks)
        return {each for each in chosen if not isinstance(each, Literal)}

    live = marked(opened(jaxpr).outvars, wanted)
    for equation in reversed(jaxpr.eqns):
        if any(outputs := [each in live for each in equation.outvars]):
            is_call = equation.primitive.name in _CALLS
            live |= marked(equation.invars, inputs_read(next(inner_jaxprs(equation)), outputs) if is_call else None)
    return [each in live for each in opened(jaxpr).invars]


class Footprint(NamedTuple):
    """The numbers in a program's largest array, and the most that are alive at once if nothing is fused."""

    largest: int
    alive: int


def _varying(jaxpr: Any, inputs: list[bool] | None) -> set[Any]:
    """The variables that depend on the marked last inputs; with no marks, all."""
    if inputs is None:
        made = (variable for equation in jaxpr.eqns for variable in equation.outvars)
        return {*jaxpr.constvars, *jaxpr.invars, *made}
    found = {variable for variable, marked in zip(jaxpr.invars[::-1], inputs[::-1], strict=False) if marked}
    for equation in jaxpr.eqns:
        if any(not isinstance(variable, Literal) and variable in found for variable in equation.invars):
            found.update(equation.outvars)
    return found


def outputs_reached(jaxpr: Any, inputs: list[bool]) -> list[bool]:
    """Which outputs may depend on the marked last inputs."""
    found = _varying(jaxpr, inputs)
    return [not isinstance(variable, Literal) and variable in found for variable in jaxpr.outvars]


_footprints: weakref.WeakKeyDictionary[Any, dict[Any, Footprint]] = weakref.WeakKeyDictionary()
"""Footprints are kept, since the points of a grid share their inner jaxprs."""


def footprint(jaxpr: Any, batched: list[bool] | None = None) -> Footprint:
    """Of a program; or, given which inputs ``vmap`` would batch, of what each member of the batch adds."""
    known = _footprints.setdefault(opened(jaxpr), {})
    marks = None if batched is None else tuple(batched)
    if marks not in known:
        known[marks] = _footprint(opened(jaxpr), batched)
    return known[marks]


def _footprint(jaxpr: Any, batched: list[bool] | None) -> Footprint:
    counted = _varying(jaxpr, batched)
    alive: dict[Any, int] = {}
    largest = peak = total = 0

    def size(variable: Any) -> int:
        return math.prod(getattr(variable.aval, "shape", ())) if variable in counted else 0

    for equation in reversed(jaxpr.eqns):  # a value is alive from where it is made to its last use
        marks = [not isinstance(variable, Literal) and variable in counted for variable in equation.invars]
        inner = [footprint(each, batched and marks) for each in inner_jaxprs(equation) if not batched or any(marks)]
        for variable in (*equation.invars, *equation.outvars):
            if not isinstance(variable, Literal) and variable not in alive:
                alive[variable] = size(variable)
                total += alive[variable]
        largest = max([largest, *map(size, equation.outvars), *(each.largest for each in inner)])
        peak = max(peak, total + max((each.alive for each in inner), default=0))
        total -= sum(alive.pop(variable, 0) for variable in equation.outvars)
    return Footprint(largest, peak)


_LOOPS = 16  # the steps supposed of a loop whose length is not known
_operations: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()


def operations(jaxpr: Any) -> float:
    """About how many arithmetic operations a program takes, if nothing is dropped or shared."""
    body = opened(jaxpr)
    if body not in _operations:
        _operations[body] = sum(map(_operations_of, body.eqns))
    return _operations[body]


def _operations_of(equation: Any) -> float:
    name = equation.primitive.name
    if inner := [*map(operations, inner_jaxprs(equation))]:
        return max(inner) * equation.params.get("length", _LOOPS if name == "while" else 1)
    shapes = [getattr(variable.aval, "shape", ()) for variable in (*equation.invars, *equation.outvars)]
    sizes = [*map(math.prod, shapes)]
    if name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        return sizes[-1] * math.prod(shapes[0][axis] for axis in contracted)
    return sizes[-1] if name in ("slice", "dynamic_slice", "gather") else max(sizes, default=0)


def equation_count(jaxpr: Any) -> int:
    """At any depth. The time to compile a program follows it."""
    return sum(1 + sum(map(equation_count, inner_jaxprs(equation))) for equation in jaxpr.eqns)


def is_moving(value: Any, tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and is_float(value)


def moving_leaves(tree: T, tangent: Any) -> tuple[list[Array], list[Array], Callable[[list[Array]], T]]:
    """The leaves whose tangents are not symbolic zeros, those tangents, and the tree as a function of such leaves."""
    places = moving_places(tree, tangent)
    leaves, rebuilt = leaves_at(tree, places)
    return leaves, leaves_at(tangent, places)[0], rebuilt


def moving_places(tree: Any, tangent: Any) -> tuple[int, ...]:
    pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(tangent), strict=True)
    return tuple(place for place, pair in enumerate(pairs) if is_moving(*pair))


def leaves_at(tree: T, places: tuple[int, ...]) -> tuple[list[Array], Callable[[list[Array]], T]]:
    """Some of a tree's leaves, and the tree as a function of such leaves."""
    leaves, structure = jax.tree.flatten(tree)

    def rebuilt(moved: list[Array]) -> T:
        new = dict(zip(places, moved, strict=True))
        return jax.tree.unflatten(structure, [new.get(place, leaf) for place, leaf in enumerate(leaves)])

    return [leaves[place] for place in places], rebuilt

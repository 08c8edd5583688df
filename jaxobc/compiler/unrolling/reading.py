"""Reading a jaxpr into a graph: which equations become scalars, and which stay whole."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxobc.compiler.definitions import definition_of
from jaxobc.compiler.jaxprs import bound, called, has_foreign_rule, is_map, opened
from jaxobc.compiler.layout import MOST_ENTRIES, is_short, unrolls_shared
from jaxobc.compiler.unrolling.expansions import expanded
from jaxobc.compiler.unrolling.graph import Graph, grid
from jaxobc.compiler.unrolling.rules import COMBINES, MOVES, RULES, constants
from jaxobc.compiler.unrolling.schedule import Schedule, is_unrolled
from jaxobc.compiler.unrolling.values import Passage, Value, has_entries


def read(graph: Graph, jaxpr: Any, inputs: Sequence[Value], held: Sequence[Value] | None = None) -> list[Value]:
    """A jaxpr's results. The loops and solves of a linear one stay as they are, for JAX to transpose.

    Args:
        held: The values of its constant variables, if it is not closed.
    """
    constvars = opened(jaxpr).constvars
    if held is None:
        held = [
            Value.of_constant(graph, each.aval, array)
            for each, array in zip(constvars, getattr(jaxpr, "consts", ()), strict=True)
        ]
    values = dict(zip((*constvars, *opened(jaxpr).invars), (*held, *inputs), strict=True))

    def value_of(variable: Any) -> Value:
        return (
            Value.of_constant(graph, variable.aval, variable.val) if isinstance(variable, Literal) else values[variable]
        )

    for equation in opened(jaxpr).eqns:
        results = _results(graph, equation, [*map(value_of, equation.invars)])
        values.update(zip(equation.outvars, results, strict=True))
    return [*map(value_of, opened(jaxpr).outvars)]


def _results(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    if is_unrolled(equation):
        return _left_whole(graph, equation, inputs, "unrolled")
    if (definition := definition_of(equation)) is not None:
        entries = _defined(graph, definition, inputs) if _suits(equation, inputs) else None
        return _joined(graph, equation, inputs, entries, splits=True)
    if (body := called(equation)) is not None and not has_foreign_rule(equation):
        results = read(graph, body, inputs[len(inputs) - len(opened(body).invars) :])
        # A constant that has a derivative rule is no constant to a second derivative.
        return [*map(_opaque_if_constant, results)] if equation.primitive.name.startswith("custom_") else results
    if not graph.is_linear and is_map(equation) and not equation.effects:
        return _mapped(graph, equation, inputs)
    if not graph.is_linear and _are_short(equation.outvars) and (body := expanded(equation)) is not None:
        return read(graph, body, inputs)
    name = equation.primitive.name
    entries = (
        _by_rule(graph, equation, [each.entries for each in inputs])
        if name in RULES and _suits(equation, inputs)
        else None
    )
    return _joined(
        graph,
        equation,
        inputs,
        entries,
        splits=name in COMBINES
        or any(each.is_split and each.aval.shape for each in inputs)
        or (name in MOVES and any(each.is_split for each in inputs)),
    )


def _are_short(variables: Sequence[Any]) -> bool:
    return all(is_short(getattr(each.aval, "shape", ())) for each in variables)


def _suits(equation: Any, inputs: list[Value]) -> bool:
    """Whether its arrays are short. A longer one may be rearranged, and used further if it is already split."""
    avals = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    if not all(has_entries(aval) and aval.size <= MOST_ENTRIES for aval in avals):
        return False
    return equation.primitive.name in MOVES or all(each.is_split or is_short(each.aval.shape) for each in inputs)


def _by_rule(graph: Graph, equation: Any, operands: list[np.ndarray]) -> list[np.ndarray] | None:
    results = RULES[equation.primitive.name](graph, equation, *operands)
    return results if results is None or equation.primitive.multiple_results else [results]


def _defined(graph: Graph, definition: Any, inputs: list[Value]) -> list[np.ndarray]:
    shapes = (jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in inputs)
    return _all_by_rules(graph, jax.make_jaxpr(definition)(*shapes), [each.entries for each in inputs])


def _all_by_rules(graph: Graph, jaxpr: Any, operands: list[np.ndarray]) -> list[np.ndarray]:
    grids = dict(zip(jaxpr.jaxpr.invars, operands, strict=True))
    for variable, array in zip(jaxpr.jaxpr.constvars, jaxpr.consts, strict=True):
        grids[variable] = constants(graph, np.asarray(array))

    def grid_of(variable: Any) -> np.ndarray:
        is_literal = isinstance(variable, Literal)
        return constants(graph, np.asarray(variable.val, variable.aval.dtype)) if is_literal else grids[variable]

    for equation in jaxpr.eqns:
        own = [*map(grid_of, equation.invars)]
        body = called(equation)
        results = _by_rule(graph, equation, own) if body is None else _all_by_rules(graph, body, own)
        grids.update(zip(equation.outvars, results, strict=True))  # type: ignore[arg-type]
    return [*map(grid_of, jaxpr.jaxpr.outvars)]


def _is_constant(entries: np.ndarray) -> bool:
    return all(entry.constant is not None for entry in entries.flat)


def _opaque_if_constant(value: Value) -> Value:
    is_constant = has_entries(value.aval) and is_short(value.aval.shape) and _is_constant(value.entries)
    return Value(value.aval, value.whole) if is_constant and value.aval.dtype.kind == "f" else value


def _left_whole(graph: Graph, equation: Any, inputs: list[Value], name: str = "equation") -> list[Value]:
    node = graph.add(name, functools.partial(bound, equation), (each.whole for each in inputs))
    if equation.effects or has_foreign_rule(equation):  # a cache knows a user's derivative rule by its equation
        graph.roots.append(node)
    return _each_result(node, equation)


def _each_result(node: Any, equation: Any) -> list[Value]:
    return [
        Value(
            each.aval, node.graph.add("result", operator.itemgetter(place), [node], getattr(each.aval, "dtype", None))
        )
        for place, each in enumerate(equation.outvars)
    ]


def _joined(
    graph: Graph, equation: Any, inputs: list[Value], grids: list[np.ndarray] | None, splits: bool
) -> list[Value]:
    """An equation's results, given their entries if it has a rule.

    They stay whole too, for any reader that wants them so, unless the equation `splits` them. What does not vary over
    the batch is computed whole, in fewer kernels, and its entries only show which are constants.
    """
    wholes = _left_whole(graph, equation, inputs)
    if grids is None:
        return wholes
    varies = any(each.whole.varies for each in inputs) or graph.is_nested or unrolls_shared()

    def joined(whole: Value, entries: np.ndarray) -> Value:
        if _is_constant(entries):  # as a whole it keeps its type, which under shard_map says where it varies
            return Value(whole.aval, whole.whole, entries)
        if not entries.ndim:
            return Value.of_entries(whole.aval, entries)
        if not varies:
            given = {entry for each in inputs for entry in each.entries.flat}
            pairs = zip(entries.flat, whole.entries.flat, strict=True)
            known = (own if own.constant is not None or own in given else read for own, read in pairs)
            return Value(whole.aval, whole.whole, grid(known, entries.shape))
        is_spread = equation.primitive.name == "broadcast_in_dim" and not is_short(entries.shape)
        if splits and not is_spread:
            return Value.of_entries(whole.aval, entries)
        return Value(whole.aval, whole.whole, entries)

    return [*map(joined, wholes, grids)]


def _mapped(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    """``lax.map``, with its body unrolled."""
    body = equation.params["jaxpr"]
    avals = [variable.aval for variable in opened(body).invars]
    shared = sum(aval.ndim == each.aval.ndim for aval, each in zip(avals, inputs, strict=True))
    inner = Graph(graph.is_nested)
    passage = Passage(inner, inputs[:shared])
    slices = [
        Value(aval, inner.input(aval.dtype, each.whole.varies))
        for aval, each in zip(avals[shared:], inputs[shared:], strict=True)
    ]
    schedule = Schedule(inner, (each.whole for each in read(inner, body, passage.values + slices)))
    used = [node for node in schedule.inputs if node in passage.sources]

    def loop(*operands: Any) -> list[Any]:
        fixed = dict(zip(used, operands[: len(used)], strict=True))

        def step(_: None, own: Any) -> tuple[None, list[Any]]:
            return None, schedule.run(fixed | dict(zip((each.whole for each in slices), own, strict=True)))

        return jax.lax.scan(
            step, None, operands[len(used) :], equation.params["length"], unroll=equation.params["unroll"]
        )[1]

    operands = [passage.sources[node].node for node in used] + [each.whole for each in inputs[shared:]]
    return _each_result(graph.add("equation", loop, operands), equation)

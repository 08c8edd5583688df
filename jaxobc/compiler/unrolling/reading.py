"""Reading a jaxpr into a graph: which equations become scalars, and which stay whole."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxobc.compiler.definitions import definition_of
from jaxobc.compiler.jaxprs import (
    arguments_of,
    bound,
    called,
    has_foreign_rule,
    holds_python,
    interpreted,
    is_map,
    opened,
)
from jaxobc.compiler.layout import FEW_COPIES, LONG_FORMULA, MOST_ENTRIES, is_short, unrolls_shared
from jaxobc.compiler.unrolling.expansions import expanded
from jaxobc.compiler.unrolling.graph import ELEMENTWISE, Graph, Node, grid
from jaxobc.compiler.unrolling.rules import COMBINES, MOVES, RULES, Grid, constants
from jaxobc.compiler.unrolling.schedule import Schedule, is_unrolled
from jaxobc.compiler.unrolling.values import Passage, Value, bindings, has_entries, has_few_entries

_FORMULA_STEPS = {*ELEMENTWISE, "add_any", "broadcast_in_dim", "reshape", "stop_gradient"}


def read(graph: Graph, jaxpr: Any, inputs: Sequence[Value], consts: Sequence[Any] | None = None) -> list[Value]:
    """A jaxpr's results. The inputs and constants are as `interpreted` takes them."""
    constant = functools.partial(Value.of_constant, graph)
    return interpreted(jaxpr, inputs, constant, functools.partial(_results, graph), consts)


def _results(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    """An equation's results, in the first way that applies."""
    if is_unrolled(equation):
        return _left_whole(graph, equation, inputs, "unrolled")
    if _has_other_mesh(equation):
        return _left_whole(graph, equation, inputs)
    if (definition := definition_of(equation)) is not None:
        return _by_definition(graph, equation, inputs, definition)
    if (body := called(equation)) is not None and not (has_foreign_rule(equation) or _is_long_formula(equation)):
        return _inlined(graph, equation, inputs, body)
    if not graph.is_linear:  # a linear map keeps its loops and solves whole, for JAX to transpose
        if is_map(equation) and not equation.effects:
            return _mapped(graph, equation, inputs)
        if _are_short(equation.outvars) and (body := expanded(equation)) is not None:
            return read(graph, body, inputs)
    if equation.primitive.name in RULES and _suits(equation, inputs):
        return _by_rule(graph, equation, inputs)
    return _left_whole(graph, equation, inputs)


def _has_other_mesh(equation: Any) -> bool:
    """Whether its mesh is not the present one, as within ``auto_axes``. Scalars are computed on the present one."""
    present = jax.sharding.get_abstract_mesh()
    if present.empty:
        return False
    avals = (variable.aval for variable in (*equation.invars, *equation.outvars))
    meshes = (aval.sharding.mesh for aval in avals if hasattr(aval, "sharding"))
    return any(not mesh.empty and mesh != present for mesh in meshes)


def _are_short(variables: Sequence[Any]) -> bool:
    return all(is_short(getattr(each.aval, "shape", ())) for each in variables)


def _steps(equation: Any) -> list[str]:
    """The names of the primitives that it runs."""
    body = called(equation)
    return [equation.primitive.name] if body is None else [name for inner in body.eqns for name in _steps(inner)]


def _is_long_formula(equation: Any) -> bool:
    """Whether it is an elementwise function, such as a special one, that is too long to copy for each entry."""
    entries = max((getattr(each.aval, "size", 0) for each in equation.outvars), default=0)
    if entries <= FEW_COPIES:
        return False
    steps = _steps(equation)
    return len(steps) > LONG_FORMULA and {*steps} <= _FORMULA_STEPS


def _suits(equation: Any, inputs: list[Value]) -> bool:
    """Whether its arrays are short. A longer one may be rearranged, and used further if it is already split."""
    avals = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    if not all(has_entries(aval) and aval.size <= MOST_ENTRIES for aval in avals):
        return False
    if equation.primitive.name in ("gather", "dynamic_slice") and not inputs[0].is_split:
        return is_short(avals[-1].shape)  # a long row of a table would split all that reads it
    return equation.primitive.name in MOVES or all(each.is_split or is_short(each.aval.shape) for each in inputs)


def _left_whole(graph: Graph, equation: Any, inputs: list[Value], name: str = "equation") -> list[Value]:
    def run(*operands: Any) -> list[Any]:
        return bound(equation, *map(_varying_as_read, equation.invars, operands))

    return _results_of(graph.add(name, run, (each.whole for each in inputs)), equation)


def _varying_as_read(variable: Any, array: Any) -> Any:
    """Under shard_map, simplified scalars may vary over fewer axes than the equation that reads them asks for."""
    if not jax.sharding.get_abstract_mesh().manual_axes or not hasattr(variable.aval, "manual_axis_type"):
        return array
    lost = variable.aval.manual_axis_type.varying - jax.typeof(array).manual_axis_type.varying
    return jax.lax.pcast(array, tuple(sorted(lost)), to="varying") if lost else array


def _results_of(node: Node, equation: Any) -> list[Value]:
    """Of a node that runs a whole equation."""
    graph = node.graph
    if equation.effects or holds_python(equation):  # a derivative may read it, and a cache must see it to know that
        graph.roots.append(node)

    def result(place: int, aval: Any) -> Value:
        return Value(aval, graph.add("result", operator.itemgetter(place), [node], getattr(aval, "dtype", None)))

    return [result(place, variable.aval) for place, variable in enumerate(equation.outvars)]


def _inlined(graph: Graph, equation: Any, inputs: list[Value], body: Any) -> list[Value]:
    results = read(graph, body, arguments_of(body, inputs))
    return [*map(_opaque_if_constant, results)] if equation.primitive.name.startswith("custom_") else results


def _is_constant(entries: Grid) -> bool:
    return all(entry.constant is not None for entry in entries.flat)


def _opaque_if_constant(value: Value) -> Value:
    """A constant that has a derivative rule is no constant to a second derivative."""
    is_constant = has_few_entries(value.aval) and _is_constant(value.entries)
    return Value(value.aval, value.whole) if is_constant and value.aval.dtype.kind == "f" else value


def _grids(graph: Graph, equation: Any, operands: list[Grid]) -> Any:
    """The entries of each result, or None for a case that the equation's rule does not know."""
    results = RULES[equation.primitive.name](graph, equation, *operands)
    return results if results is None or equation.primitive.multiple_results else [results]


def _by_rule(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    grids = _grids(graph, equation, [each.entries for each in inputs])
    wholes = _left_whole(graph, equation, inputs)
    if grids is None:
        return wholes
    splits = _splits(equation, inputs)
    return [_joined(whole, entries, inputs, splits) for whole, entries in zip(wholes, grids, strict=True)]


def _splits(equation: Any, inputs: list[Value]) -> bool:
    """Whether to compute its results as scalars, even for a reader that wants them whole."""
    name = equation.primitive.name
    if name == "broadcast_in_dim" and not _are_short(equation.outvars):  # a stack of copies is slower
        return False
    if name in MOVES:
        return any(each.is_split for each in inputs)
    return name in COMBINES or any(each.is_split and each.aval.shape for each in inputs)


def _by_definition(graph: Graph, equation: Any, inputs: list[Value], definition: Callable[..., Any]) -> list[Value]:
    """A kernel's results. Every equation of its definition goes by its rule, whatever its size."""
    if not _suits(equation, inputs) or len({each.aval.dtype for each in inputs}) > 1:
        return _left_whole(graph, equation, inputs)

    def constant(aval: Any, array: Any) -> Grid:
        return constants(graph, np.asarray(array, aval.dtype))

    def step(inner: Any, operands: list[Grid]) -> list[Grid]:
        body = called(inner)
        return _grids(graph, inner, operands) if body is None else interpreted(body, operands, constant, step)

    jaxpr = jax.make_jaxpr(definition)(*(jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in inputs))
    grids = interpreted(jaxpr, [each.entries for each in inputs], constant, step)
    wholes = _left_whole(graph, equation, inputs)
    return [_joined(whole, entries, inputs, splits=True) for whole, entries in zip(wholes, grids, strict=True)]


def _joined(result: Value, entries: Grid, inputs: list[Value], splits: bool) -> Value:
    """One value, from a result that its equation computes whole and the entries that a rule gives for it."""
    if _is_constant(entries):  # as a whole it keeps its type, which under shard_map says where it varies
        return Value(result.aval, result.whole, entries)
    if not entries.ndim:
        return Value.of_entries(result.aval, entries)
    if not (result.whole.varies or result.whole.graph.is_nested or unrolls_shared()):
        return _shared(result, entries, inputs)
    return Value.of_entries(result.aval, entries) if splits else Value(result.aval, result.whole, entries)


def _shared(result: Value, entries: Grid, inputs: list[Value]) -> Value:
    """What a batch shares is computed whole, in fewer kernels. A rule only shows which entries need no computing."""
    given = {entry for each in inputs for entry in each.entries.flat}
    pairs = zip(entries.flat, result.entries.flat, strict=True)
    known = (own if own.constant is not None or own in given else taken for own, taken in pairs)
    return Value(result.aval, result.whole, grid(known, entries.shape))


def _mapped(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    """``lax.map``, with its body unrolled. Its first inputs are the same at each step, and the others are sliced."""
    body = equation.params["jaxpr"]
    avals = [variable.aval for variable in opened(body).invars]
    fixed = sum(aval.ndim == each.aval.ndim for aval, each in zip(avals, inputs, strict=True))
    inner = Graph(graph.is_nested)
    passage = Passage(inner, inputs[:fixed])
    slices = [
        Value(aval, inner.input(aval.dtype, each.whole.varies))
        for aval, each in zip(avals[fixed:], inputs[fixed:], strict=True)
    ]
    schedule = Schedule(inner, (each.whole for each in read(inner, body, passage.values + slices)))
    graph.scalars_in_loops += schedule.scalars
    used = [node for node in schedule.inputs if node in passage.sources]

    def loop(*operands: Any) -> list[Any]:
        passed = dict(zip(used, operands[: len(used)], strict=True))

        def step(_: None, own: Any) -> tuple[None, list[Any]]:
            return None, schedule.run(passed | bindings(slices, own))

        length = equation.params["length"]
        return jax.lax.scan(step, None, operands[len(used) :], length, unroll=equation.params["unroll"])[1]

    operands = [passage.sources[node].node for node in used] + [each.whole for each in inputs[fixed:]]
    return _results_of(graph.add("equation", loop, operands), equation)

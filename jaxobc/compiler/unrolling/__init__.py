"""Unrolling, as a pass over a jaxpr: the same function, with its small arrays computed as separate scalars.

Under ``vmap`` a stack of small matrices is slow, since XLA vectorises along the last axis. Each scalar becomes a vector
over the batch instead, and XLA emits long elementwise loops.

`reading` turns the jaxpr into a `graph` by the `rules`, and leaves whole what they do not know. `schedule` drops the
dead nodes, and emits the others. The result is never differentiated: a derivative is that of the plain jaxpr, with all
its rules and guards, which is then unrolled in turn.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.custom_derivatives import zero_from_primal

from jaxobc.base.types import T
from jaxobc.compiler import layout
from jaxobc.compiler.cache import TRACES
from jaxobc.compiler.jaxprs import is_moving, moving_leaves, outputs_reached
from jaxobc.compiler.programs import Code, Program, traced_afresh
from jaxobc.compiler.unrolling.graph import ELEMENTWISE, Graph, Node
from jaxobc.compiler.unrolling.reading import read
from jaxobc.compiler.unrolling.schedule import Schedule
from jaxobc.compiler.unrolling.values import Passage, Value


def unrolled(function: Callable[..., T], is_nested: bool = False) -> Callable[..., T]:
    """The function for one member of a batch. Its arguments vary over the batch, and what it closes over does not."""

    def call(*arguments: Any) -> T:
        program, structure = traced_afresh(function, *arguments)
        leaves = jax.tree.leaves(arguments)
        code = program.code
        run = TRACES.get((code, is_nested), lambda: jax.jit(functools.partial(_run, code, is_nested)))
        return structure.unflatten(run(program.free, leaves))

    return call


def _as_inputs(graph: Graph, arrays: Any, varies: list[bool]) -> list[Value]:
    avals = map(jax.typeof, arrays)
    return [Value(aval, graph.input(aval.dtype, own)) for aval, own in zip(avals, varies, strict=True)]


def _read(graph: Graph, program: Program, inputs: list[Value]) -> list[Value]:
    """A program's results, for inputs that are its free values and then its arguments."""
    jaxpr = program.code.jaxpr
    given = iter(inputs)
    held = [
        next(given) if array is None else Value.of_constant(graph, variable.aval, array)
        for variable, array in zip(jaxpr.constvars, program.code.constants, strict=True)
    ]
    return read(graph, jaxpr, list(given), held)


def _bindings(inputs: list[Value], arrays: Any) -> dict[Node, Any]:
    return dict(zip((each.whole for each in inputs), arrays, strict=True))


def _run(code: Code, is_nested: bool, shared: list[Any], own: list[Any]) -> list[Any]:
    program = Program(shared, code)
    operands = [*shared, *own]
    varies = [False] * len(shared) + [True] * len(own)
    free = len(shared)
    repeats = layout.repeats.value

    def plain(*arrays: Any) -> list[Any]:
        with layout.repeats(repeats):  # derivative rules are traced later, outside the present context
            return Program(list(arrays[:free]), code)(*arrays[free:])

    graph = Graph(is_nested)
    inputs = _as_inputs(graph, operands, varies)
    schedule = Schedule(graph, (each.whole for each in _read(graph, program, inputs)))
    if os.environ.get("SHOW"):
        print(
            "nodes",
            len(schedule.nodes),
            "kept",
            len(schedule._kept),
            sum(n.varies for n in schedule._kept),
            collections.Counter(n.name for n in schedule.nodes if n.name not in ELEMENTWISE),
            collections.Counter(
                n.function.args[0].primitive.name
                for n in schedule.nodes
                if n.name == "equation" and n.varies and hasattr(n.function, "args")
            ),
        )
    if sum(node.name in ELEMENTWISE for node in schedule.nodes) > layout.MOST_SCALARS:
        return plain(*operands)

    return _emitted(schedule, inputs, program, functools.partial(_jvp, plain, varies, is_nested))(*operands)


def _emitted(schedule: Schedule, inputs: list[Value], program: Program, rule: Callable[..., Any]) -> Any:
    def fast(*arrays: Any) -> list[Any]:
        return schedule.run(_bindings(inputs, arrays))

    # Caches know a derivative rule by the name of its function, and this one's depends on the plain program.
    fast.__name__ = fast.__qualname__ = f"unrolled_{program.code.summary.digest[:32]}"
    function = jax.custom_jvp(fast)
    function.defjvp(rule, symbolic_zeros=True)
    return function


def _moving(program: Program, steps: list[Any]) -> list[bool]:
    """Which results of a program depend on its last arguments. A guard must not see the others as moving."""
    return outputs_reached(program.code.jaxpr, [True] * len(steps))


def _or_zeros(results: list[Any], changes: Iterable[Any], moving: list[bool]) -> list[Any]:
    changes = iter(changes)
    pairs = zip(results, moving, strict=True)
    return [next(changes) if moves else zero_from_primal(result, symbolic_zeros=True) for result, moves in pairs]


def _jvp(
    plain: Callable[..., list[Any]], varies: list[bool], is_nested: bool, primals: Any, tangents: Any
) -> tuple[Any, Any]:
    """The plain function's linearisation, as two unrolled programs: its values and residuals, and its linear map."""
    steps = moving_leaves(primals, tangents)[1]

    def linearised(*arrays: Any) -> tuple[list[Any], Any]:
        moving, _, rebuilt = moving_leaves(arrays, tangents)
        return jax.linearize(lambda moved: plain(*rebuilt(moved)), moving)

    forward, structure = traced_afresh(linearised, *primals)
    graph = Graph(is_nested)
    inputs = _as_inputs(graph, primals, varies)
    results, residuals = structure.unflatten(_read(graph, forward, inputs))

    residual_types = jax.tree.map(lambda value: value.aval, residuals)
    linear, _ = traced_afresh(lambda function, moved: function(moved), residual_types, steps)
    moving = _moving(linear, steps)
    linear_graph = Graph(is_nested, is_linear=True)
    passage = Passage(linear_graph, jax.tree.leaves(residuals))
    steps_vary = [own for own, each, step in zip(varies, primals, tangents, strict=True) if is_moving(each, step)]
    directions = _as_inputs(linear_graph, steps, steps_vary)
    changes = _read(linear_graph, linear, passage.values + directions)
    linear_schedule = Schedule(linear_graph, (each.whole for each in itertools.compress(changes, moving)))

    used = [node for node in linear_schedule.inputs if node in passage.sources]
    sources = [passage.sources[node] for node in used]
    count = len(results)

    def plain_forward(*arrays: Any) -> list[Any]:
        leaves = forward(*arrays)
        return leaves[:count] + [source.taken_from(leaves[count:]) for source in sources]

    schedule = Schedule(graph, [each.whole for each in results] + [source.node for source in sources])
    computed = _emitted(schedule, inputs, forward, functools.partial(_plain_jvp, plain_forward))(*primals)
    bindings = dict(zip(used, computed[count:], strict=True)) | _bindings(directions, steps)
    return computed[:count], _or_zeros(computed[:count], linear_schedule.run(bindings), moving)


def _plain_jvp(plain: Callable[..., list[Any]], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """A second derivative is not unrolled."""
    leaves, steps, rebuilt = moving_leaves(primals, tangents)
    results, linear = jax.linearize(lambda moved: plain(*rebuilt(moved)), leaves)
    program, _ = traced_afresh(linear, steps)
    moving = _moving(program, steps)
    return results, _or_zeros(results, itertools.compress(program(*steps), moving), moving)


import collections
import os

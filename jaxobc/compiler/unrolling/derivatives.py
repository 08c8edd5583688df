"""The derivatives of an unrolled function, which are taken of the plain one, so that its rules and guards hold."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import zero_from_primal

from jaxobc.compiler.jaxprs import is_moving, moving_leaves, outputs_reached
from jaxobc.compiler.programs import Program, traced_afresh
from jaxobc.compiler.unrolling.emission import Translation
from jaxobc.compiler.unrolling.graph import Graph
from jaxobc.compiler.unrolling.reading import read
from jaxobc.compiler.unrolling.schedule import Schedule
from jaxobc.compiler.unrolling.values import Passage, Source, Value, as_inputs, bindings

Flat = Callable[..., list[Any]]
"""A function from arrays to a list of arrays."""


def _linearised(plain: Flat, tangents: Any, *primals: Any) -> tuple[list[Any], Any]:
    """A function's results, and its linear map of the tangents that move. That is a pytree of its residuals."""
    moving, _, rebuilt = moving_leaves(primals, tangents)
    return jax.linearize(lambda moved: plain(*rebuilt(moved)), moving)


def _moving_results(linear: Program, steps: list[Any]) -> list[bool]:
    """Which results of a linear map depend on the steps. A guard must not see the others as moving."""
    return outputs_reached(linear.code.jaxpr, [True] * len(steps))


def _or_zeros(results: list[Any], changes: Iterable[Any], moving: list[bool]) -> list[Any]:
    """The tangents of all the results, given those of the ones that move."""
    changes = iter(changes)
    pairs = zip(results, moving, strict=True)
    return [next(changes) if moves else zero_from_primal(result, symbolic_zeros=True) for result, moves in pairs]


class _LinearMap:
    """The linear half of a derivative, unrolled.

    Attributes:
        moving: Which results it moves.
        residuals: The arrays and entries that it reads from the other half.
    """

    def __init__(self, linear: Any, steps: list[Any], varies: list[bool], is_nested: bool) -> None:
        """Of a map from ``jax.linearize``, with a `Value` of the other half for each leaf."""
        types = jax.tree.map(lambda value: value.aval, linear)
        program, _ = traced_afresh(lambda function, moved: function(moved), types, steps)
        self.moving = _moving_results(program, steps)

        graph = Graph(is_nested, is_linear=True)
        passage = Passage(graph, jax.tree.leaves(linear))
        self._steps: list[Value] = as_inputs(graph, steps, varies)
        changes = read(graph, program.code.jaxpr, passage.values + self._steps, program.code.constants)
        self._schedule = Schedule(graph, (each.whole for each in itertools.compress(changes, self.moving)))
        self._used = [node for node in self._schedule.inputs if node in passage.sources]
        self.residuals = [passage.sources[node] for node in self._used]

    def __call__(self, residuals: Sequence[Any], steps: Sequence[Any]) -> list[Any]:
        return self._schedule.run(dict(zip(self._used, residuals, strict=True)) | bindings(self._steps, steps))


def unrolled_jvp(plain: Flat, varies: list[bool], is_nested: bool, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """The plain function's linearisation, as two unrolled programs: its results and residuals, and its linear map."""
    forward, structure = traced_afresh(functools.partial(_linearised, plain, tangents), *primals)
    translation = Translation(forward.code, primals, varies, is_nested)
    results, linear = structure.unflatten(translation.values)
    count = len(results)

    steps = moving_leaves(primals, tangents)[1]
    steps_vary = [*itertools.compress(varies, map(is_moving, primals, tangents))]
    linear_map = _LinearMap(linear, steps, steps_vary, is_nested)

    residuals = [each._replace(number=count + each.number) for each in linear_map.residuals]
    outputs = translation.results(count) + residuals
    function = translation.function(translation.schedule(outputs))
    function.defjvp(functools.partial(_plain_jvp, function, forward, outputs), symbolic_zeros=True)
    computed = function(*primals)
    changes = linear_map(computed[count:], steps)
    return computed[:count], _or_zeros(computed[:count], changes, linear_map.moving)


def _plain_jvp(function: Flat, program: Program, outputs: list[Source], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """The derivative of a function that gives these outputs of a program. A second derivative is not unrolled."""

    def plain(*arrays: Any) -> list[Any]:
        leaves = program(*arrays)
        return [each.taken_from(leaves) for each in outputs]

    steps = moving_leaves(primals, tangents)[1]
    linear, _ = traced_afresh(_linearised(plain, tangents, *primals)[1], steps)
    moving = _moving_results(linear, steps)
    results = function(*primals)  # the plain program's residuals may have their batch along other axes
    return results, _or_zeros(results, itertools.compress(linear(*steps), moving), moving)

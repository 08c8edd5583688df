"""Unrolling, as a pass over a jaxpr: the same function, with its small arrays computed as separate scalars.

Under ``vmap`` a stack of small matrices is slow, since XLA vectorises along the last axis. Each scalar becomes a vector
over the batch instead, and XLA emits long elementwise loops.

`reading` turns the jaxpr into a `graph` by the `rules`, and leaves whole what they do not know. `schedule` drops the
dead nodes, and `emission` makes a function of the others. That function is never differentiated: its `derivatives` are
those of the plain jaxpr, with all its rules and guards, which are then unrolled in turn.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxobc.base.types import T
from jaxobc.compiler import layout
from jaxobc.compiler.cache import TRACES
from jaxobc.compiler.programs import Code, traced_afresh
from jaxobc.compiler.unrolling.derivatives import unrolled_jvp
from jaxobc.compiler.unrolling.emission import Translation


def unrolled(function: Callable[..., T], is_nested: bool = False) -> Callable[..., T]:
    """The function for one member of a batch. Its arguments vary over the batch, and what it closes over does not.

    Args:
        is_nested: Whether the batch is within another, over which what it closes over may vary.
    """

    def call(*arguments: Any) -> T:
        program, structure = traced_afresh(function, *arguments)
        code = program.code
        run = TRACES.get((code, is_nested), lambda: jax.jit(functools.partial(_run, code, is_nested)))
        return structure.unflatten(run(program.free, jax.tree.leaves(arguments)))

    return call


def _run(code: Code, is_nested: bool, shared: list[Any], own: list[Any]) -> list[Any]:
    operands = [*shared, *own]
    varies = [False] * len(shared) + [True] * len(own)
    repeats = layout.repeats.value

    def plain(*arrays: Any) -> list[Any]:
        with layout.repeats(repeats):  # derivative rules are traced later, outside the present context
            return code.run(*arrays)

    translation = Translation(code, operands, varies, is_nested)
    schedule = translation.schedule(translation.results(len(translation.values)))
    if schedule.scalars > layout.MOST_SCALARS:
        return plain(*operands)
    function = translation.function(schedule)
    function.defjvp(functools.partial(unrolled_jvp, plain, varies, is_nested), symbolic_zeros=True)
    return function(*operands)

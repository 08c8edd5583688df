"""``jit`` with a cache that is bounded, and that never serves a stale trace of a user's function."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec

import jax

from jaxobc.base.checks import float_dtype, is_traced
from jaxobc.base.things import holds_adapter, unwrapped, wrapped
from jaxobc.base.types import T
from jaxobc.compiler import eager, layout, target
from jaxobc.compiler.batching import for_batch, visible_batch
from jaxobc.compiler.cache import CALLS, TRACES, Cache
from jaxobc.compiler.closures import PointFunctions, users_code
from jaxobc.compiler.lapack import without_batched_lapack
from jaxobc.compiler.meshes import with_automatic_axes
from jaxobc.compiler.names import USERS_CODE
from jaxobc.compiler.programs import Program, traced_afresh

P = ParamSpec("P")


def _point_programs(nodes: list[Any], arguments: Any) -> list[Program] | None:
    """What functions of one point trace to, at far less cost than tracing their caller; None if that will not do."""
    if not all(isinstance(node, PointFunctions) and node.domain for node in nodes):
        return None
    programs = [traced_afresh(type(node).outputs, node, node.domain.point(float_dtype(arguments)))[0] for node in nodes]
    return None if any(program.free for program in programs) else programs


def _batch_of(arguments: Any) -> int:
    """For about how many problems a call is made, over all the runs of its program."""
    is_outermost = layout.repeats.value is None
    if is_outermost and not target.is_cpu():
        return layout.OFTEN
    if not is_traced(arguments):
        return 1
    is_jitted = is_outermost and eager.is_jitted()
    return layout.to_grain(visible_batch(arguments) * (layout.SOME if is_jitted else 1))


class Jitted(Generic[P, T]):
    """A function of positional arguments, compiled once for each program that it traces to."""

    def __init__(self, function: Callable[P, T], static_argnums: tuple[int, ...], cache: Cache | None) -> None:
        functools.update_wrapper(self, function)
        self.uncompiled = function
        self._static = static_argnums
        self._cache = cache

    def _split(self, arguments: tuple[Any, ...]) -> tuple[Callable[..., T], list[Any], Hashable]:
        """A new function of the dynamic arguments, those arguments, and a key for all but their values."""
        statics = {place: arguments[place] for place in self._static}
        dynamic = [each for place, each in enumerate(arguments) if place not in statics]
        function = self.uncompiled
        count = len(arguments)
        batch = _batch_of(dynamic)

        def whole(*given: Any) -> T:
            rest = iter(wrapped(given))
            result = function(*(statics[place] if place in statics else next(rest) for place in range(count)))  # type: ignore[call-arg]
            return result if holds_adapter(given) else unwrapped(result)

        def bound(*given: Any) -> T:
            if batch > 1:
                return with_automatic_axes(for_batch(whole, batch), *given)
            with layout.repeated(1):
                return with_automatic_axes(whole, *given)

        bound.__name__ = getattr(function, "__name__", "call")
        leaves, structure = jax.tree.flatten(dynamic)
        return bound, dynamic, (function, batch, *statics.items(), structure, *map(jax.typeof, leaves))

    def _resolved(self, bound: Callable[..., T], dynamic: list[Any], call_key: Hashable) -> Callable[..., T]:
        leaves, structure = jax.tree.flatten(dynamic)

        def flat(*leaves: Any) -> T:
            return bound(*jax.tree.unflatten(structure, leaves))

        flat.__name__ = bound.__name__
        if nodes := users_code(dynamic):
            return self._for_users(flat, nodes, dynamic, call_key)
        jitted = (self._cache or TRACES).get(call_key, lambda: jax.jit(flat))
        if eager.is_eager(leaves) and (not is_traced(leaves) or eager.is_first_order(leaves)):
            return functools.partial(eager.at_once, jitted, call_key, self._cache or CALLS)
        return jitted

    def _for_users(self, flat: Callable[..., T], nodes: list[Any], dynamic: list[Any], key: Hashable) -> Any:
        """For a call that reaches users' code: trace that code anew, and look the result up among compiled ones."""
        leaves = jax.tree.leaves(dynamic)
        program = None
        if (programs := _point_programs(nodes, dynamic)) is None:
            program, structure = traced_afresh(flat, *leaves)
            programs = [program]
            key = tuple(map(jax.typeof, jax.tree.leaves((program, leaves))))  # the program says all the rest
        runs_now = not is_traced(leaves, programs)  # and so is not differentiated
        codes = (each.code.evaluation if runs_now else each.code for each in programs)
        key = USERS_CODE, key, runs_now, target.is_cpu(), *codes
        function: Any = flat if program is None else program.code.run
        if runs_now and target.is_cpu():
            function = functools.partial(without_batched_lapack, function)
        if runs_now and eager.is_eager(leaves):
            run: Any = functools.partial(eager.at_once, function, key, self._cache or CALLS)
        else:
            run = (self._cache or (CALLS if runs_now else TRACES)).get(key, lambda: jax.jit(function))
        if program is None:
            return run
        return lambda *given: structure.unflatten(run(*program.free, *given))

    def __call__(self, *arguments: P.args, **options: P.kwargs) -> T:
        with target.planned_for_arrays(arguments):
            bound, dynamic, key = self._split(arguments)
            return self._resolved(bound, dynamic, key)(*jax.tree.leaves(dynamic), **options)

    def pinned(self) -> Callable[..., T]:
        """The function for a loop during which users' code does not change, and so is traced only once."""
        resolved: dict[Hashable, Callable[..., T]] = {}

        def call(*arguments: Any) -> T:
            with target.planned_for_arrays(arguments):
                bound, dynamic, key = self._split(arguments)
                if key not in resolved:
                    resolved[key] = self._resolved(bound, dynamic, key)
                return resolved[key](*jax.tree.leaves(dynamic))

        return call


def jit(*static_argnums: int, cache: Cache | None = None) -> Callable[[Callable[P, T]], Jitted[P, T]]:
    """The decorator for every function that a public call compiles, or that may be handed a user's function."""
    return lambda function: Jitted(function, static_argnums, cache)

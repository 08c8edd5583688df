"""``jit`` with a cache that is bounded, and that never serves a stale trace of a user's function."""

import collections
import functools
import gc
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec

import jax

from jaxobc.base.checks import float_dtype, is_traced
from jaxobc.base.memory import spare_maps
from jaxobc.base.types import T
from jaxobc.compiler import layout, shortcuts, target
from jaxobc.compiler.batching import for_batch, visible_batch
from jaxobc.compiler.closures import PointFunctions, users_code
from jaxobc.compiler.lapack import without_batched_lapack
from jaxobc.compiler.meshes import with_automatic_axes
from jaxobc.compiler.programs import Program, traced_afresh

P = ParamSpec("P")


class Cache:
    """The `size` values that were used last. Compiled code takes memory maps, of which Linux allows about 65,000."""

    def __init__(self, size: int) -> None:
        self.size, self._lock = size, threading.Lock()
        self._values: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if not shortcuts.is_on("caches"):
            return make()
        with self._lock:
            value = self._values.pop(key, None)
        if value is None:
            _make_room()
            value = make()
        with self._lock:
            self._values[key] = value
        self.keep(self.size)
        return value

    def keep(self, count: int) -> None:
        """Drop all but so many of the latest."""
        with self._lock:
            while len(self._values) > count:
                self._values.popitem(last=False)

    def halve(self) -> None:
        self.keep(len(self._values) // 2)


CALLS = Cache(256)
"""Calls on concrete arguments, each of which holds compiled code."""

TRACES = Cache(256)
"""Calls under a transformation. Those inside ``jit`` compile nothing, so they are kept from displacing the others."""

STUDIES = Cache(32)
"""Sweeps, simulations and steps of tuning, which are the largest programs."""

_LEAST_SPARE = 16_384


def _make_room() -> None:
    """A program takes from ten to a thousand memory maps, so no count of programs is both safe and roomy."""
    if spare_maps() < _LEAST_SPARE:
        for cache in (CALLS, TRACES, STUDIES):
            cache.halve()
        gc.collect()


def _point_programs(nodes: list[Any], arguments: Any) -> list[Program] | None:
    """What functions of one point trace to, at far less cost than tracing their caller; None if that will not do."""
    if not all(isinstance(node, PointFunctions) and node.domain for node in nodes):
        return None
    programs = [traced_afresh(type(node).outputs, node, node.domain.point(float_dtype(arguments)))[0] for node in nodes]
    return None if any(program.free for program in programs) else programs


def _batch_of(arguments: Any) -> int:
    """For about how many problems a call is made. A user's ``jit`` may yet be mapped, or be called often."""
    if not is_traced(arguments):
        return 1
    if layout.repeats.value is None and is_traced(jax.lax.iota(int, 1)):
        return layout.OFTEN
    return layout.rounded(visible_batch(arguments))


class Jitted(Generic[P, T]):
    """A function of positional arguments, compiled once for each program that it traces to."""

    def __init__(self, function: Callable[P, T], static_argnums: tuple[int, ...], cache: Cache | None) -> None:
        functools.update_wrapper(self, function)
        self._function, self._static, self._cache = function, static_argnums, cache

    def _split(self, arguments: tuple[Any, ...]) -> tuple[Callable[..., T], list[Any], Hashable]:
        """A new function of the dynamic arguments, those arguments, and a key for all but their values."""
        statics = {place: arguments[place] for place in self._static}
        dynamic = [each for place, each in enumerate(arguments) if place not in statics]
        function = self._function
        count = len(arguments)
        batch = _batch_of(dynamic)

        def whole(*given: Any) -> T:
            rest = iter(given)
            return function(*(statics[place] if place in statics else next(rest) for place in range(count)))  # type: ignore[call-arg]

        def bound(*given: Any) -> T:
            if batch > 1 or (layout.repeats.value is None and not target.is_cpu()):
                return with_automatic_axes(for_batch(whole, batch), *given)
            with layout.repeated(1):
                return with_automatic_axes(whole, *given)

        bound.__name__ = getattr(function, "__name__", "call")
        leaves, structure = jax.tree.flatten(dynamic)
        return bound, dynamic, (function, batch, *statics.values(), structure, *map(jax.typeof, leaves))

    def _resolved(self, bound: Callable[..., T], dynamic: list[Any], key: Hashable) -> Callable[..., T]:
        nodes, program = users_code(dynamic), None
        if (programs := _point_programs(nodes, dynamic)) is None:
            program, structure = traced_afresh(bound, *dynamic)
            programs, key = [program], tuple(map(jax.typeof, jax.tree.leaves((program, dynamic))))
        runs_now = not is_traced(dynamic, programs)  # and so is not differentiated
        key = key, runs_now, target.is_cpu(), *(each.code.evaluation if runs_now else each.code for each in programs)

        def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
            if nodes and runs_now and target.is_cpu():
                function = functools.partial(without_batched_lapack, function)
            return (self._cache or (CALLS if runs_now else TRACES)).get(key, lambda: jax.jit(function))

        if program is None:
            return compiled(bound)
        run, free = compiled(functools.partial(_run, program.code)), program.free
        return lambda *given: jax.tree.unflatten(structure, run(free, jax.tree.leaves(given)))

    def __call__(self, *arguments: P.args, **options: P.kwargs) -> T:
        bound, dynamic, key = self._split(arguments)
        with target.planned_for_arrays(dynamic):
            return self._resolved(bound, dynamic, key)(*dynamic, **options)

    def pinned(self) -> Callable[..., T]:
        """The function for a loop during which users' code does not change, and so is traced only once."""
        resolved: dict[Hashable, Callable[..., T]] = {}

        def call(*arguments: Any) -> T:
            bound, dynamic, key = self._split(arguments)
            with target.planned_for_arrays(dynamic):
                if key not in resolved:
                    resolved[key] = self._resolved(bound, dynamic, key)
                return resolved[key](*dynamic)

        return call


def _run(code: Any, free: list[Any], leaves: list[Any]) -> list[Any]:
    return Program(free, code)(*leaves)


def jit(*static_argnums: int, cache: Cache | None = None) -> Callable[[Callable[P, T]], Jitted[P, T]]:
    """The decorator for every function that a public call compiles, or that may be handed a user's function."""
    return lambda function: Jitted(function, static_argnums, cache)

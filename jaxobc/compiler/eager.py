"""Calls on concrete arrays, and their first derivatives, as programs of their own.

Within ``jax.grad`` a ``jit`` may have no options, and cannot come from disk. So a call there is given a derivative
that is one opaque linear step, and that step, or its transpose, runs later on concrete arrays too.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxobc.base.checks import is_traced
from jaxobc.base.memory import usable_cores
from jaxobc.base.types import T
from jaxobc.compiler import disk, layout, names
from jaxobc.compiler.cache import CALLS, Cache
from jaxobc.compiler.executables import Executable
from jaxobc.compiler.jaxprs import is_moving, operations
from jaxobc.compiler.programs import without_collection

Marks = tuple[bool, ...]

_DEBUGGING = "jax_disable_jit", "jax_debug_nans", "jax_debug_infs"  # only a jit heeds these


@jax.jit
def _constant() -> Any:
    return np.False_


def is_jitted() -> bool:
    """Whether what is called now is staged for later, as within a ``jit``. Even a constant is then traced."""
    return isinstance(_constant(), jax.core.Tracer)


def is_eager(leaves: Sequence[Any]) -> bool:
    """Whether a call would run now, and on one device."""
    shardings = (
        leaf.sharding for leaf in leaves if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
    )
    return (
        jax.sharding.get_abstract_mesh().empty
        and not any(getattr(jax.config, option) for option in _DEBUGGING)
        and all(each.num_devices == 1 and not isinstance(each, jax.NamedSharding) for each in shardings)
        and not is_jitted()
    )


def _place(leaf: Any) -> Any:
    """The device that an array is committed to."""
    return next(iter(leaf.devices())) if isinstance(leaf, jax.Array) and leaf.committed else None


def _default_device() -> Any:
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


def _key(identity: Hashable, leaves: Sequence[Any]) -> Hashable:
    return identity, *map(_place, leaves), names.settings()


def _run(function: Callable[..., T], identity: Hashable, leaves: Sequence[Any], cache: Cache) -> T:
    key = _key(identity, leaves)

    def trace() -> tuple[Any, dict[str, Any]]:
        traced = jax.jit(function).trace(*leaves)
        return traced, layout.call_options(operations(traced.jaxpr) * (layout.repeats.value or 1))

    def compiled() -> Callable[..., T]:
        device = next(filter(None, map(_place, leaves)), _default_device())
        # XLA splits a large kernel among the cores that it finds when it compiles.
        return Executable("", (key, usable_cores()), trace, [device]).ready()

    return cache.get(key, compiled)(*leaves)


def _moving(leaves: Sequence[Any]) -> tuple[Marks, Sequence[Any]] | None:
    """Which leaves the innermost derivative moves, and their values. None if there is no derivative."""
    seen = []
    probe = jax.custom_jvp(lambda *each: ())

    @functools.partial(probe.defjvp, symbolic_zeros=True)
    def _(primals: Any, tangents: Any) -> tuple[Any, Any]:
        seen.append((tuple(map(is_moving, primals, tangents)), primals))
        return (), ()

    probe(*leaves)
    return seen[0] if seen else None


def is_first_order(leaves: Sequence[Any]) -> bool:
    """Whether all that traces them is one derivative."""
    moving = _moving(leaves)
    return moving is not None and not is_traced(moving[1])


def _chosen(values: Sequence[T], marks: Marks) -> list[T]:
    return [*itertools.compress(values, marks)]


def _placed(chosen: Sequence[Any], marks: Marks, others: Sequence[Any]) -> list[Any]:
    given = iter(chosen)
    return [next(given) if mark else other for mark, other in zip(marks, others, strict=True)]


@dataclasses.dataclass(frozen=True, eq=False)
class _Derivative:
    """The derivative of a function's marked `outputs` in its marked `inputs`, at `primals`."""

    function: Callable[..., Any]
    identity: Hashable
    primals: Sequence[Any]
    inputs: Marks
    outputs: Marks
    types: list[Any]

    def _restricted(self, primals: Sequence[Any], outputs: Marks) -> Callable[..., list[Any]]:
        return lambda *moved: _chosen(jax.tree.leaves(self.function(*_placed(moved, self.inputs, primals))), outputs)

    def _applied(self, step: Callable[..., list[Any]], identity: Hashable, vectors: Sequence[Any]) -> list[Any]:
        count = len(self.primals)
        leaves = [*self.primals, *vectors]

        def flat(*leaves: Any) -> list[Any]:
            return step(leaves[:count], leaves[count:])

        if is_traced(vectors) or not is_eager(leaves):
            return flat(*leaves)
        return _run(flat, (self.identity, self.inputs, identity, *map(jax.typeof, vectors)), leaves, CALLS)

    def pushed(self, *tangents: Any) -> list[Any]:
        def push(primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
            return jax.jvp(self._restricted(primals, self.outputs), _chosen(primals, self.inputs), [*tangents])[1]

        return self._applied(push, "jvp", tangents)

    def pulled(self, cotangents: Sequence[Any]) -> list[Any]:
        """An output that nothing reads is left out, since its derivative may be infinite."""
        is_read = tuple(not isinstance(each, ad.Zero) for each in cotangents)
        outputs = tuple(_placed(is_read, self.outputs, self.outputs))

        def pull(primals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
            return [*jax.vjp(self._restricted(primals, outputs), *_chosen(primals, self.inputs))[1]([*cotangents])]

        return self._applied(pull, ("vjp", outputs), _chosen(cotangents, is_read))


def _pushed(*tangents: Any, derivative: _Derivative) -> list[Any]:
    return derivative.pushed(*tangents)


def _pulled(cotangents: Sequence[Any], *tangents: Any, derivative: _Derivative) -> list[Any]:
    pairs = zip(derivative.pulled(cotangents), tangents, strict=True)
    return [cotangent if ad.is_undefined_primal(tangent) else None for cotangent, tangent in pairs]


def _mapped(tangents: Sequence[Any], axes: Sequence[Any], *, derivative: _Derivative) -> tuple[list[Any], list[int]]:
    results = jax.vmap(derivative.pushed, tuple(axes))(*tangents)
    return results, [0] * len(results)


_linear_step = Primitive("jaxobc_derivative")
_linear_step.multiple_results = True
_linear_step.def_impl(_pushed)
_linear_step.def_abstract_eval(lambda *_, derivative: derivative.types)
ad.deflinear2(_linear_step, _pulled)
batching.primitive_batchers[_linear_step] = _mapped
mlir.register_lowering(_linear_step, mlir.lower_fun(_pushed))


def _moved_outputs(function: Callable[..., Any], identity: Hashable, primals: Sequence[Any], inputs: Marks) -> Marks:
    """Which outputs depend on the marked inputs.

    The others must have no tangent at all, or a guard further on would refuse a derivative that nobody asked for.
    """
    key = "moved outputs", inputs, _key(identity, primals)
    seen: list[Marks] = []

    def probed(primals: Sequence[Any], *moved: Any) -> None:
        results = jax.tree.leaves(function(*_placed(moved, inputs, primals)))
        seen.append((_moving(results) or [(False,) * len(results)])[0])

    def traced() -> Marks:
        with without_collection():
            jax.eval_shape(lambda *each: jax.vjp(functools.partial(probed, each), *_chosen(each, inputs))[0], *primals)
        return seen[0]

    return CALLS.get(key, lambda: disk.kept(names.name_of_program(key), traced))


def at_once(function: Callable[..., T], identity: Hashable, cache: Cache, *leaves: Any) -> T:
    """``function(*leaves)``, for leaves that are concrete or `is_first_order`. An identity fixes their types too."""
    if not is_traced(leaves):
        return _run(function, identity, leaves, cache)
    call = jax.custom_jvp(lambda *primals: _run(function, identity, primals, cache))

    @functools.partial(call.defjvp, symbolic_zeros=True)
    def _(primals: Any, tangents: Any) -> tuple[Any, Any]:
        result = call(*primals)
        values, structure = jax.tree.flatten(result)
        inputs = tuple(map(is_moving, primals, tangents))
        outputs = _moved_outputs(function, identity, primals, inputs)
        types = [jax.typeof(value).to_tangent_aval() for value in values]
        derivative = _Derivative(function, identity, primals, inputs, outputs, _chosen(types, outputs))
        moved = _linear_step.bind(*_chosen(tangents, inputs), derivative=derivative) if any(outputs) else []
        return result, jax.tree.unflatten(structure, _placed(moved, outputs, [*map(SymbolicZero, types)]))

    return call(*leaves)

"""A function as the program that it traces to now, which is how users' code is told apart.

JAX knows a function by its identity, and would reuse a trace after a variable that the function reads had changed.
"""

import contextlib
import dataclasses
import functools
import gc
import hashlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from jaxobc.base.checks import is_traced
from jaxobc.base.functions import is_ours, lasting_text
from jaxobc.base.types import is_key, pytree, static
from jaxobc.compiler.jaxprs import is_jaxpr, opened


class Summary(NamedTuple):
    """What identifies a program.

    Attributes:
        digest: Of its operations, shapes and constants. It is the same in the next process.
        callbacks: Its equations that call Python, which a trace cannot see into.
        rules: Its equations with a derivative or batching rule from outside this library, which is traced only on use.
    """

    digest: str
    callbacks: tuple[Any, ...]
    rules: tuple[Any, ...]


def array_digest(value: Any) -> str:
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"


_summaries: weakref.WeakKeyDictionary[Any, Summary] = weakref.WeakKeyDictionary()


def _summary(jaxpr: Any) -> Summary:
    """JAX caches the jaxprs of jitted functions, so most inner ones have been seen before."""
    if jaxpr not in _summaries:
        _summaries[jaxpr] = _summarised(opened(jaxpr), getattr(jaxpr, "consts", ()))
    return _summaries[jaxpr]


def _summarised(jaxpr: Any, constants: Any) -> Summary:
    numbers: dict[Any, int] = {}
    inner: list[Summary] = []

    def number(variable: Any) -> int | str:
        if isinstance(variable, Literal):
            return array_digest(variable.val)
        return numbers.setdefault(variable, len(numbers))

    def named(variables: Any) -> list[Any]:
        return [(str(each.aval), number(each)) for each in variables]

    def setting(value: Any) -> Any:
        if is_jaxpr(value):
            inner.append(_summary(value))
            return inner[-1].digest
        if isinstance(value, tuple | list):
            return [*map(setting, value)]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        return array_digest(value) if isinstance(value, np.ndarray | jax.Array) else lasting_text(repr(value))

    held = [None if each is None or is_traced(each) else array_digest(each) for each in constants]
    steps, callbacks, rules = [held, named([*jaxpr.constvars, *jaxpr.invars])], [], []
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        settings = {key: setting(params[key]) for key in sorted(params) if key != "name"}
        # A custom rule is known by the function that it belongs to.
        owners = [opened(each).debug_info for each in params.values() if name.startswith("custom_") and is_jaxpr(each)]
        wiring, context = named([*equation.invars, *equation.outvars]), repr(equation.ctx)
        steps.append([name, wiring, settings, context, [each.func_name for each in owners]])
        rules += [equation] * any(not is_ours(each.func_filename) for each in owners)
        callbacks += [equation] * ("callback" in params)
    return Summary(
        hashlib.sha256(repr([steps, named(jaxpr.outvars)]).encode()).hexdigest(),
        (*callbacks, *(equation for each in inner for equation in each.callbacks)),
        (*rules, *(equation for each in inner for equation in each.rules)),
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Code:
    """A jaxpr and its concrete constants, equal to another only if every use of them gives the same."""

    jaxpr: Any
    constants: tuple[Any, ...]  # None for one that is traced

    @functools.cached_property
    def summary(self) -> Summary:
        return _summarised(self.jaxpr, self.constants)

    @functools.cached_property
    def evaluation(self) -> Any:
        """Equal for programs that give the same values, whatever their derivatives."""
        return self.summary.digest, *(equation.params["callback"] for equation in self.summary.callbacks)

    @functools.cached_property
    def _identity(self) -> Any:
        return self.evaluation, *map(_rule_digest, self.summary.rules)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._identity == other._identity


def _rule_digest(equation: Any) -> object:
    """Of the derivative that an equation's rule gives now. One that cannot be traced equals no other."""

    def pulled_back(*operands: Any) -> Any:
        bind = functools.partial(equation.primitive.bind, **equation.primitive.get_bind_params(equation.params))
        results, pull = jax.vjp(lambda *each: [r for r in bind(*each) if r.dtype.kind == "f"], *operands)
        return [each for each in pull(results) if each.dtype.kind == "f"]

    if equation.primitive.name != "custom_vmap_call":
        with contextlib.suppress(Exception):
            return traced_afresh(pulled_back, *(variable.aval for variable in equation.invars))[0].code.evaluation
    return object()


@pytree
class Program:
    """A function from leaves to leaves. Its own leaves are the traced values that it closed over."""

    free: list[Any]
    code: Code = static()

    def __call__(self, *leaves: Any) -> list[Any]:
        free = iter(self.free)
        constants = [next(free) if each is None else each for each in self.code.constants]
        return jax.core.eval_jaxpr(self.code.jaxpr, constants, *leaves)


def traced_afresh(function: Callable[..., Any], *arguments: Any) -> tuple[Program, Any]:
    """The program that a function traces to now, and the tree structure of its result."""
    closed, shapes = jax.make_jaxpr(lambda *each: function(*each), return_shape=True)(*arguments)
    # NumPy arrays are copied, since they may yet be changed in place.
    constants = [None if is_traced(c) else c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
    free = [each for each in closed.consts if is_traced(each)]
    return Program(free, Code(closed.jaxpr, tuple(constants))), jax.tree.structure(shapes)


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Put off Python's cycle collector. A trace makes many objects that last, which it would walk in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()

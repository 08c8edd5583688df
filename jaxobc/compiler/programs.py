"""A function as the program that it traces to now, which is how users' code is told apart.

JAX knows a function by its identity, and would reuse a trace after a variable that the function reads had changed.
"""

import contextlib
import dataclasses
import enum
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
from jaxobc.base.contents import OPAQUE, contents_digest, joined_digest
from jaxobc.base.functions import lasting_text
from jaxobc.base.types import is_key, pytree, static
from jaxobc.compiler import layout
from jaxobc.compiler.jaxprs import has_foreign_rule, is_jaxpr, opened, rule_owners

# Parameters of an equation whose text says all.
_PLAIN = (type(None), int, float, complex, str, bytes, enum.Enum, np.generic, np.dtype, jax.core.ShapedArray)
_PLACEMENT = (jax.sharding.Sharding, jax.sharding.Mesh, jax.sharding.AbstractMesh, jax.sharding.PartitionSpec)
# Names of those that bear on no value, or are known otherwise: a callback by itself, a generator by its keys' type.
_INERT = ("in_shardings", "out_shardings", "devices", "policy", "effect", "callback", "impl")


class Fingerprint(NamedTuple):
    """What identifies a program.

    Attributes:
        digest: Of its operations, shapes and constants. It is the same in the next process.
        contents: Of the objects in its equations, whose text may leave something out. It may be `OPAQUE`.
        callbacks: Its equations that call Python, which a trace cannot see into.
        rules: Its equations with a derivative or batching rule from outside this library, which is traced only on use.
    """

    digest: str
    contents: str
    callbacks: tuple[Any, ...]
    rules: tuple[Any, ...]


def array_digest(value: Any) -> str:
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"


_summaries: weakref.WeakKeyDictionary[Any, Fingerprint] = weakref.WeakKeyDictionary()


def _summary(jaxpr: Any) -> Fingerprint:
    """JAX caches the jaxprs of jitted functions, so most inner ones have been seen before."""
    if jaxpr not in _summaries:
        _summaries[jaxpr] = _summarised(opened(jaxpr), getattr(jaxpr, "consts", ()))
    return _summaries[jaxpr]


def _is_operation(value: Any) -> bool:
    """Whether JAX expands it only when it compiles, as it does ``custom_root`` from 0.11.2 on."""
    return hasattr(value, "expand") and hasattr(value, "in_tree")


def _hides_code(value: Any) -> bool:
    """Whether it is such an operation, other than one of JAX's that has only plain parameters."""
    if not _is_operation(value):
        return False
    is_jaxs = type(value).__module__.startswith("jax.")
    return not (is_jaxs and all(isinstance(each, _PLAIN) for each in jax.tree.leaves(value.params)))


def _expansion(operation: Any, equation: Any) -> Fingerprint:
    def expanded(*operands: Any) -> Any:
        return operation.expand(*operation.in_tree.unflatten(operands))

    try:
        return traced_afresh(expanded, *(variable.aval for variable in equation.invars))[0].code.summary
    except Exception:
        return Fingerprint("", f"{OPAQUE}the operation {type(operation).__name__}", (), ())


def _summarised(jaxpr: Any, constants: Any) -> Fingerprint:
    numbers: dict[Any, int] = {}
    inner: list[Fingerprint] = []
    objects: list[str] = []

    def number(variable: Any) -> int | str:
        if isinstance(variable, Literal):
            return array_digest(variable.val)
        return numbers.setdefault(variable, len(numbers))

    def named(variables: Any) -> list[Any]:
        return [(str(each.aval), number(each)) for each in variables]

    def setting(value: Any, is_inert: bool) -> Any:
        if is_jaxpr(value):
            inner.append(_summary(value))
            return inner[-1].digest
        if isinstance(value, tuple | list):
            return [setting(each, is_inert) for each in value]
        if isinstance(value, np.ndarray | jax.Array):
            return array_digest(value)
        if not (is_inert or isinstance(value, _PLAIN + _PLACEMENT) or _is_operation(value)):
            objects.append(contents_digest(value))
        return sorted(map(repr, value)) if isinstance(value, set | frozenset) else lasting_text(repr(value))

    held = [None if each is None or is_traced(each) else array_digest(each) for each in constants]
    steps = [held, named([*jaxpr.constvars, *jaxpr.invars])]
    callbacks = []
    rules = []
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        params = equation.params
        is_custom = name.startswith("custom_")  # the objects in these are their rules
        settings = {key: setting(params[key], is_custom or key in _INERT) for key in sorted(params) if key != "name"}
        for operation in filter(_hides_code, params.values()):
            inner.append(_expansion(operation, equation))
            objects.append(inner[-1].digest)
            rules.append(equation)
        owners = rule_owners(equation)  # a custom rule is known by the function that it belongs to
        wiring = named([*equation.invars, *equation.outvars])
        context = repr(equation.ctx)
        steps.append([name, wiring, settings, context, [each.func_name for each in owners]])
        rules += [equation] * has_foreign_rule(equation)
        callbacks += [equation] * ("callback" in params)
    return Fingerprint(
        hashlib.sha256(repr([steps, named(jaxpr.outvars)]).encode()).hexdigest(),
        joined_digest([*objects, *(each.contents for each in inner)]),
        (*callbacks, *(equation for each in inner for equation in each.callbacks)),
        (*rules, *(equation for each in inner for equation in each.rules)),
    )


def python_digest(summary: Fingerprint) -> str:
    """Of a program's objects, and of the callbacks that give it values as they are now. It may be `OPAQUE`."""
    callbacks = [equation.params["callback"] for equation in summary.callbacks if equation.outvars]
    return joined_digest([summary.contents, contents_digest(callbacks)])


@dataclasses.dataclass(frozen=True, eq=False)
class Code:
    """A jaxpr and its concrete constants, equal to another only if every use of them gives the same."""

    jaxpr: Any
    constants: tuple[Any, ...]  # None for one that is traced

    def run(self, *leaves: Any) -> list[Any]:
        """Its results, from a value for each traced constant and then its arguments."""
        given = iter(leaves)
        constants = [next(given) if each is None else each for each in self.constants]
        return jax.core.eval_jaxpr(self.jaxpr, constants, *given)

    @functools.cached_property
    def summary(self) -> Fingerprint:
        return _summarised(self.jaxpr, self.constants)

    @functools.cached_property
    def evaluation(self) -> Any:
        """Equal for programs that give the same values, whatever their derivatives."""
        digest, contents, callbacks, _ = self.summary
        known = object() if contents.startswith(OPAQUE) else contents
        return digest, known, *(equation.params["callback"] for equation in callbacks)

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
        return self.code.run(*self.free, *leaves)


def traced_afresh(function: Callable[..., Any], *arguments: Any) -> tuple[Program, Any]:
    """The program that a function traces to now, and the tree structure of its result."""
    with layout.repeated(1):  # or the library's calls within would take this trace for a user's jit
        closed, shapes = jax.make_jaxpr(lambda *each: function(*each), return_shape=True)(*arguments)
    # NumPy arrays are copied, since they may yet be changed in place.
    constants = [None if is_traced(c) else c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
    free = [each for each in closed.consts if is_traced(each)]
    return Program(free, Code(closed.jaxpr, tuple(constants))), jax.tree.structure(shapes)


def result_shapes(function: Callable[..., Any], *arguments: Any) -> Any:
    """``jax.eval_shape``, which unrolls nothing."""
    with layout.repeated(1):
        return jax.eval_shape(function, *arguments)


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

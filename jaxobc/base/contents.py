"""A digest of all that a Python object holds and does, which is the same in the next process.

Installed code is known by the path that imports it. Other functions and classes are known by their bytecode and by
the values that they name, and other objects by what `pickle` would store.
"""

import copyreg
import dis
import functools
import hashlib
import sys
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxobc.base.functions import is_installed_module, looked_up
from jaxobc.base.types import is_key

OPAQUE = "?"
"""What stands for a digest, before the name of something that cannot be seen into. It equals nothing else."""

_LITERALS = (type(None), type(...), bool, int, float, complex, str, bytes)
_UNREAD = (
    "_abc_impl",  # a cache of subclasses
    "_sklearn_version",
)


class _Opaque(Exception):
    """Names what cannot be seen into."""


def _import_path(value: Any) -> str | None:
    """Of installed code. A ufunc does not say which module it is from."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    for module in ("numpy", "scipy.special") if isinstance(value, np.ufunc) else (getattr(value, "__module__", None),):
        if isinstance(name, str) and isinstance(module, str) and is_installed_module(module):
            is_builtin_type = isinstance(value, type) and module == "builtins"
            if looked_up(module, name) is value or is_builtin_type:
                return f"{module}.{name}"
    return None


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)


def _function(function: types.FunctionType) -> list[Any]:
    """Its code, and the variables that it reads. Of a user's module, those are the attributes that it names."""
    instructions = list(_instructions(function.__code__))
    words = {each.argval for each in instructions if isinstance(each.argval, str)}

    def named(value: Any, within: tuple[Any, ...] = ()) -> Any:
        if not isinstance(value, types.ModuleType) or is_installed_module(value.__name__):
            return value
        names = () if value in within else sorted(words & set(vars(value)))
        return {name: named(vars(value)[name], (*within, value)) for name in names}

    module = function.__globals__.get("__name__", "")
    scopes = {"LOAD_GLOBAL": function.__globals__, "IMPORT_NAME": sys.modules}
    read = [
        named(scopes[each.opname].get(each.argval))
        for each in ([] if is_installed_module(module) else instructions)
        if each.opname in scopes
    ]
    cells = [named(cell.cell_contents) for cell in function.__closure__ or ()]
    return [function.__code__, read, cells, function.__defaults__, function.__kwdefaults__, vars(function)]


def _class(kind: type) -> list[Any]:
    """Python's own notes on a class, such as its module and line, do not change what it does."""
    members = {name: each for name, each in vars(kind).items() if callable(each) or not name.startswith("__")}
    return [kind.__bases__, _state(members)]


def _state(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: attributes[name] for name in sorted(attributes) if name not in _UNREAD}


def _pickled(value: Any) -> list[Any]:
    reduced = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))(value)
    if isinstance(reduced, str):  # only a name, as for a cached function
        return [value.__wrapped__]
    make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if isinstance(state, dict) and all(isinstance(name, str) for name in state):
        state = _state(state)
        if any(kind.__module__.startswith("scipy.stats") for kind in type(value).__mro__):
            state.pop("_random_state", None)  # a copy of NumPy's global generator; a search passes its own
    return [make, arguments, state, list(items or ()), list(pairs or ())]


def _parts(value: Any) -> list[Any]:
    """The values that make up one."""
    match value:
        case list() | tuple() if type(value) in (list, tuple):
            return [*value]
        case dict() | types.MappingProxyType() if type(value) in (dict, types.MappingProxyType):
            return [*value.items()]
        case jax.Array():
            return [str(value.dtype), np.asarray(jax.random.key_data(value) if is_key(value) else value)]
        case np.ndarray() if type(value) is np.ndarray:
            if value.dtype.names:  # the padding between fields is arbitrary
                return [(name, value[name]) for name in value.dtype.names]
            numbers = value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest()
            return [str(value.dtype), value.shape, numbers]
        case types.ModuleType() if is_installed_module(value.__name__):
            return [value.__name__]
        case _ if callable(value) and (path := _import_path(value)):
            return [path]
        case types.FunctionType():
            return _function(value)
        case types.CodeType():
            signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return [signature, value.co_code, value.co_consts, value.co_names, value.co_exceptiontable]
        case type():
            return _class(value)
        case types.MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget, value.fset]
        case functools.cached_property():
            return [value.func]
        case staticmethod() | classmethod():
            return [value.__func__]
        case _ if type(value).__name__ == "PjitFunction":  # a copy of one has no __wrapped__
            return [value.__getstate__()["fun"]]
        case np.vectorize():
            return [value.pyfunc, value.otypes, value.excluded, value.signature]
        case jax.tree_util.PyTreeDef():
            return [value.node_data(), value.children()]
    return _pickled(value)


def contents_digest(value: Any) -> str:
    """Equal only for objects of equal contents. It starts with `OPAQUE` if some part cannot be seen into."""
    seen: dict[int, tuple[str, Any]] = {}  # each object is held, so that no other takes its id

    def of(value: Any, depth: int) -> str:
        if type(value) in _LITERALS:
            return repr(value)
        if id(value) not in seen:
            seen[id(value)] = f"cycle to {depth}", value
            is_set = type(value) in (set, frozenset)
            try:
                parts = [of(each, depth + 1) for each in (value if is_set else _parts(value))]
            except _Opaque:
                raise
            except Exception:
                raise _Opaque(type(value).__name__) from None
            text = repr([type(value).__name__, sorted(parts) if is_set else parts])
            seen[id(value)] = hashlib.sha256(text.encode()).hexdigest(), value
        return seen[id(value)][0]

    try:
        return of([value], 0)
    except _Opaque as error:
        return f"{OPAQUE}an object of type {error}"


def joined_digest(digests: list[str]) -> str:
    """One for several, which is opaque if any is."""
    opaque = [each for each in digests if each.startswith(OPAQUE)]
    return opaque[0] if opaque else hashlib.sha256(" ".join(digests).encode()).hexdigest()

"""Users' functions as arguments of compiled code, known by what they read as well as by what they are."""

import dis
import hashlib
import inspect
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def outer_values(function: types.FunctionType) -> list[Any]:
    """The defaults, enclosing variables and globals that a function reads and does not itself assign."""
    steps = list(_instructions(function.__code__))
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    values = {step.argval: function.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        values[name] = None if cell == types.CellType() else cell.cell_contents
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return defaults + [value for name, value in values.items() if name not in assigned]


class _Snapshot:
    """A function that equals another of the same code while both read the same things.

    JAX knows a function by its identity, and would reuse a trace after a loop had rebound a variable that it reads.
    Changes inside a list, dict or other object are still not seen.
    """

    def __init__(self, function: types.FunctionType) -> None:
        self.function, self.__name__ = function, function.__name__
        self._held: list[Any] = []  # so that no identity in the key is reused
        self._key = self._of(function, ())

    def _of(self, value: Any, within: tuple[Any, ...]) -> Any:
        if isinstance(value, int | float | str | np.generic):
            return type(value), repr(value)
        if isinstance(value, np.ndarray):
            return value.shape, value.dtype, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, tuple):
            return type(value), *(self._of(each, within) for each in value)
        if inspect.isfunction(value) and value not in within and value.__globals__ is self.function.__globals__:
            return value.__code__, *(self._of(each, (*within, value)) for each in outer_values(value))
        self._held.append(value)
        return id(value)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Snapshot) and self._key == other._key


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """A callable that JAX can take as an argument: a plain function has no leaves, and a pytree keeps its own."""
    if any(leaf is function for leaf in jax.tree.leaves(function)):
        function = jax.tree_util.Partial(function)
    if isinstance(function, jax.tree_util.Partial) and inspect.isfunction(function.func):
        return jax.tree_util.Partial(_Snapshot(function.func), *function.args, **function.keywords)
    return function


def is_users_function(function: Any) -> bool:
    """Whether something can be called, and is not one of the library's factories passed without its call."""
    is_ours = str(getattr(function, "__module__", "")).startswith("jaxobc.")
    return callable(function) and not (is_ours and str(getattr(function, "__name__", "")).isidentifier())


def lasting_text(value: Any) -> str:
    """An object's text without memory addresses, which would differ in the next process."""
    return re.sub(r" at 0x\w+", "", str(value))

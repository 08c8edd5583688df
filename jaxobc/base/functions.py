"""Telling users' functions from the library's, and making them arguments that JAX can take."""

import functools
import re
import site
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """A callable that JAX can take as an argument: a plain function has no leaves, and a pytree keeps its own."""
    is_leaf = any(leaf is function for leaf in jax.tree.leaves(function))
    return jax.tree_util.Partial(function) if is_leaf else function


def is_users_function(function: Any) -> bool:
    """Whether something can be called, and is not one of the library's factories passed without its call."""
    is_factory = str(getattr(function, "__module__", "")).startswith("jaxobc.")
    return callable(function) and not (is_factory and str(getattr(function, "__name__", "")).isidentifier())


def is_ours(file: str | None) -> bool:
    return Path(file or "").is_relative_to(Path(__file__).parent.parent)


@functools.cache
def _is_installed(file: str | None) -> bool:
    roots = *site.getsitepackages(), site.getusersitepackages()
    return is_ours(file) or any(Path(file or "").is_relative_to(root) for root in roots)


def is_installed_module(name: str) -> bool:
    """Whether it is Python's, this library's or an installed package's, and so does not change as its user works."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return name != "__main__" and (name.partition(".")[0] in sys.stdlib_module_names or _is_installed(file))


def looked_up(module: str, qualified_name: str) -> Any:
    """What a dotted name stands for in a module that is already imported, or None."""
    found = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def lasting_text(value: Any) -> str:
    """An object's text without memory addresses, which would differ in the next process."""
    return re.sub(r" at 0x\w+", "", str(value))


def is_library_type(kind: type) -> bool:
    return kind.__module__.startswith("jaxobc.")


def callers_level() -> int:
    """The `stacklevel` at which a warning points at the code that called the library."""
    return next(
        level
        for level, (frame, _) in enumerate(traceback.walk_stack(sys._getframe()))
        if not is_ours(frame.f_code.co_filename)
    )

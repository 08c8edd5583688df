"""What a hand-written kernel computes, in plain terms that the unrolling pass can read in its place."""

from collections.abc import Callable
from typing import Any, TypeVar

from jaxobc.compiler.jaxprs import inner_jaxprs, opened

F = TypeVar("F", bound=Callable[..., Any])

_DEFINITIONS: dict[str, Callable[..., Any]] = {}


def defined_as(definition: Callable[..., Any]) -> Callable[[F], F]:
    """Say that a function has the value of `definition`, which may use only operations that the pass has rules for.

    Apply ``custom_vmap`` to the result, or ``custom_jvp`` if it is elementwise. No transformation then changes what
    its operands mean. The function must hold no NumPy array: JAX would make it an operand.
    """

    def declared(kernel: F) -> F:
        kernel.__name__ = kernel.__qualname__ = f"defined_as_{definition.__name__}"
        if _DEFINITIONS.setdefault(kernel.__name__, definition) is not definition:
            raise ValueError(f"A definition is known by its name, and two are called {definition.__name__}.")
        return kernel

    return declared


def definition_of(equation: Any) -> Callable[..., Any] | None:
    if equation.primitive.name not in ("custom_vmap_call", "custom_jvp_call"):
        return None
    return _DEFINITIONS.get(opened(next(inner_jaxprs(equation))).debug_info.func_name)

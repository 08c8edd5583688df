"""Guards that turn a derivative that would be wrong into an error."""

import functools
from typing import Any, NoReturn, TypeVar

import jax

T = TypeVar("T")


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _refused(tree: Any, message: str) -> Any:
    return tree


@_refused.defjvp
def _raise(message: str, primals: Any, tangents: Any) -> NoReturn:
    raise NotImplementedError(message)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _once(tree: Any, message: str) -> Any:
    return tree


@_once.defjvp
def _pass_once(message: str, primals: Any, tangents: Any) -> tuple[Any, Any]:
    return _refused(primals[0], message), tangents[0]


def no_derivative(tree: T, message: str) -> T:
    """The identity, which raises `NotImplementedError` if it is differentiated."""
    return _refused(tree, message)


def no_second_derivative(tree: T, message: str) -> T:
    """The identity, which raises `NotImplementedError` if it is differentiated twice."""
    return _once(tree, message)

"""Derivative rules: guards that turn a wrong derivative into an error, and a cheaper right one."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxobc.base.types import T
from jaxobc.numerics.tensors import stored

COUNT_HAS_NO_GRADIENT = (
    "A count of mistakes on given points is a step function, whose zero derivative says nothing. Differentiate "
    "estimate_error, the true error under a population, or a log loss from jaxobc.objectives."
)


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


def no_derivative_of_choice(probabilities: T) -> T:
    """Probabilities that a discrete draw is made from, which would otherwise get a zero derivative."""
    return _refused(
        probabilities,
        "A label, bin or member is drawn from these probabilities, so the pathwise derivative in them is zero and "
        "wrong. Stop their gradient, or use stratified sampling or an exact route.",
    )


def with_stored_slopes(function: Callable[..., Array]) -> Callable[..., Array]:
    """An elementwise function whose partial derivatives are each one kernel, by forward mode.

    Reverse mode through a long formula keeps every intermediate, and XLA compiles each with all that leads to it.
    """
    wrapped = jax.custom_jvp(function)

    @functools.partial(wrapped.defjvp, symbolic_zeros=True)
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        def slope(place: int) -> Array:
            def along(moved: Array) -> Array:
                return function(*primals[:place], moved, *primals[place + 1 :])

            return stored(jax.jvp(along, (primals[place],), (jnp.ones_like(primals[place]),))[1])

        value = wrapped(*primals)
        terms = (slope(place) * step for place, step in enumerate(tangents) if not isinstance(step, SymbolicZero))
        return value, sum(terms, jnp.zeros_like(value))

    return wrapped

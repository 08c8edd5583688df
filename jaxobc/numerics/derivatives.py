"""Guards that turn a derivative that would be wrong into an error."""

import functools
from typing import Any, NoReturn

import jax

from jaxobc.base.types import T

COUNT_HAS_NO_GRADIENT = (
    "This error is a sampled count of mistakes, whose pathwise derivative is zero and wrong. Differentiate an "
    "error that has an exact route, or bayes_error, or estimate_error(model) with no classifier."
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

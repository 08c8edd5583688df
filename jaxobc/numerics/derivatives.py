"""Derivative rules: guards that turn a wrong derivative into an error, and a cheaper right one."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxobc.base.checks import is_traced
from jaxobc.base.types import T
from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.jaxprs import is_moving
from jaxobc.compiler.sealing import sealed

COUNT_HAS_NO_GRADIENT = (
    "A count of mistakes on given points is a step function, whose zero derivative says nothing. Differentiate "
    "estimate_error, the true error under a population, or a log loss from jaxobc.objectives."
)
DRAWS_HAVE_ONE_DERIVATIVE = (
    "This mean over drawn populations or samples has a first derivative only. Take finite differences of the gradient, "
    "with one key."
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


@functools.partial(_once.defjvp, symbolic_zeros=True)
def _pass_once(message: str, primals: Any, tangents: Any) -> tuple[Any, Any]:
    def tied(value: Array, step: Any) -> Any:
        """The step, made to depend on its value. JAX drops a refusal that the derivative does not read."""
        return step * (1 + value.ravel()[:0].sum()) if is_moving(value, step) else step

    refused = no_further_derivative(primals[0], message)
    return refused, jax.tree.map(tied, refused, tangents[0])


def no_derivative(tree: T, message: str) -> T:
    """The identity, which raises `NotImplementedError` if it is differentiated."""
    return _refused(tree, message)


def no_further_derivative(primals: T, message: str) -> T:
    """`no_derivative`, within a derivative rule."""
    return sealed(lambda tree: _refused(tree, message), primals)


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


@jax.custom_jvp
def undefined_slope(values: Array, at: Array) -> Array:
    """The identity, whose derivative is lost at some entries. It raises there, or under ``jit`` is NaN."""
    return values


@undefined_slope.defjvp
def _undefined_slope_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, at = primals
    if not is_traced(at) and at.any():
        raise NotImplementedError(
            "This derivative is not available at a weight or probability of exactly 0. Use a small positive one, or "
            "stop its gradient."
        )
    # A linear map with a transpose of its own, so that in forward mode an entry that does not move does no harm.
    return values, jax.lax.custom_linear_solve(
        lambda step: step,
        tangents[0],
        lambda _, step: jnp.where(at & (step != 0), np.nan, step),
        lambda _, slope: jnp.where(at, np.nan, slope),
    )


def with_materialized_slopes(function: Callable[..., Array]) -> Callable[..., Array]:
    """An elementwise function whose partial derivatives are each one kernel, by forward mode.

    Reverse mode through a long formula keeps every intermediate, and XLA compiles each with all that leads to it.
    """
    wrapped = jax.custom_jvp(function)

    @functools.partial(wrapped.defjvp, symbolic_zeros=True)
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        def slope(place: int) -> Array:
            def along(moved: Array) -> Array:
                return function(*primals[:place], moved, *primals[place + 1 :])

            return materialize(jax.jvp(along, (primals[place],), (jnp.ones_like(primals[place]),))[1])

        value = wrapped(*primals)
        terms = (slope(place) * step for place, step in enumerate(tangents) if not isinstance(step, SymbolicZero))
        return value, sum(terms, jnp.zeros_like(value))

    return wrapped


@jax.custom_jvp
def likelihood_ratio(log_density: Array) -> Array:
    """A density over its present value: 1. Times a function of a fixed draw, it is the score-function estimator."""
    one = jnp.ones_like(log_density)
    return jnp.where(log_density > 0, one, one)  # under vmap it must be batched, as its tangent is


@likelihood_ratio.defjvp
def _likelihood_ratio_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    ratio = sealed(likelihood_ratio, *primals)
    return ratio, ratio * tangents[0]

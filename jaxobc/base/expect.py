"""Checks of the arguments that are populations, models and classifiers, and of what their methods return."""

from functools import singledispatch
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Thing
from jaxobc.base.types import map_floats


@singledispatch
def is_batch(thing: Thing) -> bool:
    """Whether the leaves have extra leading axes, as they do on coming out of ``vmap``."""
    return np.ndim(getattr(thing, "c", 0)) > 1


K = TypeVar("K", bound=Thing)


_MAKERS = {
    "Model": "gaussian_model or update",
    "Population": "gaussian_population, draw_population or effective",
    "Classifier": "optimal_classifier, bayes_classifier or linear_classifier",
}
_OF_AN_ESTIMATOR = " The estimator has its own error_, diagnostics() and forecast(), and its model is posterior_."


def expect(name: str, value: K, *kinds: type) -> K:
    """Require an argument to be one model, population or classifier, and not a batch of them."""
    if not isinstance(value, kinds):
        wanted = " or ".join(f"a {kind.__name__.lower()} (from {_MAKERS[kind.__name__]})" for kind in kinds)
        advice = _OF_AN_ESTIMATOR * hasattr(type(value), "posterior_")
        raise ValueError(f"{name} must be {wanted}, not a {type(value).__name__}.{advice}")
    if is_batch(value):
        raise ValueError(f"{name} is a batch. A call takes one problem: map it over the batch with jax.vmap.")
    return value


def expect_match(name: str, value: Thing, other_name: str, other: Thing) -> None:
    """Require a thing to have another's classes, and to take its points."""
    if value.classes != other.classes or not value.space.holds(other.space):
        raise ValueError(
            f"{name} has {value.classes} classes and {value.space}, "
            f"but {other_name} has {other.classes} classes and {other.space}."
        )


def returned_array(thing: Thing, method: str, value: Any, like: jax.ShapeDtypeStruct, meaning: str) -> Array:
    """What a user's method returned, checked for its shape and cast."""
    name = f"What {type(thing).__name__}.{method} returns"
    if value is None:
        raise ValueError(f"{name} must be an array, not None.")
    return checks.shaped(name, jnp.asarray(value), like.shape, meaning).astype(like.dtype)


def returned_thing(thing: Thing, method: str, value: Any, kind: type) -> Any:
    """The population or model that a user's method returned, checked against its source and in its precision."""
    name = f"What {type(thing).__name__}.{method} returns"
    expect_match(name, expect(name, value, kind), "the model", thing)
    return value if value.dtype == thing.dtype else map_floats(lambda leaf: leaf.astype(thing.dtype), value)

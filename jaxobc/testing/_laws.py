"""The comparisons that the laws are made of."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.base.things import defines, holds_users_thing, wrapped
from jaxobc.base.types import is_float
from jaxobc.compiler.batching import in_batches
from jaxobc.compiler.calls import jit
from jaxobc.models.mappings import marginal
from jaxobc.protocols import Model, Population

Z = 6.0
"""Standard errors past which a mean is not 0. By chance that happens to 2 in a thousand million."""


def can_draw(thing: Population | Model) -> bool:
    """A sampler may be written for a key, or for declared noise."""
    return defines(thing, "sample") or defines(thing, "sample_from")


def samplers(thing: Population | Model) -> dict[str, Callable[..., Any]]:
    """Its ways to draw, by name, as functions of the thing and a key. The library takes the first."""
    wrapped(thing).declared_noise()  # refuses a bad declaration
    found: dict[str, Callable[..., Any]] = {}
    if defines(thing, "declared_noise"):
        found["sample_from"] = Model.sample if isinstance(thing, Model) else Population.sample
    if defines(thing, "sample"):
        found["sample"] = type(thing).sample
    return found


def some_marginal(thing: Population | Model) -> tuple[Any, list[int]] | None:
    """A user's thing on one or two of its features, out of order, and those features; None if it has no marginal."""
    if not holds_users_thing(thing) or thing.space.shape in ((), (1,)):
        return None
    last = thing.space.shape[0] - 1
    features = [last, 0] if last > 1 else [last]
    try:
        return marginal(thing, features), features
    except ValueError:
        return None


def require(ok: Any, law: str) -> None:
    if not np.all(ok):
        raise AssertionError(law)


def require_no_nan(tree: Any, law: str) -> None:
    require([not np.isnan(leaf).any() for leaf in jax.tree.leaves(tree) if is_float(leaf)], law)


def require_close(found: Any, expected: Any, law: str) -> None:
    """That two pytrees agree up to rounding, on the scale of each leaf."""
    require_no_nan((found, expected), f"{law} Some values are NaN.")
    try:
        chex.assert_trees_all_equal_structs(found, expected)
        for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            tolerance = 4 * float(jnp.finfo(other.dtype).eps) ** 0.5 if is_float(other) else 0
            size = np.max(np.abs(other), initial=1e-3, where=np.isfinite(other))
            chex.assert_trees_all_close(one, other, rtol=tolerance, atol=tolerance * size / 4)
    except AssertionError as error:
        raise AssertionError(law) from error


def require_zero_mean(terms: np.ndarray, law: str, allowance: Any = 0.0) -> None:
    """That each column of independent rows has mean 0. The standard error allows for a few unseen rare events."""
    terms = np.asarray(terms, float).reshape(len(terms), -1)
    require(np.isfinite(terms), f"{law} Some values are not finite.")
    mean = terms.mean(0)
    stderr = np.hypot(terms.std(0) / len(terms) ** 0.5, 2 * abs(terms).max() / len(terms))
    excess = (abs(mean) - allowance) / np.maximum(stderr, 1e-7)
    worst = excess.argmax()
    require(excess[worst] <= Z, f"{law} A mean that should be 0 is {mean[worst]:.3g} ± {stderr[worst]:.2g}.")


def require_transformable(name: str, method: Callable[..., Any], thing: Any, *arguments: Any) -> None:
    """That ``method(thing, *arguments)`` is the same under ``jit``, and under ``vmap`` over the thing."""
    eager = method(thing, *arguments)
    require_no_nan(eager, f"{name} gives NaN.")
    try:
        jitted = jax.jit(lambda *each: method(*each))(thing, *arguments)
        pair = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), thing)
        mapped = jax.jit(jax.vmap(lambda each: method(each, *arguments)))(pair)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise AssertionError(f"{name} does not work under jit and vmap: {str(error).splitlines()[0]}") from error
    require_close(jitted, eager, f"{name} gives another result under jit.")
    require_close(jax.tree.map(lambda leaf: leaf[1], mapped), eager, f"{name} gives another result under vmap.")


@jit(0)
def _mapped(function: Callable[..., Any], thing: Any, rows: tuple[Any, ...]) -> Any:
    return in_batches(lambda row: function(thing, *row), rows)


def for_rows(function: Callable[..., Any], thing: Any, *rows: Any) -> Any:
    """``function(thing, *row)`` for each row, in NumPy."""
    return jax.device_get(_mapped(function, thing, rows))

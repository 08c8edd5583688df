"""Densities and class probabilities of a population, at many points."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxobc.base import checks
from jaxobc.base.data import as_points
from jaxobc.base.protocols import Population, Thing, expect
from jaxobc.base.types import Data, Tensor
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.special import masked_log


def log_joint(population: Population, x: Tensor, observed: Tensor | None = None) -> Tensor:
    """log c + log f(x | y), up to a common term; minus infinity for a class of probability 0."""
    log_c = tx.apply(masked_log, population.c)
    return (log_c - log_c.max()) + population.supported().relative_log_density(x, observed)


def log_posterior(population: Population, x: Tensor, observed: Tensor | None = None) -> Tensor:
    """log P(y | x)."""
    joint = log_joint(population, x, observed)
    joint = joint - jax.lax.stop_gradient(joint.max())
    return joint - jnp.log(tx.exp(joint).sum())


def posterior(population: Population, x: Tensor, observed: Tensor | None = None) -> Tensor:
    """P(y | x)."""
    joint = log_joint(population, x, observed)
    odds = tx.exp(joint - jax.lax.stop_gradient(joint.max()))
    return odds / odds.sum()


@jax.jit(static_argnums=0)
def _mapped(query: Callable[..., Tensor], thing: Thing, x: Array, observed: Array | None) -> Array:
    shape, thing = thing.space.shape, thing.unrolled()
    batch = x.shape[: x.ndim - len(shape)]
    each = observed is not None and observed.ndim > 1
    flat = (math.prod(batch), *shape)

    def one(point: Array, mask: Array | None) -> Array:
        return tx.pack(query(thing, point, mask))

    masks = observed.reshape(flat) if observed is not None and each else observed
    values = jax.vmap(one, (0, 0 if each else None))(x.reshape(flat), masks)
    return values.reshape(batch + values.shape[1:])


def at_points(query: Callable[[Any, Tensor, Tensor | None], Tensor], thing: Thing, x: Data, observed: Data) -> Array:
    """Check points and evaluate ``query(thing, point, observed)`` at each."""
    x, observed = as_points(x, observed, thing.space, thing.dtype)
    result = _mapped(query, thing, x, observed)
    if checks.is_marked(result):
        thing.check()
        mask = None if observed is None else jnp.broadcast_to(observed, x.shape).reshape(-1, *thing.space.shape)
        thing.check_points(x.reshape(-1, *thing.space.shape), mask)
    return checks.explained(result)


def _log_density(population: Population, x: Tensor, observed: Tensor | None) -> Tensor:
    return tx.poison(population.log_density(x, observed), jnp.isfinite(x).all() & population.contains(x, observed))


def log_density(population: Population, x: Data, *, observed: Data = None) -> Float[Array, "... K"]:
    """The log density log f(x | y) of every class.

    Args:
        population: A population. For a model's predictive density, pass ``effective(model)``.
        x: Points, (..., D); bins, (...), for a discrete population.
        observed: A boolean mask, (D,) or the shape of x. The other features are integrated out, and may be NaN.
    """
    return at_points(_log_density, expect("population", population, Population), x, observed)

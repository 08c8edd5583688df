"""Densities and class probabilities of a population, at many points."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxobc.base import checks
from jaxobc.base.data import as_points
from jaxobc.base.expect import expect
from jaxobc.base.frames import require_same_order
from jaxobc.base.poison import poison
from jaxobc.base.things import Thing, wrapped
from jaxobc.base.types import Data
from jaxobc.compiler.batching import at_each_point
from jaxobc.compiler.calls import jit
from jaxobc.numerics import extremes
from jaxobc.numerics.special import masked_log
from jaxobc.numerics.sums import log_normalised, scaled_products
from jaxobc.populations.exposed import as_exposures, for_row
from jaxobc.protocols import Population


def log_joint(population: Population, x: Array, observed: Array | None = None) -> Array:
    """log c + log f(x | y), up to a common term; minus infinity for a class of probability 0."""
    log_c = masked_log(population.c / -extremes.lowest(-population.c))
    return log_c + population.fill_empty_classes().relative_log_density(x, observed)


def joint(population: Population, x: Array, observed: Array | None = None) -> tuple[Array, Array]:
    """c f(x | y) up to a common factor, as a part that may be 0 and the log of the rest."""
    population = population.fill_empty_classes()
    if (table := population.bin_table()) is None:
        return population.c, population.relative_log_density(x, observed)
    return population.c * poison(table[:, x], x >= 0), jnp.zeros_like(population.c)


def log_posterior(population: Population, x: Array, observed: Array | None = None) -> Array:
    """log P(y | x)."""
    return log_normalised(*joint(population, x, observed))


def posterior(population: Population, x: Array, observed: Array | None = None) -> Array:
    """P(y | x)."""
    odds, _ = scaled_products(*joint(population, x, observed))
    return odds / odds.sum()


@jit(0)
def _mapped(
    query: Callable[..., Array], thing: Thing, x: Array, observed: Array | None, exposure: Array | None
) -> Array:
    """`exposure` is a scalar, or one for each point."""
    if exposure is not None:  # whatever an exposure makes a family tabulate is then done once, not for each point
        thing = for_row(thing, jnp.ones((), exposure.dtype) if exposure.ndim else exposure)
    shape = thing.space.shape
    batch = x.shape[: x.ndim - len(shape)]
    mask_per_point = observed is not None and observed.ndim > 1
    flat = (math.prod(batch), *shape)

    def one(row: tuple[Array, Array | None, Array | None]) -> Array:
        point, mask, own_exposure = row
        return query(for_row(thing, own_exposure), point, mask if mask_per_point else observed)

    masks = observed.reshape(flat) if observed is not None and mask_per_point else None
    exposures = exposure.ravel() if exposure is not None and exposure.ndim else None
    values = at_each_point(one, (x.reshape(flat), masks, exposures), thing)
    return values.reshape(batch + values.shape[1:])


def at_points(
    query: Callable[[Any, Array, Array | None], Array], thing: Thing, x: Data, observed: Data, exposure: Data = None
) -> Array:
    """Check points and evaluate ``query(thing, point, observed)`` at each, with the thing at the point's exposure."""
    require_same_order(x=x, exposure=exposure)
    x, observed = as_points(x, observed, thing.space, thing.dtype)
    if exposure is not None:
        batch = x.shape[: x.ndim - len(thing.space.shape)] if checks.numbers("exposure", exposure).ndim else ()
        exposure = as_exposures(exposure, batch, thing.dtype)
    result = _mapped(query, thing, x, observed, exposure)
    if checks.is_marked(result):
        thing = wrapped(thing)
        thing.diagnose()
        mask = None if observed is None else jnp.broadcast_to(observed, x.shape).reshape(-1, *thing.space.shape)
        thing.diagnose_points(x.reshape(-1, *thing.space.shape), mask)
    return checks.explained(result)


def _log_density(population: Population, x: Array, observed: Array | None) -> Array:
    return poison(population.log_density(x, observed), jnp.isfinite(x).all() & population.in_support(x, observed))


def log_density(
    population: Population, x: Data, *, observed: Data = None, exposure: Data = None
) -> Float[Array, "... K"]:
    """The log density of each class at the given points.

    The result is log f(x | y), of shape (..., K).

    Args:
        population: A population. For a model's predictive density, pass ``effective(model)``.
        x: Points, (..., D); bins, (...), for a discrete population.
        observed: A boolean mask, (D,) or the shape of x. The other features are integrated out, and may be NaN.
        exposure: For counts, each point's size factor: a scalar or (...). 1 by default.

    Raises:
        ValueError: If a point has the wrong features or is not finite where it is observed.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> print(*(f"{value:.3f}" for value in obc.log_density(population, [0])))
        -0.919 -2.919
    """
    return at_points(_log_density, expect("population", population, Population), x, observed, exposure)

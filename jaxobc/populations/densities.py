"""What queries may ask of a population beyond its density. Each default is right for any population."""

from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Population, Thing
from jaxobc.compiler.closures import is_users_thing
from jaxobc.populations.base import class_log_densities


@singledispatch
def relative_log_density(population: Population, x: Array, observed: Array | None = None) -> Array:
    """`log_density` up to a term common to the classes, which can keep far points from cancelling."""
    return class_log_densities(population, x, observed)


@singledispatch
def in_support(population: Population, x: Array, observed: Array | None = None) -> Array:
    """Whether a point is within the domain of some class. Outside, its log density is minus infinity."""
    return jnp.asarray(True)


@singledispatch
def fill_empty_classes(population: Population) -> Any:
    """The population with a stand-in density for any undefined class of probability 0."""
    return population


@singledispatch
def bin_table(population: Population) -> Array | None:
    """P(bin | class), (K, bins), or None if the points are not bins."""
    if (bins := population.space.bins) is None or type(population).log_density is Population.log_density:
        return None
    return jnp.exp(
        jax.vmap(lambda x: class_log_densities(population, x), out_axes=1)(jnp.arange(bins, dtype=jnp.int32))
    )


@singledispatch
def diagnose_points(thing: Thing, x: Array, observed: Array | None) -> None:
    """Raise a `ValueError` that says why these concrete points, (n, ...), cannot be handled, if they cannot."""


def check_densities(population: Population, x: Array) -> None:
    """Raise for the first of these concrete points at which a user's densities are undefined, or all 0."""
    logs = np.asarray(jax.vmap(lambda point: class_log_densities(population, point))(x))
    checks.require(~np.isnan(logs), lambda row, _: f"log_density gives NaN at the point {np.asarray(x[row])}.")
    checks.require(
        ((logs > -np.inf) & (np.asarray(population.c) > 0)[None]).any(1),
        lambda row: f"The point {np.asarray(x[row])} has density 0 in every class, so it has no class.",
    )


@diagnose_points.register
def _(population: Population, x: Array, observed: Array | None) -> None:
    if is_users_thing(population):
        check_densities(population, x)

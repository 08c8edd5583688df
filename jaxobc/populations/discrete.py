"""Discrete populations."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.checks import check_defined, diagnose, require_no_nan
from jaxobc.base.data import as_class_probabilities
from jaxobc.base.frames import in_label_order
from jaxobc.base.poison import poison
from jaxobc.base.protocols import Population
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data
from jaxobc.numerics.derivatives import no_derivative_of_choice
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.noise import Uniform
from jaxobc.numerics.special import masked_log
from jaxobc.populations.base import BuiltinPopulation
from jaxobc.populations.densities import bin_table, diagnose_points, fill_empty_classes


def check_possible(population: Population, x: Array) -> None:
    """Raise if a discrete population gives one of these bins no probability."""
    mass = np.nansum(np.asarray(population.c)[:, None] * np.asarray(bin_table(population)), 0)
    checks.require(
        mass[np.asarray(x)] > 0,
        lambda i: f"Bin {x[i]} has probability 0 in every class, so its class probabilities are undefined.",
    )


class DiscretePopulation(BuiltinPopulation):
    """Classes with probabilities `c`, (K,), and bin probabilities `p`, (K, bins)."""

    c: Array
    p: Array

    @property
    def space(self) -> Space:
        return Space((), self.p.shape[-1])

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        return masked_log(poison(self.p[:, x], x >= 0))

    def noise(self) -> Any:
        return {"bin": Uniform()}

    def point(self, y: Array, noise: Any) -> Array:
        p = no_derivative_of_choice(self.p)
        return jnp.where(jnp.isnan(p.sum(1))[y], -1, category(p, noise["bin"], y))


def as_bin_table(name: str, value: Data) -> Any:
    array = checks.numbers(name, in_label_order(value, 2))
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(f"{name} must have shape (classes, bins), but has shape {array.shape}.")
    return array


def discrete_population(*, c: Data = None, p: Data) -> DiscretePopulation:
    """A population whose points are integer bins.

    Args:
        c: Class probabilities, (K,). Equal by default.
        p: P(bin | class), (K, bins). Each row sums to 1.

    Raises:
        ValueError: If the shapes disagree, or `c` or a row of `p` does not sum to 1.

    Examples:
        >>> print(f"{obc.bayes_error(obc.discrete_population(p=[[0.7, 0.3], [0.2, 0.8]])).value:.2f}")
        0.25
    """
    dtype = checks.float_dtype(c, p)
    p = as_bin_table("p", p)
    return DiscretePopulation(
        as_class_probabilities(c, len(p), dtype), checks.cast(p, dtype, checks.probabilities("p", p, dtype))
    )


@diagnose.register
def _(population: DiscretePopulation) -> None:
    check_defined(population.c, population.p)
    require_no_nan(population)


@fill_empty_classes.register
def _(population: DiscretePopulation) -> DiscretePopulation:
    undefined = (population.c[:, None] <= 0) & jnp.isnan(population.p)
    return dataclasses.replace(population, p=jnp.where(undefined, 1 / population.p.shape[-1], population.p))


@bin_table.register
def _(population: DiscretePopulation) -> Array:
    return population.p


@diagnose_points.register
def _(population: DiscretePopulation, x: Array, observed: Array | None) -> None:
    check_possible(population, x)

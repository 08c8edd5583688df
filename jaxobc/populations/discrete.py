"""Discrete populations."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_class_probabilities
from jaxobc.base.checks import check_defined, require_no_nan
from jaxobc.base.frames import in_label_order
from jaxobc.base.poison import poison
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data
from jaxobc.numerics.derivatives import no_derivative_of_choice
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.noise import Uniform
from jaxobc.numerics.special import masked_log
from jaxobc.protocols import Population


def check_possible(population: Population, x: Array) -> None:
    """Raise if a discrete population gives one of these bins no probability."""
    mass = np.nansum(np.asarray(population.c)[:, None] * np.asarray(population.bin_table()), 0)
    checks.require(
        mass[np.asarray(x)] > 0,
        lambda i: f"Bin {x[i]} has probability 0 in every class, so its class probabilities are undefined.",
    )


class DiscretePopulation(Population):
    """Classes with probabilities `c`, (K,), and bin probabilities `p`, (K, bins)."""

    c: Array
    p: Array

    @property
    def space(self) -> Space:
        return Space((), self.p.shape[-1])

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        return masked_log(poison(self.p[:, x], x >= 0))

    def bin_table(self) -> Array:
        return self.p

    def declared_noise(self) -> Any:
        return {"bin": Uniform()}

    def sample_from(self, y: Array, noise: Any) -> Array:
        p = no_derivative_of_choice(self.p)
        return jnp.where(jnp.isnan(p.sum(1))[y], -1, category(p, noise["bin"], y))

    def fill_empty_classes(self) -> Self:
        undefined = (self.c[:, None] <= 0) & jnp.isnan(self.p)
        return dataclasses.replace(self, p=jnp.where(undefined, 1 / self.p.shape[-1], self.p))

    def diagnose(self) -> None:
        check_defined(self.c, self.p)
        require_no_nan(self)

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        check_possible(self, x)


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

"""What populations of counts have in common: independent features, exposures, and the checks of their arguments."""

import abc
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.frames import in_label_order
from jaxobc.base.poison import poison
from jaxobc.base.types import Data, T
from jaxobc.compiler.batch_last import vmap_last
from jaxobc.numerics.derivatives import no_derivative, undefined_slope
from jaxobc.protocols import Population

_COUNTS_JUMP = (
    "Counts are drawn from these parameters, so the pathwise derivative in them is zero and wrong. Stop the gradient "
    "of what is drawn from, or differentiate estimate_error or true_error, which use the density."
)


def drawn_from(parameters: T) -> T:
    """Parameters that counts are drawn from, which would otherwise get a zero derivative."""
    return no_derivative(parameters, _COUNTS_JUMP)


def scored(parameters: Array) -> Array:
    """Rates or probabilities for use in a density, with an undefined derivative where they are 0.

    The counts that a 0 rules out are never drawn, so the score function would miss their part of the derivative.
    """
    return undefined_slope(parameters, parameters <= 0)


class Exposed:
    """A population or model with a field `exposure`: that of a point which is given none, or None for 1."""

    exposure: Array | None

    def at_exposure(self, exposure: Array) -> Self:
        return dataclasses.replace(self, exposure=exposure)  # type: ignore[type-var]

    def scaled(self, rates: Array) -> Array:
        """The mean counts of these rates."""
        return rates if self.exposure is None else self.exposure * rates


class IndependentCounts(Population):
    """Classes in which the features are independent."""

    @abc.abstractmethod
    def feature_log_densities(self, x: Array) -> Array:
        """log P(x[j] | y), (K, D)."""

    @property
    def most_counts(self) -> int | None:
        """How many values a feature can take, if that is bounded."""
        return None

    def log_page(self, first: Array, length: int) -> Array:
        """Shortcut: `feature_log_densities` at so many counts from the first on, (K, D, length). No derivative."""

        def at_count(own: IndependentCounts, count: Array) -> Array:
            return own.feature_log_densities(jnp.broadcast_to(count, own.space.shape))

        return vmap_last(at_count, self, first.astype(self.dtype) + jnp.arange(length, dtype=self.dtype))

    def observed_log_densities(self, x: Array, observed: Array | None) -> Array:
        """`feature_log_densities`, with 0 for a hidden feature; NaN at a marked point."""
        logs = self.feature_log_densities(x if observed is None else jnp.where(observed, x, 0))
        return poison(logs if observed is None else jnp.where(observed[None], logs, 0), jnp.isfinite(x).all())

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        return self.observed_log_densities(x, observed).sum(1)

    def relative_log_density(self, x: Array, observed: Array | None = None) -> Array:
        """The sum over thousands of features would round away the gaps between the classes."""
        logs = self.observed_log_densities(x, observed)
        return (logs - jax.lax.stop_gradient(logs.max(0, keepdims=True))).sum(1)

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        check_some_class(self, x, observed)


def check_some_class(
    population: Population, x: Array, observed: Array | None, cause: str = "Is a rate or probability 0?"
) -> None:
    """Raise for the first of these concrete points that no class can produce."""
    logs = np.asarray(jax.vmap(population.log_density)(x, observed))
    checks.require(
        (~np.isneginf(logs) & (np.asarray(population.c) > 0)[None]).any(1),
        lambda row: f"Point {row} has probability 0 in every class, so it has no class. {cause}",
    )


def as_table(name: str, value: Data, shape: tuple[int, ...] | None = None) -> Any:
    """Numbers for each class and feature. Once their `shape` is known, a scalar or one row will do."""
    array = checks.numbers(name, in_label_order(value) if getattr(value, "ndim", 0) == 2 else value)
    if shape is None and (array.ndim != 2 or 0 in array.shape):
        raise ValueError(
            f"{name} must have shape (classes, features), but has shape {array.shape}. "
            "With one feature, write [[2.0], [5.0]]."
        )
    if shape is not None and array.shape not in ((), shape[1:], (shape[0], 1), shape):
        raise ValueError(
            f"{name} must be a scalar or have shape {shape[1:]}, {(shape[0], 1)} or {shape}, for {shape[0]} classes "
            f"and {shape[1]} features, but has shape {array.shape}."
        )
    return array if shape is None else checks.namespace(array).broadcast_to(array, shape)


def as_positive(name: str, array: Any, dtype: np.dtype) -> Array:
    ok = checks.finite(name, array, dtype) & checks.require(
        array >= float(np.finfo(dtype).tiny),
        lambda *at: f"{name} must be positive, but {checks.entry(name, array, at)}.",
    )
    return checks.cast(array, dtype, ok)

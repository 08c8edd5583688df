"""What the conjugate models of counts have in common."""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import is_unmarked, poison
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data
from jaxobc.models.class_probabilities import ConjugateModel, check_class_prior
from jaxobc.numerics.sums import sum_over_sample
from jaxobc.populations.counts.base import as_positive, as_table


class CountModel(ConjugateModel):
    """A belief about counts, and about class probabilities that are independent of them."""

    @abc.abstractmethod
    def given(self, sample: Sample) -> Self:
        """The belief about the counts after a sample."""

    @abc.abstractmethod
    def evidences(self, sample: Sample) -> Array:
        """Terms whose sum is the log marginal likelihood given the labels: one for each independent feature."""

    def update(self, sample: Sample, key: Array | None = None) -> Self:
        return self.given(sample).with_counts(sample.class_weights().sum(1), sample.sampling)

    def log_evidence(self, sample: Sample) -> Array:
        return self.evidences(sample).sum() + self.log_label_evidence(sample.class_weights().sum(1), sample.sampling)

    def checked_c(self, noise: Any = None) -> Array:
        """The expected class probabilities, or drawn ones; NaN if the model is marked."""
        return poison(self.expected_c() if noise is None else self.draw_c(noise["c"]), is_unmarked(self))

    def hyperparameters(self) -> list[str]:
        return [name for name in super().hyperparameters() if name != "exposure"]

    def has_independent_classes(self) -> bool:
        return True

    def diagnose(self) -> None:
        check_class_prior(self)


def class_sums(sample: Sample, terms: Callable[[Sample], Array], width: int = 1) -> Array:
    """The weighted sum over each class's observed entries of ``terms(rows)``, (n, ..., D), as (K, ..., D).

    Args:
        width: About how many numbers `terms` makes for each entry.
    """

    def panel(rows: Sample) -> Array:
        values = terms(rows)
        if rows.observed is not None:
            values = jnp.where(jnp.expand_dims(rows.observed, range(1, values.ndim - 1)), values, 0)
        return jnp.tensordot(rows.class_weights(), values, 1, precision="highest")

    return sum_over_sample(panel, sample, width * sample.X.shape[1])


def row_exposures(model: Any, sample: Sample) -> Array:
    """Each row's exposure, (n,). It is the model's if the sample gives none."""
    return model.scaled(jnp.ones_like(sample.weights)) if sample.exposure is None else sample.exposure


def least_rate(rates: Array) -> Array:
    """Drawn rates or probabilities, kept from underflowing to 0, which would rule counts out."""
    return jnp.maximum(rates, float(jnp.finfo(rates.dtype).tiny) ** 0.5)


def as_rate_prior(a: Data, b: Data, dtype: np.dtype) -> tuple[Array, Array]:
    """The checked a and b of a factory, of which either may set the shape."""
    b_sets_shape = np.ndim(b) == 2 and (np.ndim(a) < 2 or np.shape(a)[1] == 1)
    shape = (as_table("b", b) if b_sets_shape else as_table("a", a)).shape
    return as_positive("a", as_table("a", a, shape), dtype), as_positive("b", as_table("b", b, shape), dtype)

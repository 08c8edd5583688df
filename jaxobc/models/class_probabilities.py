"""Known or Dirichlet class probabilities, independent of the class densities."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_class_probabilities, for_each_class
from jaxobc.base.fields import field
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data, Sampling
from jaxobc.numerics.derivatives import undefined_slope
from jaxobc.numerics.random.gamma import dirichlet, gamma_noise
from jaxobc.numerics.special import log_rising
from jaxobc.protocols import Model
from jaxobc.protocols.model import as_sampling, log_label_probability


def log_dirichlet_evidence(alpha: Array, counts: Array) -> Array:
    """The log probability of a sequence with these counts under Dirichlet(alpha), summed over any rows."""
    alpha = poison(alpha, alpha > 0)
    # Where one category has nearly all of a large count, its term would cancel that of the total. Then both are
    # taken together, as rising through the other categories.
    top = jnp.arange(alpha.shape[-1])[(None,) * (alpha.ndim - 1)] == jnp.argmax(counts, -1, keepdims=True)
    a = jnp.where(top, alpha, 0).sum(-1)
    n = jnp.where(top, counts, 0).sum(-1)
    rest_a = jnp.where(top, 0, alpha).sum(-1)
    rest_n = jnp.where(top, 0, counts).sum(-1)
    apart = log_rising(a, n) - log_rising(a + rest_a, n + rest_n)
    together = log_rising(a, rest_a) - log_rising(a + n, rest_a + rest_n)
    return (jnp.where(n > rest_a, together, apart) + jnp.where(top, 0, log_rising(alpha, counts)).sum(-1)).sum()


class ConjugateModel(Model):
    """A model that holds exactly one of `c` and `alpha`.

    Attributes:
        c: Known class probabilities, (K,).
        alpha: The parameters of their Dirichlet distribution, (K,).
    """

    c: Array | None
    alpha: Array | None = field(constraint="positive")

    @property
    def c_or_alpha(self) -> Any:
        return self.c if self.alpha is None else self.alpha

    @property
    def classes(self) -> int:
        return self.c_or_alpha.shape[-1]

    def with_counts(self, counts: Array, sampling: Sampling | None) -> Self:
        """The model after seeing class counts, which are evidence only if they were random."""
        if self.alpha is None or as_sampling(self, sampling) != "random":
            return self
        return dataclasses.replace(self, alpha=self.alpha + counts)

    def log_label_evidence(self, counts: Array, sampling: Sampling | None) -> Array | float:
        """The log probability of labels with these counts, if they were random."""
        if sampling != "random":
            return 0.0
        if self.alpha is None:
            return log_label_probability(self.c_or_alpha, counts)
        return log_dirichlet_evidence(self.c_or_alpha, counts)

    def expected_c(self) -> Array:
        """E[c]; NaN if it is undefined."""
        held = poison(self.c_or_alpha, (self.c_or_alpha >= 0).all())
        return held if self.alpha is None else held / held.sum()

    def nan_if_improper(self, c: Array, rows: Array, proper: Array) -> tuple[Array, Array]:
        """c, and parameters with a row for each class, marked where the model is improper.

        An improper class's row is NaN. If that class can occur, so is everything else.
        """
        ok = (proper | (self.expected_c() <= 0)).all() & jnp.isfinite(jnp.where(proper[:, None], rows, 0.0)).all()
        return poison(c, ok), poison(rows, ok) + jnp.where(proper, 0.0, np.nan)[:, None]

    def c_noise(self) -> Any:
        return None if self.alpha is None else gamma_noise(self.classes)

    def draw_c(self, noise: Any) -> Array:
        if self.alpha is None:
            return self.expected_c()
        return poison(dirichlet(self.alpha, noise), (self.expected_c() >= 0).all())

    def is_batch(self) -> bool:
        return self.c_or_alpha.ndim > 1

    def keeps_its_form(self, sample: Sample) -> bool:
        return True

    def learns_c(self) -> bool:
        return self.alpha is not None

    def guard_boundary_gradient(self) -> Self:
        """A Dirichlet draw is flat in a parameter of 0, though its mean is not."""
        if self.alpha is None:
            return self
        return dataclasses.replace(self, alpha=undefined_slope(self.alpha, self.alpha <= 0))


def as_class_prior(c: Data, alpha: Data, classes: int, dtype: np.dtype) -> tuple[Array | None, Array | None]:
    """The checked `c` and `alpha` of a factory."""
    if alpha is None:
        return as_class_probabilities(c, classes, dtype), None
    if c is not None:
        raise ValueError("Give either c, for known class probabilities, or alpha, for Dirichlet ones, not both.")
    alpha = for_each_class("alpha", alpha, classes)
    return None, checks.cast(alpha, dtype, checks.non_negative("alpha", alpha, dtype))


def check_class_prior(model: ConjugateModel) -> None:
    checks.require_no_nan(model)
    checks.non_negative("c" if model.alpha is None else "alpha", np.asarray(model.c_or_alpha), model.dtype)
    checks.require(
        np.sum(model.c_or_alpha) > 0,
        "The model is improper: every alpha is 0. It needs 1 more point under random sampling, or alpha > 0.",
    )

"""Known or Dirichlet class probabilities, independent of the class densities."""

import abc
import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_class_probabilities
from jaxobc.base.protocols import Classifier, Model
from jaxobc.base.types import Data, Sampling, Tensor, pytree
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.gamma import dirichlet, gamma_noise
from jaxobc.numerics.special import log_gamma_ratio

SAMPLING_IS_NEEDED = (
    "The model does not know its class probabilities, so it needs sampling='random' (the class counts are evidence "
    "about them) or sampling='stratified' (the experimenter chose the counts)."
)


def log_dirichlet_evidence(alpha: Array, counts: Array) -> Array:
    """The log probability of a sequence with these counts under Dirichlet(alpha), summed over any rows."""

    def log_rising(a: Array, count: Array) -> Array:
        return (log_gamma_ratio(a, count) + count * jnp.log(a)).sum()

    alpha = tx.poison(alpha, alpha > 0)
    return log_rising(alpha, counts) - log_rising(alpha.sum(-1), counts.sum(-1))


@pytree
class ConjugateModel(Model):
    """A model that holds exactly one of `c` and `alpha`.

    Attributes:
        c: Known class probabilities, (K,).
        alpha: The parameters of their Dirichlet distribution, (K,).
    """

    c: Tensor | None
    alpha: Tensor | None

    @property
    def _held(self) -> Any:
        return self.c if self.alpha is None else self.alpha

    @property
    def classes(self) -> int:
        return self._held.shape[-1]

    @property
    def learns_c(self) -> bool:
        return self.alpha is not None

    def is_batch(self) -> bool:
        return self._held.ndim > 1

    def with_counts(self, counts: Tensor, sampling: Sampling | None) -> Self:
        """The model after seeing class counts, which are evidence only if they were random."""
        if self.alpha is None or sampling != "random":
            return self
        return dataclasses.replace(self, alpha=self.alpha + counts)

    def log_label_evidence(self, counts: Array, sampling: Sampling | None) -> Array | float:
        """The log probability of labels with these counts, if they were random."""
        if sampling != "random":
            return 0.0
        held, counts = tx.pack((self._held, counts))
        if self.alpha is None:
            return (counts * jnp.log(jnp.where(counts == 0, 1, held))).sum()
        return log_dirichlet_evidence(held, counts)

    def expected_c(self) -> Tensor:
        """E[c]; NaN if it is undefined."""
        held = tx.poison(self._held, (self._held >= 0).all())
        return held if self.alpha is None else held / held.sum()

    def marked(self, c: Tensor, rows: Tensor, proper: Tensor) -> tuple[Tensor, Tensor]:
        """c and a row a class, all NaN unless every class that can occur is proper; an improper class's row is NaN."""
        ok = (proper | (self.expected_c() <= 0)).all() & tx.isfinite(tx.where(proper[:, None], rows, 0.0)).all()
        return tx.poison(c, ok), tx.poison(rows, ok) + tx.where(proper, 0.0, np.nan)[:, None]

    @abc.abstractmethod
    def class_error_moments(self, classifier: Classifier, loss: Array) -> tuple[Array, Array] | None:
        """The exact means and covariance matrix of the classes' errors, if there is a formula."""

    def error_variance(self, classifier: Classifier, loss: Array) -> Array | None:
        if (moments := self.class_error_moments(classifier, loss)) is None:
            return None
        (means, covariance), c = moments, tx.pack(self.expected_c())
        within = (linalg.outer(c, c) * covariance).sum()
        if self.alpha is not None:  # Cov(c) = (diag(c) - c c^T) / (sum(alpha) + 1), arranged so that nothing cancels
            spread = (c * (jnp.diagonal(covariance) + (means - (c * means).sum()) ** 2)).sum()
            within = (self.alpha.sum() * within + spread) / (self.alpha.sum() + 1)
        return jnp.maximum(within, 0)

    def c_noise(self) -> Any:
        return None if self.alpha is None else gamma_noise(self.classes)

    def draw_c(self, noise: Any) -> Tensor:
        if self.alpha is None:
            return self.expected_c()
        return tx.poison(dirichlet(self.alpha, noise), (self.expected_c() >= 0).all())

    def check(self) -> None:
        super().check()
        checks.non_negative("c" if self.alpha is None else "alpha", np.asarray(self._held), self.dtype)
        checks.require(
            np.sum(self._held) > 0,
            "The model is improper: every alpha is 0. It needs 1 more point under random sampling, or alpha > 0.",
        )


def for_each_class(name: str, value: Data, classes: int) -> Any:
    """A number given once or for each class, as (K,)."""
    array = checks.numbers(name, value)
    if array.ndim:
        checks.shaped(name, array, (classes,), "one for each class, unless it is a scalar")
    return checks.namespace(array).broadcast_to(array, (classes,))


def as_class_prior(c: Data, alpha: Data, classes: int, dtype: np.dtype) -> tuple[Array | None, Array | None]:
    """The checked `c` and `alpha` of a factory."""
    if alpha is None:
        return as_class_probabilities(c, classes, dtype), None
    if c is not None:
        raise ValueError("Give either c, for known class probabilities, or alpha, for Dirichlet ones, not both.")
    alpha = for_each_class("alpha", alpha, classes)
    return None, checks.cast(alpha, dtype, checks.non_negative("alpha", alpha, dtype))

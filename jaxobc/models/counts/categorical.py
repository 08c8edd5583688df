"""The categorical model: a Dirichlet belief about each feature's categories in each class."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.fields import field
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.types import Data
from jaxobc.models.class_probabilities import as_class_prior
from jaxobc.models.counts.base import CountModel, class_sums, least_rate
from jaxobc.numerics.random.gamma import dirichlet, gamma_noise
from jaxobc.numerics.special.counts import log_dirichlet_of_logits
from jaxobc.populations.counts.base import as_positive
from jaxobc.populations.counts.categorical import (
    CategoricalPopulation,
    as_category_tables,
    check_categories,
    is_category,
)
from jaxobc.protocols.constraints import Choices, Shapes


def _sum_but_largest(table: Array) -> Array:
    """The sum of all but the largest entry along the last axis."""
    return jnp.sort(table, -1)[..., :-1].sum(-1, keepdims=True)


class CategoricalModel(CountModel):
    """A prior or posterior over categorical populations. Make one with `categorical_model`.

    Attributes:
        beta: The Dirichlet parameters, (K, D, most categories), padded with 0.
        categories: How many each feature has, (D,).
    """

    beta: Array = field(constraint="positive")
    categories: Array

    reads = ("observed",)

    @property
    def space(self) -> Space:
        return Counts(self.beta.shape[-2])

    def padded(self, table: Array, padding: float) -> Array:
        return jnp.where(is_category(self.categories, table.shape[-1]), table, padding)

    def _counts(self, sample: Sample) -> Array:
        """Of each class, feature and category; NaN if a row that counts is out of range."""
        codes = jnp.arange(self.beta.shape[-1], dtype=self.dtype)[None, :, None]
        counts = class_sums(sample, lambda rows: (rows.X[:, None] == codes).astype(self.dtype), codes.size).mT
        inside = (self.categories[None].astype(self.dtype) > sample.X) | (sample.weights == 0)[:, None]
        return poison(self.padded(counts, 0), inside.all())

    def given(self, sample: Sample) -> Self:
        return dataclasses.replace(self, beta=self.beta + self._counts(sample))

    def evidences(self, sample: Sample) -> Array:
        """The likelihood times the prior over the posterior, at any p. At the mode no large term cancels."""
        counts = self._counts(sample)
        before = self.padded(self.beta, 0)
        after = before + counts
        p = jax.lax.stop_gradient(self.padded(after / after.sum(-1, keepdims=True), 1))
        rest = jax.lax.stop_gradient(_sum_but_largest(after) / after.sum(-1, keepdims=True))
        log_p = jnp.where(p > 0.5, jnp.log1p(-jnp.where(p > 0.5, self.padded(rest, 0), 0)), jnp.log(p))
        fit = (counts * log_p).sum(-1)
        return (fit + (log_dirichlet_of_logits(p, before) - log_dirichlet_of_logits(p, after))).sum(0)

    def effective(self) -> CategoricalPopulation:
        beta = self.padded(self.beta, 0)
        return CategoricalPopulation(self.checked_c(), beta / beta.sum(-1, keepdims=True), self.categories)

    def declared_noise(self) -> Any:
        return {"c": self.c_noise(), "p": gamma_noise(*self.beta.shape)}

    def sample_from(self, noise: Any) -> CategoricalPopulation:
        p = self.padded(least_rate(dirichlet(self.padded(self.beta, 0), noise["p"])), 0)
        return CategoricalPopulation(self.checked_c(noise), p, self.categories)

    def diagnose_sample(self, sample: Sample) -> None:
        check_categories("X", sample.X, self.categories, np.asarray(sample.weights)[:, None] != 0)

    def expected_population(self) -> CategoricalPopulation:
        return self.effective()

    def marginal(self, features: Array) -> Self:
        return dataclasses.replace(self, beta=self.beta[:, features], categories=self.categories[features])

    def as_free(self, choices: Choices) -> tuple[dict[str, Any], Any, Shapes]:
        """The padding has no logarithm, so it is 1 while it is free."""
        return CountModel.as_free(dataclasses.replace(self, beta=self.padded(self.beta, 1)), choices)

    def from_free(self, free: dict[str, Any], shapes: Shapes) -> tuple[Any, Array | float]:
        """A standard normal density on the padding, which changes nothing, keeps a sampler in place."""
        model, log_jacobian = super().from_free(free, shapes)
        if "beta" in free:
            idle = jax.scipy.stats.norm.logpdf(free["beta"]) - free["beta"]
            log_jacobian += (idle - self.padded(idle, 0)).sum()
        return dataclasses.replace(model, beta=model.padded(model.beta, 0)), log_jacobian


def categorical_model(*, beta: Sequence[Data], c: Data = None, alpha: Data = None) -> CategoricalModel:
    """A prior for independent categorical features, such as genotypes.

    Each feature's categories are numbered from 0. The model is naive Bayes with a Dirichlet prior.

    Args:
        beta: For each feature, the Dirichlet parameters of its categories, (K, its categories), positive.
        c: Known class probabilities, (K,). Equal by default.
        alpha: In place of `c`: the parameters of a Dirichlet prior on them, a scalar or (K,).

    Raises:
        ValueError: If the shapes disagree, or `beta` is not positive.

    Examples:
        >>> prior = obc.categorical_model(beta=[[[1, 1], [1, 1]], [[1, 1, 1], [1, 1, 1]]])
        >>> posterior = obc.update(prior, [[0, 0], [1, 2]], [0, 1])
        >>> print(f"{obc.predict_proba(posterior, [1, 2])[1]:.2f}")
        0.80
    """
    dtype = checks.float_dtype(beta, c, alpha)
    tables, categories = as_category_tables("beta", beta)
    exists = is_category(np.array([np.shape(each)[1] for each in beta]), tables.shape[-1])
    tables = as_positive("beta", checks.namespace(tables).where(exists.swapaxes(0, 1), tables, 1), dtype).swapaxes(0, 1)
    return CategoricalModel(*as_class_prior(c, alpha, len(tables), dtype), jnp.where(exists, tables, 0), categories)

"""The negative binomial model: a grid of sizes for each feature, and a beta prime belief about each rate.

Rows of exposure 1 are conjugate, and change only a, b and the sizes' weights. Rows with exposures are not. The model
keeps those, and integrates over each rate when it is used.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.fields import field
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.types import Data
from jaxobc.compiler.batching import each_of
from jaxobc.models.class_probabilities import as_class_prior
from jaxobc.models.counts.base import CountModel, as_rate_prior, class_sums, row_exposures
from jaxobc.numerics.random.noise import Uniform, repeated
from jaxobc.numerics.rate_quadrature import Rows
from jaxobc.numerics.special.counts import log_negative_binomial
from jaxobc.populations.counts.base import Exposed, as_positive
from jaxobc.populations.counts.compound import (
    BetaNegativeBinomial,
    CompoundNegativeBinomial,
    TabulatedNegativeBinomial,
    log_beta_ratio,
    tabulate,
)
from jaxobc.populations.counts.poisson import NegativeBinomialPopulation

SIZES = (0.5, 2.0, 8.0, 32.0)


class NegativeBinomialModel(Exposed, CountModel):
    """A prior or posterior over negative binomial populations. Make one with `negative_binomial_model`.

    Attributes:
        a: With `b`, the belief in each rate, (K, D), before the `rows`.
        size: The grid of sizes, (G,).
        log_size_weights: Their log probabilities before the `rows`: (K, D, G), or (1, D, G) if the classes share them.
        rows: The counts, labels, exposures and entries' weights of the rows that came with exposures, or None.
    """

    a: Array = field(constraint="positive")
    b: Array = field(constraint="positive")
    size: Array = field(constraint="positive")
    log_size_weights: Array = field(constraint="log_simplex")
    rows: tuple[Array, Array, Array, Array] | None = None
    exposure: Array | None = None

    reads = ("observed", "exposure")

    @property
    def space(self) -> Space:
        return Counts(self.a.shape[-1])

    @property
    def size_weights(self) -> Array:
        """The probability of each size, given all the data, (K, D, G)."""
        return jnp.exp(self.effective().log_size_weights)

    def _weighed(self, logs: Array) -> Array:
        """The sizes' log weights, times each class's likelihood of them, (K, D, G)."""
        return self.log_size_weights + (logs.sum(0, keepdims=True) if len(self.log_size_weights) == 1 else logs)

    def _unnormalised_posterior(self, sample: Sample) -> Self:
        """The posterior, whose weights have not been divided by the evidence."""
        if sample.exposure is None and self.exposure is None:
            a = self.a + class_sums(sample, lambda rows: rows.X)
            b = self.b + class_sums(sample, lambda rows: jnp.ones_like(rows.X[:, :1]))
            rate, ratio = log_beta_ratio((self.a, self.b), (a, b), self.size)

            def likelihood(rows: Sample) -> Array:
                return log_negative_binomial(rows.X[:, None], rate[rows.y], self.size[None, :, None])

            logs = self._weighed((ratio + class_sums(sample, likelihood, 8 * len(self.size))).mT)
            return dataclasses.replace(self, a=a, b=b, log_size_weights=logs)
        weights = jnp.broadcast_to(sample.weights[:, None], sample.X.shape)
        weights = weights if sample.observed is None else weights * sample.observed.astype(weights.dtype)
        rows = sample.X, sample.y, row_exposures(self, sample), weights
        if self.rows is not None:
            rows = jax.tree.map(lambda *both: jnp.concatenate(both), self.rows, rows)
        return dataclasses.replace(self, rows=rows)

    def _log_mass(self) -> Array:
        """What each feature's belief integrates to, (D,)."""
        logs = self.log_size_weights
        if self.rows is not None:
            logs = self._weighed(tabulate(self.a, self.b, self.size, Rows(*self.rows))[1])
        return jax.nn.logsumexp(logs, -1).sum(0)

    def given(self, sample: Sample) -> Self:
        after = self._unnormalised_posterior(sample)
        return dataclasses.replace(after, log_size_weights=jax.nn.log_softmax(after.log_size_weights))

    def evidences(self, sample: Sample) -> Array:
        return self._unnormalised_posterior(sample)._log_mass() - self._log_mass()

    def _compound(self) -> CompoundNegativeBinomial:
        """The belief about the parameters, in closed form if no row is kept."""

        def weights(logs: Array) -> Array:
            return jnp.broadcast_to(jax.nn.log_softmax(logs), (*self.a.shape, len(self.size)))

        if self.rows is None:
            return BetaNegativeBinomial(self.checked_c(), self.size, weights(self.log_size_weights), self.a, self.b)
        nodes, logs = tabulate(self.a, self.b, self.size, Rows(*self.rows))
        return TabulatedNegativeBinomial(self.checked_c(), self.size, weights(self._weighed(logs)), *nodes)

    def effective(self) -> Any:
        compound: Any = self._compound()
        return compound if self.exposure is None else compound.at_exposure(self.exposure)

    def declared_noise(self) -> Any:
        rates = repeated(jax.eval_shape(type(self)._compound, self).rate_noise(), self.classes)
        return {"c": self.c_noise(), "size": Uniform(self.log_size_weights.shape[:2]), "rate": rates}

    def sample_from(self, noise: Any) -> NegativeBinomialPopulation:
        labels = jnp.arange(self.classes, dtype=jnp.int32)
        uniforms = jnp.broadcast_to(noise["size"], self.a.shape)
        rate, size = each_of(self._compound().parameters, labels, uniforms, noise["rate"])
        return NegativeBinomialPopulation(self.checked_c(noise), rate, size, self.exposure)

    def keeps_its_form(self, sample: Sample) -> bool:
        return sample.exposure is None and self.exposure is None and self.rows is None

    def has_independent_classes(self) -> bool:
        return len(self.log_size_weights) == self.classes or len(self.size) == 1

    def marginal(self, features: Array) -> Self:
        logs = self.log_size_weights[:, features]
        rows = jax.tree.map(lambda each: each[:, features] if each.ndim == 2 else each, self.rows)
        return dataclasses.replace(self, a=self.a[:, features], b=self.b[:, features], log_size_weights=logs, rows=rows)


def _as_log_size_weights(weights: Data, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    weights = np.ones(shape[-1]) if weights is None else checks.numbers("size_weights", weights)
    if weights.shape not in (shape[2:], shape[1:]):
        raise ValueError(f"size_weights must have shape {shape[2:]} or {shape[1:]}, but has shape {weights.shape}.")
    return jnp.broadcast_to(jax.nn.log_softmax(jnp.log(as_positive("size_weights", weights, dtype))), shape)


def negative_binomial_model(
    *,
    a: Data,
    b: Data,
    size: Data = SIZES,
    size_weights: Data = None,
    shared: bool = False,
    c: Data = None,
    alpha: Data = None,
) -> NegativeBinomialModel:
    """A prior for independent, overdispersed counts, such as RNA-seq reads.

    A count has the mean m = exposure * rate and the variance m + m**2 / size. Each feature's size is one of a grid,
    and is learned: see the posterior's `size_weights`. Given the size, rate / (size + rate) is Beta(a, b size + 1).
    So a rate has the mean a / b, and its belief is worth b rows.

    Without exposures the update is conjugate. With them the posterior keeps the rows, and integrates over each log
    rate by the trapezoid rule, on 40 nodes in float32 and 96 in float64. The nodes reach 20 posterior standard
    deviations from the mode, so a count that would move the rate by more than about ten gets only a rough log density.

    Args:
        a: Positive, (K, D).
        b: Positive, (K, D). Either of the two may be a scalar or (D,).
        size: The grid, (G,), or one known size. A size is one over the dispersion, and a large one is Poisson.
        size_weights: The sizes' relative probabilities, (G,) or (D, G). Equal by default.
        shared: Whether a feature has one size in all the classes.
        c: Known class probabilities, (K,). Equal by default.
        alpha: In place of `c`: the parameters of a Dirichlet prior on them, a scalar or (K,).

    Raises:
        ValueError: If the shapes disagree, or `a`, `b` or a size is not positive.

    Examples:
        >>> prior = obc.negative_binomial_model(a=[[5], [5]], b=1, size=[0.5, 32])
        >>> posterior = obc.update(prior, [[0], [30], [1], [9], [10], [11]], [0, 0, 0, 1, 1, 1])
        >>> posterior.size_weights.argmax(-1).tolist()
        [[0], [1]]
    """
    dtype = checks.float_dtype(a, b, size, size_weights, c, alpha)
    a, b = as_rate_prior(a, b, dtype)
    size = checks.numbers("size", size)
    if size.ndim > 1 or size.size == 0:
        raise ValueError(f"size must be a list of the sizes that any feature may have, but has shape {size.shape}.")
    groups = 1 if checks.one_of("shared", shared, (True, False)) else len(a)
    logs = _as_log_size_weights(size_weights, (groups, a.shape[1], size.size), dtype)
    size = as_positive("size", size.reshape(-1), dtype)
    return NegativeBinomialModel(*as_class_prior(c, alpha, len(a), dtype), a, b, size, logs)

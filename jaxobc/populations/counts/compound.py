"""Negative binomial counts whose rates and sizes are uncertain: the effective populations of that model."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.spaces import Counts, Space
from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.fusion import stored
from jaxobc.compiler.target import is_cpu
from jaxobc.numerics.derivatives import no_derivative_of_choice
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.gamma import gamma_noise, log_gamma
from jaxobc.numerics.random.noise import Uniform
from jaxobc.numerics.rate_quadrature import Nodes, Rows, log_predictive, nodes_for, over_features
from jaxobc.numerics.special.counts import log_beta_of_logit, log_negative_binomial, log_run
from jaxobc.numerics.sums import log_total
from jaxobc.populations.counts.base import Exposed, IndependentCounts
from jaxobc.populations.counts.poisson import negative_binomial, negative_binomial_noise


def _chosen(logs: Array, uniforms: Array) -> Array:
    """An index along the last axis of log probabilities, (D, ...), for each feature."""
    if logs.shape[-1] == 1:
        return jnp.zeros(uniforms.shape, jnp.int32)
    return jax.vmap(category)(jnp.exp(no_derivative_of_choice(logs)), uniforms)


class CompoundNegativeBinomial(IndependentCounts):
    """Each feature of a point draws a size from a grid, then a rate, and then its count.

    Attributes:
        size: The grid, (G,).
        log_size_weights: The log probability of each, (K, D, G).
    """

    c: Array
    size: Array
    log_size_weights: Array

    block: ClassVar[int]
    """How many features a CPU takes at a time, so that a batch of points stays in cache."""

    @property
    def space(self) -> Space:
        return Counts(self.log_size_weights.shape[-2])

    @abc.abstractmethod
    def given_sizes(self, x: Array) -> Array:
        """log P(x[j] | y, size), (K, G, D). The long axis is last, where it vectorises."""

    @abc.abstractmethod
    def mapped(self, function: Callable[[Array, int], Array]) -> Self:
        """The population with ``function(array, its axis of features)`` in place of each array that has one."""

    def feature_log_densities(self, x: Array) -> Array:
        def of_block(own: Self, x: Array) -> Array:
            return log_total(stored(own.log_size_weights.mT + own.given_sizes(x)), 1)[:, 0]

        if len(x) <= (width := self.block) or not is_cpu():
            return of_block(self, x)

        def store(logs: Array, start: Array) -> tuple[Array, None]:
            def cut(array: Array, axis: int) -> Array:
                return jax.lax.dynamic_slice_in_dim(array, start, width, axis)

            return jax.lax.dynamic_update_slice_in_dim(logs, of_block(self.mapped(cut), cut(x, 0)), start, 1), None

        starts = np.minimum(np.arange(0, len(x), width), len(x) - width).astype(np.int32)  # the last block overlaps
        empty = varying_as(jnp.zeros((self.classes, len(x)), x.dtype), (self, x))
        return jax.lax.scan(store, empty, jnp.asarray(starts))[0]

    @abc.abstractmethod
    def rate_noise(self) -> Any:
        """The noise requests behind the rates of one class."""

    @abc.abstractmethod
    def rates(self, y: Array, chosen: Array, noise: Any) -> Array:
        """Rates of one class, (D,), given the places of its sizes in the grid."""

    def parameters(self, y: Array, uniforms: Array, noise: Any) -> tuple[Array, Array]:
        """Rates and sizes of one class, each (D,)."""
        chosen = _chosen(self.log_size_weights[y], uniforms)
        return poison(self.rates(y, chosen, noise), ~jnp.isnan(self.log_size_weights[y, :, 0])), self.size[chosen]

    def declared_noise(self) -> Any:
        of_parameters = {"size": Uniform(self.space.shape), "rate": self.rate_noise()}
        return of_parameters | negative_binomial_noise(*self.space.shape)

    def sample_from(self, y: Array, noise: Any) -> Array:
        rate, size = self.parameters(y, noise["size"], noise["rate"])
        return negative_binomial(self.scaled(rate) if isinstance(self, Exposed) else rate, size, noise)

    def marginal(self, features: Array) -> Self:
        return self.mapped(lambda array, axis: jnp.take(array, features, axis))


class TabulatedNegativeBinomial(Exposed, CompoundNegativeBinomial):
    """Given its size, a rate is one of the nodes of a quadrature.

    Attributes:
        centre: With `offsets` and `log_weights`, the `Nodes` of each feature: (D, K, G) and (D, K, G, Q).
    """

    centre: Array
    offsets: Array
    log_weights: Array
    exposure: Array | None = None

    block = 32

    def given_sizes(self, x: Array) -> Array:
        nodes = Nodes(self.centre, self.offsets, self.log_weights)
        return log_predictive(x, self.scaled(jnp.ones((), x.dtype)), self.size, nodes)

    def mapped(self, function: Callable[[Array, int], Array]) -> Self:
        nodes = {name: function(getattr(self, name), 0) for name in Nodes._fields}
        return dataclasses.replace(self, log_size_weights=function(self.log_size_weights, 1), **nodes)

    def rate_noise(self) -> Any:
        return Uniform(self.space.shape)

    def rates(self, y: Array, chosen: Array, noise: Any) -> Array:
        at = jnp.arange(len(chosen), dtype=chosen.dtype), y, chosen
        return self.centre[at] * jnp.exp(self.offsets[(*at, _chosen(self.log_weights[at], noise))])


def tabulate(a: Array, b: Array, size: Array, rows: Rows | None) -> tuple[Nodes, Array]:
    """Every feature's nodes, and the log marginal likelihoods, (K, D, G), of rows whose x and weights are (n, D)."""
    if rows is None:
        none = jnp.zeros((0, a.shape[1]), a.dtype)
        rows = Rows(none, jnp.zeros(0, jnp.int32), none[:, 0], none)

    def of_feature(a: Array, b: Array, x: Array, weights: Array) -> tuple[Nodes, Array]:
        return nodes_for(a, b, size, rows._replace(x=x, weights=weights))

    nodes, logs = over_features(of_feature, a.T, b.T, rows.x.T, rows.weights.T)
    return nodes, logs.swapaxes(0, 1)


def log_beta_ratio(before: tuple[Array, Array], after: tuple[Array, Array], size: Array) -> tuple[Array, Array]:
    """The posterior's modal rate, (K, G, D), and the log of the prior density over the posterior's there.

    With the likelihood at that rate it gives the marginal likelihood, by Bayes' rule, and no large term cancels.
    """
    size = size[None, :, None]

    def beta_shapes(a: Array, b: Array) -> tuple[Array, Array]:
        return a[:, None], b[:, None] * size + 1

    a, b = beta_shapes(*before)
    a_after, b_after = beta_shapes(*after)
    rate = jax.lax.stop_gradient(size * a_after / b_after)
    return rate, log_beta_of_logit(rate / size, a, b) - log_beta_of_logit(rate / size, a_after, b_after)


class BetaNegativeBinomial(CompoundNegativeBinomial):
    """Given its size, rate / (size + rate) is Beta(a, b size + 1). It has this closed form at exposure 1 alone."""

    a: Array
    b: Array

    block = 128

    def given_sizes(self, x: Array) -> Array:
        rate, ratio = log_beta_ratio((self.a, self.b), (self.a + x[None], self.b + 1), self.size)
        return ratio + log_negative_binomial(x[None, None], rate, self.size[None, :, None])

    def log_page(self, first: Array, length: int) -> Array:
        size = self.size[None, :, None, None]
        a = self.a[:, None, :, None]
        b = self.b[:, None, :, None] * size + 1
        first = first.astype(self.dtype)
        at_first = self.log_size_weights.mT + self.given_sizes(jnp.broadcast_to(first, self.space.shape))
        logs = log_run(at_first, lambda x: (size + x) * (a + x) / ((x + 1) * (a + b + size + x)), first, length)
        return log_total(stored(logs), 1)[:, 0]

    def mapped(self, function: Callable[[Array, int], Array]) -> Self:
        arrays = {name: function(getattr(self, name), 1) for name in ("log_size_weights", "a", "b")}
        return dataclasses.replace(self, **arrays)

    def rate_noise(self) -> Any:
        return gamma_noise(2, *self.space.shape)

    def rates(self, y: Array, chosen: Array, noise: Any) -> Array:
        size = self.size[chosen]
        shapes = jnp.stack([self.a[y], self.b[y] * size + 1])
        above, below = log_gamma(shapes, noise)
        rates = size * shapes[0] / shapes[1] * jnp.exp(above - below)
        return jnp.maximum(rates, float(jnp.finfo(size.dtype).tiny) ** 0.5)

    def at_exposure(self, exposure: Array) -> TabulatedNegativeBinomial:
        nodes, _ = tabulate(self.a, self.b, self.size, None)
        return TabulatedNegativeBinomial(self.c, self.size, self.log_size_weights, *nodes, exposure)

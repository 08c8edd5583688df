"""A population whose class probabilities at a point are the weighted mean of several populations' tempered ones."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.spaces import Space
from jaxobc.base.things import Thing
from jaxobc.compiler.batching import varying_as
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.noise import Bits, key_of
from jaxobc.protocols import Population

_NO_DERIVATIVE = (
    "A blend's densities are normalised only roughly, so they and its draws have no derivative in its parameters. "
    "Its class probabilities have."
)


def _log_sum(logs: Any, axis: int | tuple[int, ...]) -> Any:
    xp = checks.namespace(logs)
    top = logs.max(axis, keepdims=True)
    return top + xp.log(xp.exp(logs - top).sum(axis, keepdims=True))


def blended(logs: Any, powers: Any, weights: Any, shares: Any) -> Any:
    """log(P(y | x) / shares), (n, K), from the members' log densities, (n, members, K). In NumPy or in JAX."""
    xp = checks.namespace(logs)
    log_shares = xp.log(shares)
    log_weights = xp.log(xp.maximum(weights, 1e-37))
    tempered = powers[None, None, :, None] * logs[:, :, None]
    terms = log_weights[None, ..., None] + tempered - _log_sum(tempered + log_shares[None, None, None], 3)
    return _log_sum(terms, (1, 2))[:, 0, 0]


class Blended(Thing):
    """What a blend of populations and a blend of models both hold.

    Attributes:
        members: The first is of all the features, and gives the class probabilities.
        columns: The features of each member. -1 marks one that has been integrated out.
        powers: What the members' likelihoods are raised to, (powers,).
        weights: The share in the mean of each member at each power, (members, powers).
        shares: The class probabilities under which the mean is taken, (K,). Bayes' rule then moves it to any others.
    """

    members: tuple[Any, ...]
    columns: tuple[Array, ...]
    powers: Array
    weights: Array
    shares: Array

    @property
    def classes(self) -> int:
        return self.shares.shape[-1]

    @property
    def space(self) -> Space:
        return self.members[0].space

    @property
    def features(self) -> int:
        """The number of features."""
        return self.space.shape[0]

    def marginal(self, features: Array) -> Self:
        """The blend of the members' marginals."""
        kept = jnp.arange(len(features), dtype=jnp.int32)
        places = jnp.full(self.features + 1, -1, jnp.int32).at[features].set(kept)
        members = self.members[0].marginal(features), *self.members[1:]
        return dataclasses.replace(self, members=members, columns=(kept, *(places[own] for own in self.columns[1:])))


class BlendPopulation(Blended, Population):
    """Points fall as under the first member, and their labels follow the blend.

    A class's density integrates to 1 only as far as its mean blended probability is its share. Draws are from the
    normalised densities.
    """

    @property
    def c(self) -> Array:
        return self.members[0].c

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        own = no_derivative(self, _NO_DERIVATIVE)
        first = own.members[0].log_density(x, observed)
        return jax.nn.logsumexp(first + jnp.log(own.shares)) + own.relative_log_density(x, observed)

    def relative_log_density(self, x: Array, observed: Array | None = None) -> Array:
        """log(P(y | x) / shares)."""
        logs = [self.members[0].relative_log_density(x, observed)]
        for member, own in zip(self.members[1:], self.columns[1:], strict=True):
            known = (own >= 0) & (True if observed is None else observed[own])
            logs.append(member.relative_log_density(jnp.where(known, x[own], 0), known))
        return blended(jnp.stack(logs)[None], self.powers, self.weights, self.shares)[0]

    def declared_noise(self) -> Any:
        return Bits((2,))

    def sample_from(self, y: Array, noise: Any) -> Array:
        own = no_derivative(self, _NO_DERIVATIVE)

        def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            key, *keys = jax.random.split(state[0], 4)
            x = own.members[0].sample(keys[0], jax.random.categorical(keys[1], jnp.log(own.shares)))
            chance = own.shares[y] * jnp.exp(own.relative_log_density(x)[y])
            return key, x, jax.random.uniform(keys[2], dtype=chance.dtype) > chance  # NaN is taken at once

        start = key_of(noise), jnp.zeros(self.features, self.dtype), jnp.asarray(True)
        return jax.lax.while_loop(lambda state: state[2], attempt, varying_as(start, (own, y, noise)))[1]

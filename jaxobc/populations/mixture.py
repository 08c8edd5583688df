"""Finite mixtures of populations."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Population, Space
from jaxobc.base.regions import Region
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.counts import category
from jaxobc.numerics.derivatives import no_derivative_of_choice
from jaxobc.numerics.noise import Uniform
from jaxobc.numerics.special import masked_log
from jaxobc.populations.bijectors.base import check_domain
from jaxobc.populations.discrete import check_possible


def member_of(members: Population, index: Array | int) -> Population:
    """One population of a stack."""
    return jax.tree.map(lambda leaf: leaf[index], members)


def for_each(members: Population, function: Callable[[Population], Any]) -> Any:
    """A function of each population of a stack, stacked."""
    return jax.vmap(lambda member: tx.pack(function(member.unrolled())))(members)


@pytree
class MixturePopulation(Population):
    """The average of the joint distributions of stacked populations: a finite model's effective population.

    Attributes:
        c: Class probabilities, (K,).
        members: The populations, with a leading axis on every leaf.
        shares: P(member | class), (members, K).
    """

    c: Array
    members: Population
    shares: Array

    @property
    def space(self) -> Space:
        return self.members.space

    def _averaged(self, function: Callable[[Population], Any]) -> Array | None:
        """The mixture of something linear in the densities, (K, ...), or None if the members do not offer it."""
        values = for_each(self.members, function)
        return None if values is None else (self.shares[(..., *(None,) * (values.ndim - 2))] * values).sum(0)

    def table(self) -> Array | None:
        return self._averaged(lambda member: member.table())

    def mistakes(self, region: Region) -> Array | None:
        return self._averaged(lambda member: member.mistakes(region))

    def log_density(self, x: Tensor, observed: Tensor | None = None) -> Array:
        logs = masked_log(self.shares) + for_each(self.members, lambda member: member.log_density(x, observed))
        impossible = jnp.isneginf(logs).all(0)
        return jnp.where(impossible, -jnp.inf, jax.nn.logsumexp(jnp.where(impossible[None], 0, logs), 0))

    def relative_log_density(self, x: Tensor, observed: Tensor | None = None) -> Array:
        """NaN at a point so far out that rounding, not the members, would pick the likeliest class."""
        logs = self.log_density(x, observed)
        rounding = 4 * jnp.finfo(logs.dtype).eps * abs(logs.max())
        return tx.poison(logs, (rounding < 1) | ((logs >= logs.max() - rounding).sum() == 1))

    def contains(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return for_each(self.members, lambda member: member.contains(x, observed)).any()

    def noise(self) -> Any:
        return {"member": Uniform(), "point": member_of(self.members, 0).noise()}

    def point(self, y: Array, noise: Any) -> Array:
        index = category(no_derivative_of_choice(self.shares).T, noise["member"], y)
        return member_of(self.members, index).point(y, noise["point"])

    def outline(self) -> tuple[Array, Array]:
        if member_of(self.members, 0).smoothing_noise() is not None:
            return super().outline()
        centres, scales = jax.vmap(lambda member: member.outline())(self.members)
        centre = (self.shares[..., None] * centres).sum(0)
        gaps = centres - centre[None]
        return centre, (self.shares[..., None, None] * (scales + linalg.outer(gaps, gaps))).sum(0)

    def select(self, features: Array) -> Population:
        return MixturePopulation(self.c, jax.vmap(lambda member: member.select(features))(self.members), self.shares)

    def check_points(self, x: Array, observed: Array | None) -> None:
        if self.space.bins is not None:
            check_possible(self, x)
        else:
            check_domain("x", x, jax.vmap(self.contains)(x, observed))


def mixture(members: Population, weights: Array) -> MixturePopulation:
    """The mixture with these probabilities of the members."""
    joint = weights[:, None] * members.c
    c = joint.sum(0, keepdims=True)
    return MixturePopulation(c[0], members, jnp.where(c <= 0, weights[:, None], tx.divide(joint, c)))

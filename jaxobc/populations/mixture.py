"""Finite mixtures of populations."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.spaces import Space
from jaxobc.base.things import GivenTotal, holds_users_thing
from jaxobc.base.types import Data
from jaxobc.compiler.layout import draws_from_each
from jaxobc.numerics.derivatives import no_derivative_of_choice, undefined_slope
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.noise import Uniform
from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import log_weighted_sum
from jaxobc.populations.bijectors.base import check_domain
from jaxobc.populations.counts.base import check_some_class
from jaxobc.populations.discrete import check_possible
from jaxobc.populations.members import (
    Members,
    abstract_member,
    as_member_weights,
    as_members,
    count_of,
    distinct,
    for_each,
    given_totals,
    have_rows,
    map_members,
    marginal_members,
    member_of,
    require_same_rows,
    sharing_rows,
    stacked,
)
from jaxobc.protocols import Population
from jaxobc.protocols.population import check_densities


def _whole_log_densities(member: Population, x: Array, observed: Array | None) -> Array:
    """The log densities of the point and its total. A multinomial member gives 0 to any total but its own."""
    logs = member.log_density(x, observed)
    if (given := member.given_total()) is None:
        return logs
    return logs + jnp.where(x.sum() == given.drawn, 0, -jnp.inf)


class MixturePopulation(Population):
    """The average of the joint distributions of some populations.

    Attributes:
        c: Class probabilities, (K,).
        members: The populations: a stack of them, or a tuple if they are not alike.
        shares: P(member | class), (members, K).
    """

    c: Array
    members: Members
    shares: Array

    @property
    def space(self) -> Space:
        return abstract_member(self.members).space

    def averaged(self, function: Callable[[Population], Any]) -> Array | None:
        """The mixture of something linear in the densities, (K, ...), or None unless all members offer it."""
        values = for_each(self.members, function)
        if values is None or isinstance(values, tuple):
            return None
        return (self.shares[(..., *(None,) * (values.ndim - 2))] * values).sum(0)

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        mixes_totals = len(given_totals(self.members)) > 1

        def of_member(member: Population) -> Array:
            return _whole_log_densities(member, x, observed) if mixes_totals else member.log_density(x, observed)

        return log_weighted_sum(self.shares, for_each(self.members, of_member))

    def relative_log_density(self, x: Array, observed: Array | None = None) -> Array:
        """NaN at a point so far out that rounding, not the members, would pick the likeliest class."""
        logs = self.log_density(x, observed)
        rounding = 4 * jnp.finfo(logs.dtype).eps * abs(logs.max())
        return poison(logs, (rounding < 1) | ((logs >= logs.max() - rounding).sum() == 1))

    def in_support(self, x: Array, observed: Array | None = None) -> Array:
        return for_each(self.members, lambda member: member.in_support(x, observed)).any()

    def bin_table(self) -> Array | None:
        return self.averaged(lambda member: member.bin_table())

    def has_rows(self) -> bool:
        return have_rows(self.members)

    def support_rows(self) -> Array:
        return member_of(self.members, 0).support_rows()

    def declared_noise(self) -> Any:
        if isinstance(self.members, tuple):
            return {"member": Uniform(), "point": tuple(each.declared_noise() for each in self.members)}
        return {"member": Uniform(), "point": member_of(self.members, 0).declared_noise()}

    def sample_from(self, y: Array, noise: Any) -> Array:
        index = category(no_derivative_of_choice(self.shares).T, noise["member"], y)
        if isinstance(self.members, tuple):
            points = [member.sample_from(y, own) for member, own in zip(self.members, noise["point"], strict=True)]
        elif draws_from_each(count := count_of(self.members)) and not holds_users_thing(self):
            points = [member_of(self.members, i).sample_from(y, noise["point"]) for i in range(count)]
        else:
            return member_of(self.members, index).sample_from(y, noise["point"])
        chosen = points[0]
        for place, point in enumerate(points[1:], 1):
            chosen = jnp.where(index == place, point, chosen)
        return chosen

    def marginal(self, features: Array) -> Population:
        return dataclasses.replace(self, members=marginal_members(self.members, features))

    def project(self, A: Array) -> Population:
        return dataclasses.replace(self, members=map_members(self.members, lambda member: member.project(A)))

    def at_exposure(self, exposure: Array) -> Population:
        members = map_members(self.members, lambda member: member.at_exposure(exposure))
        return dataclasses.replace(self, members=members)

    def has_exposure(self) -> bool:
        return any(member.has_exposure() for member in distinct(self.members))

    def given_total(self) -> GivenTotal | None:
        totals = given_totals(self.members)
        return totals.pop() if len(totals) == 1 else None

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        if self.space.bins is not None:
            check_possible(self, x)
        elif len(given_totals(self.members)) > 1:
            check_some_class(self, x, observed, "A multinomial member gives only points of its own total.")
        else:
            check_domain("x", x, jax.vmap(self.in_support)(x, observed))
            if holds_users_thing(self) or self.has_rows():
                check_densities(self, x)

    sample = Population.sample  # from its own noise
    is_pathwise = Population.is_pathwise  # the choice of a member jumps
    fill_empty_classes = Population.fill_empty_classes  # a member with NaN is refused when the mixture is made
    is_batch = Population.is_batch  # by its own c, since a stack of members always is one
    diagnose = Population.diagnose


def mixture(members: Members, weights: Array) -> MixturePopulation:
    """The mixture with these probabilities of the members."""
    each_c = jnp.stack([member.c for member in members]) if isinstance(members, tuple) else members.c
    return mixture_at(members, weights, each_c)


def mixture_at(members: Members, weights: Array, each_c: Array) -> MixturePopulation:
    """The same, as if the members had these class probabilities, (members, K)."""
    absent = (each_c <= 0).all(0, keepdims=True)  # its density would jump to that of whichever member gained it
    joint = poison(weights, require_same_rows(members))[:, None] * undefined_slope(each_c, absent)
    c = joint.sum(0, keepdims=True)
    return MixturePopulation(c[0], members, jnp.where(c <= 0, weights[:, None], divide(joint, c)))


def mixture_population(populations: Population | Sequence[Population], weights: Data = None) -> MixturePopulation:
    """A population that is a weighted mixture of several others.

    Each point, with its label, comes from one of them. Its errors are exact where all the members' are. Among members
    of other totals or kinds, a multinomial one gives only points of its `total`.

    Args:
        populations: A list of populations of any kinds, with the same classes and points; or a stack from ``jax.vmap``.
        weights: Their relative probabilities, (M,). Equal by default.

    Raises:
        ValueError: If the members differ in their classes or points, or a multinomial one among others has no `total`.
            If a conditional population is among others that do not have its rows.

    Examples:
        >>> make = lambda gap: obc.gaussian_population(mean=[[0.0], [gap]], cov=1.0)
        >>> two_modes = obc.mixture_population([make(-3.0), make(3.0)])
        >>> obc.predict(obc.bayes_classifier(two_modes), [[-3], [0], [3]]).tolist()
        [1, 0, 1]
    """
    members = as_members("populations", populations, Population)
    if len(totals := given_totals(members)) > 1 and GivenTotal(None) in totals:
        raise ValueError(
            "populations holds a multinomial one with no total, among others. A point's total tells which it came "
            "from, so give each multinomial_population its total=."
        )
    members, ok = sharing_rows(stacked(members))
    population = mixture(members, poison(as_member_weights(weights, members), ok))
    return checks.explained(population, population)

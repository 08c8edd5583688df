"""Finite mixtures of populations."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.protocols import Population
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data
from jaxobc.compiler.closures import holds_users_thing
from jaxobc.compiler.layout import draws_from_each
from jaxobc.numerics.derivatives import no_derivative_of_choice, undefined_slope
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.noise import Uniform
from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import log_weighted_sum
from jaxobc.populations.base import BuiltinPopulation, class_log_densities, draw_point, point_noise
from jaxobc.populations.bijectors.base import check_domain
from jaxobc.populations.counts.base import check_some_class
from jaxobc.populations.densities import bin_table, check_densities, diagnose_points, in_support, relative_log_density
from jaxobc.populations.discrete import check_possible
from jaxobc.populations.exposure import at_exposure
from jaxobc.populations.marginals import marginalise
from jaxobc.populations.members import (
    Members,
    abstract_member,
    as_member_weights,
    as_members,
    count_of,
    for_each,
    map_members,
    marginal_members,
    member_of,
    stacked,
)
from jaxobc.populations.totals import GivenTotal, given_total, given_totals


def _whole_log_densities(member: Population, x: Array, observed: Array | None) -> Array:
    """Those of the point with its total, which a multinomial member fixes."""
    logs = class_log_densities(member, x, observed)
    if (given := given_total(member)) is None:
        return logs
    return logs + jnp.where(x.sum() == given.drawn, 0, -jnp.inf)


class MixturePopulation(BuiltinPopulation):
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
        densities = class_log_densities if len(given_totals(self.members)) == 1 else _whole_log_densities
        return log_weighted_sum(self.shares, for_each(self.members, lambda member: densities(member, x, observed)))

    def noise(self) -> Any:
        if isinstance(self.members, tuple):
            return {"member": Uniform(), "point": tuple(map(point_noise, self.members))}
        return {"member": Uniform(), "point": point_noise(member_of(self.members, 0))}

    def point(self, y: Array, noise: Any) -> Array:
        index = category(no_derivative_of_choice(self.shares).T, noise["member"], y)
        if isinstance(self.members, tuple):
            points = [draw_point(member, y, own) for member, own in zip(self.members, noise["point"], strict=True)]
        elif draws_from_each(count := count_of(self.members)) and not holds_users_thing(self):
            points = [draw_point(member_of(self.members, i), y, noise["point"]) for i in range(count)]
        else:
            return draw_point(member_of(self.members, index), y, noise["point"])
        return functools.reduce(
            lambda kept, i: jnp.where(index == i, points[i], kept), range(1, len(points)), points[0]
        )


def mixture(members: Members, weights: Array) -> MixturePopulation:
    """The mixture with these probabilities of the members."""
    each_c = jnp.stack([member.c for member in members]) if isinstance(members, tuple) else members.c
    return mixture_at(members, weights, each_c)


def mixture_at(members: Members, weights: Array, each_c: Array) -> MixturePopulation:
    """The same, as if the members had these class probabilities, (members, K)."""
    absent = (each_c <= 0).all(0, keepdims=True)  # its density would jump to that of whichever member gained it
    joint = weights[:, None] * undefined_slope(each_c, absent)
    c = joint.sum(0, keepdims=True)
    return MixturePopulation(c[0], members, jnp.where(c <= 0, weights[:, None], divide(joint, c)))


def mixture_population(populations: Population | Sequence[Population], weights: Data = None) -> MixturePopulation:
    """A population whose every point, with its label, comes from one of several populations.

    Its errors are exact where all the members' are. Among members of other totals or kinds, a multinomial one gives
    only points of its `total`.

    Args:
        populations: A list of populations of any kinds, with the same classes and points; or a stack from ``jax.vmap``.
        weights: Their relative probabilities, (M,). Equal by default.

    Raises:
        ValueError: If the members differ in their classes or points, or a multinomial one among others has no `total`.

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
    population = mixture(stacked(members), as_member_weights(weights, members))
    return checks.explained(population, population)


@given_total.register
def _(population: MixturePopulation) -> GivenTotal | None:
    totals = given_totals(population.members)
    return totals.pop() if len(totals) == 1 else None


@marginalise.register
def _(population: MixturePopulation, features: Array) -> Population:
    return dataclasses.replace(population, members=marginal_members(population.members, features))


@at_exposure.register
def _(population: MixturePopulation, exposure: Array) -> Population:
    members = map_members(population.members, lambda member: at_exposure(member, exposure))
    return dataclasses.replace(population, members=members)


@relative_log_density.register
def _(population: MixturePopulation, x: Array, observed: Array | None = None) -> Array:
    """NaN at a point so far out that rounding, not the members, would pick the likeliest class."""
    logs = population.log_density(x, observed)
    rounding = 4 * jnp.finfo(logs.dtype).eps * abs(logs.max())
    return poison(logs, (rounding < 1) | ((logs >= logs.max() - rounding).sum() == 1))


@in_support.register
def _(population: MixturePopulation, x: Array, observed: Array | None = None) -> Array:
    return for_each(population.members, lambda member: in_support(member, x, observed)).any()


@bin_table.register
def _(population: MixturePopulation) -> Array | None:
    return population.averaged(bin_table)


@diagnose_points.register
def _(population: MixturePopulation, x: Array, observed: Array | None) -> None:
    if population.space.bins is not None:
        check_possible(population, x)
    elif len(given_totals(population.members)) > 1:
        check_some_class(population, x, observed, "A multinomial member gives only points of its own total.")
    else:
        check_domain("x", x, jax.vmap(in_support, (None, 0, 0))(population, x, observed))
        if holds_users_thing(population):
            check_densities(population, x)

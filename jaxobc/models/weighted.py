"""What the models that weigh a list of members have in common."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.fields import field
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.things import GivenTotal
from jaxobc.base.types import Data
from jaxobc.compiler.sealing import sealed
from jaxobc.numerics.derivatives import likelihood_ratio, no_derivative_of_choice, undefined_slope
from jaxobc.numerics.random.counts import category
from jaxobc.populations.members import (
    Members,
    abstract_member,
    as_member_weights,
    distinct,
    for_each,
    given_totals,
    map_members,
    marginal_members,
)
from jaxobc.populations.mixture import mixture_at
from jaxobc.protocols import Model, Population
from jaxobc.risk.scores import group_shares


class WeightedModel(Model):
    """A belief that one of several members is right.

    Attributes:
        members: A tuple of them, or one with a leading axis on every leaf.
        log_weights: Their log probabilities, which survive where a posterior probability underflows.
    """

    members: Members
    log_weights: Array = field(constraint="log_simplex")

    reads = ("observed", "exposure")  # if its members do

    @property
    def weights(self) -> Array:
        """The members' probabilities."""
        return jax.nn.softmax(self.log_weights)

    @property
    def effective_members(self) -> Array:
        """1 / sum(weights**2): the number of members if their weights are equal, and 1 if one has it all."""
        return effective_number(self.weights)

    @property
    def classes(self) -> int:
        return abstract_member(self.members).classes

    @property
    def space(self) -> Space:
        return abstract_member(self.members).space

    def has_exposure(self) -> bool:
        return any(member.has_exposure() for member in distinct(self.members))

    def with_members(self, function: Callable[[Any], Any]) -> Self:
        """The model with a function of each member in its place."""
        return dataclasses.replace(self, members=map_members(self.members, function))

    def expected_c(self) -> Array:
        return self.effective().c

    @abc.abstractmethod
    def has_one_c(self) -> Array:
        """Whether the members agree on the expected class probabilities."""

    def can_weigh(self, sample: Sample) -> Array | bool:
        """Where the members differ in c, class counts may be evidence, so the sample must say how it was drawn."""
        return sample.sampling is not None or self.has_one_c()

    def reweighed(self, log_likelihoods: Array, sample: Sample) -> Array:
        """The log weights after the members' log likelihoods of a sample, which may be off by a common term."""
        return poison(jax.nn.log_softmax(self.log_weights + log_likelihoods), self.can_weigh(sample))

    def log_average(self, log_likelihoods: Array) -> Array:
        """The log of the members' mean likelihood; NaN if it is 0."""
        value = jax.nn.logsumexp(jax.nn.log_softmax(self.log_weights) + log_likelihoods)
        return poison(value, value > -jnp.inf)

    def drawn_index(self, uniform: Array) -> tuple[Array, Array]:
        """A member's index, and whether the weights are sound."""
        weights = no_derivative_of_choice(self.weights)
        return category(weights, uniform), jnp.isfinite(weights).all()

    def is_batch(self) -> bool:
        return self.log_weights.ndim > 1

    def given_total(self) -> GivenTotal | None:
        return given_totals(self.members).pop()  # the members agree

    def marginal(self, features: Array) -> Self:
        return dataclasses.replace(self, members=marginal_members(self.members, features))

    def project(self, A: Array) -> Self:
        return self.with_members(lambda member: member.project(A))

    def for_expected_rates(self, effective: Population, positive: int | None) -> Population:
        """Each group of classes is made as common in one member as in another."""

        def population_of(member: Any) -> Population:
            return member.for_expected_rates(member.effective(), positive) if isinstance(member, Model) else member

        def even_c(population: Population) -> Array:
            if positive is None:
                return jnp.full(self.classes, 1 / self.classes, self.dtype)
            return group_shares(population, positive).mean(0)

        members = for_each(self.members, population_of)
        each_c = for_each(members, even_c)
        each_c = jnp.where((self.weights == 0)[:, None] & jnp.isnan(each_c), 0, each_c)
        return mixture_at(members, self.weights, poison(each_c, ~jnp.isnan(effective.c.sum())))

    def scored_draw(self, noise: Any) -> tuple[Population, Array]:
        fixed = dataclasses.replace(self, log_weights=jax.lax.stop_gradient(self.log_weights))
        index, _ = fixed.drawn_index(noise["member"])
        return fixed.sample_from(noise), sealed(likelihood_ratio, jax.nn.log_softmax(self.log_weights)[index])

    def at_exposure(self, exposure: Array) -> Self:
        return self.with_members(lambda member: member.at_exposure(exposure))


def effective_number(weights: Array) -> Array:
    """Kish's effective size of a sample with these normalised weights."""
    return 1 / (weights * weights).sum(-1)


def as_log_weights(weights: Data, members: Members) -> Array:
    shares = as_member_weights(weights, members)
    return jnp.log(undefined_slope(shares, shares == 0))

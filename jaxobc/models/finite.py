"""A weighted finite set of populations as a model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Model, Population, Sample, Space
from jaxobc.base.types import Data, Sampling, pytree
from jaxobc.models.class_probabilities import SAMPLING_IS_NEEDED
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.counts import category
from jaxobc.numerics.derivatives import no_derivative_of_choice
from jaxobc.numerics.noise import Uniform
from jaxobc.numerics.special import masked_log
from jaxobc.populations.mixture import for_each, member_of, mixture


@pytree
class FiniteModel(Model):
    """A prior or posterior over a finite set of populations. Make one with `finite_model`.

    Attributes:
        members: The populations, with a leading axis on every leaf.
        log_weights: Their log probabilities, which survive where a posterior probability underflows.
    """

    members: Population
    log_weights: Array

    @property
    def weights(self) -> Array:
        """The members' probabilities."""
        return jax.nn.softmax(self.log_weights)

    @property
    def classes(self) -> int:
        return self.members.classes

    @property
    def space(self) -> Space:
        return self.members.space

    def is_batch(self) -> bool:
        return self.log_weights.ndim > 1

    def _log_likelihoods(self, sample: Sample, labels_count: bool) -> Array:
        """Of each member and weighted row. A row that a member cannot produce gives minus infinity."""

        def of_member(member: Population) -> Array:
            logs = jax.vmap(lambda x, y: tx.take(member.log_density(x), y))(sample.X, sample.y)
            logs = logs + masked_log(tx.pack(member.c))[sample.y] if labels_count else logs
            possible = logs > -jnp.inf
            return sample.weights * jnp.where(possible, logs, 0) - jnp.where(
                possible | (sample.weights == 0), 0, jnp.inf
            )

        return for_each(self.members, of_member)

    def _has_one_c(self) -> Array:
        return (self.members.c == self.members.c[:1]).all()

    def condition(self, sample: Sample, sampling: Sampling | None) -> Self:
        logs = self._log_likelihoods(sample, sampling == "random")
        logs = logs - jax.lax.stop_gradient(logs.max(0, keepdims=True))  # keeps a long sum from rounding the gaps away
        log_weights = jax.nn.log_softmax(self.log_weights + logs.sum(1))
        return dataclasses.replace(self, log_weights=tx.poison(log_weights, sampling is not None or self._has_one_c()))

    def log_evidence(self, sample: Sample, sampling: Sampling | None) -> Array:
        logs = self._log_likelihoods(sample, sampling == "random").sum(1)
        value = jax.nn.logsumexp(jax.nn.log_softmax(self.log_weights) + logs)
        return tx.poison(value, value > -jnp.inf)

    def expected_c(self) -> Array:
        return self.effective().c

    def effective(self) -> Population:
        return mixture(self.members, self.weights)

    def member_weights(self) -> Array:
        return self.weights

    def member(self, index: Array) -> Population:
        return member_of(self.members, index)

    def noise(self) -> Any:
        return {"member": Uniform()}

    def draw(self, noise: Any) -> Population:
        weights = no_derivative_of_choice(self.weights)
        drawn = self.member(category(weights, noise["member"]))
        return tx.poison_all(drawn, jnp.isfinite(weights).all()).unrolled()

    def select(self, features: Array) -> Self:
        return dataclasses.replace(self, members=jax.vmap(lambda member: member.select(features))(self.members))

    def check_sample(self, sample: Sample, sampling: Sampling | None) -> None:
        self.check()
        logs = np.asarray(self._log_likelihoods(sample, sampling == "random")) + np.asarray(self.log_weights)[:, None]
        checks.require(
            np.isfinite(logs).cumprod(1).any(0),
            lambda row: (
                f"No member of the finite model could have produced the sample: row {row} rules out the last "
                "of them. Add members, or check the data."
            ),
        )
        checks.require(sampling is not None or self._has_one_c(), SAMPLING_IS_NEEDED)


def _stacked(populations: Population | Sequence[Population]) -> Population:
    if isinstance(populations, Population) and populations.c.ndim == 2:
        return populations
    if not (isinstance(populations, Sequence) and populations and all(isinstance(p, Population) for p in populations)):
        raise ValueError("populations must be a list of populations, or a stack of them such as jax.vmap returns.")
    forms = {(jax.tree.structure(p), *(leaf.shape for leaf in jax.tree.leaves(p))) for p in populations}
    if len(forms) > 1 or populations[0].is_batch():
        raise ValueError(
            "The populations must be of one kind and shape. For Gaussian ones, give every cov in the same form."
        )
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *populations)


def finite_model(populations: Population | Sequence[Population], weights: Data = None) -> FiniteModel:
    """A model that says the truth is one of finitely many populations.

    It suits a small uncertainty class, or MCMC draws from the posterior of any other model. If the members differ in
    their class probabilities, `update` needs ``sampling=``.

    Args:
        populations: A list of populations of one kind and shape, or a stack of them from ``jax.vmap``.
        weights: Their relative probabilities, (M,). Equal by default.

    Examples:
        >>> make = lambda gap: obc.gaussian_population(mean=[[0.0], [gap]], cov=1.0)
        >>> model = obc.finite_model([make(-3.0), make(3.0)])
        >>> obc.update(model, [[2.5]], [1]).weights.round(3).tolist()
        [0.0, 1.0]
    """
    members = _stacked(populations)
    count, dtype = len(members.c), members.dtype
    weights = np.ones(count) if weights is None else checks.numbers("weights", weights)
    checks.shaped("weights", weights, (count,), "one for each population")
    ok = checks.non_negative("weights", weights, dtype) & checks.require(
        weights.sum() > 0, "weights must not all be 0."
    )
    model = FiniteModel(members, jnp.log(checks.cast(weights / weights.sum(), dtype, ok)))
    return checks.explained(model, model)

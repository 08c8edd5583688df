"""Gaussian models whose predictions are blended with fixed weights, and not averaged by their evidence."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.models.gaussian.low_rank import LowRankGaussianModel
from jaxobc.numerics import linalg
from jaxobc.populations.blend import Blended, BlendPopulation
from jaxobc.protocols import Model


def _partly_pooled(prior: Any, sample: Sample, pooling: Array) -> Any:
    """The posterior in which each class's covariance learns from every class's rows, as `pooling` weighs them."""
    prior = prior.dense() if isinstance(prior, LowRankGaussianModel) else prior
    posterior = prior.update(sample)

    def pooled(before: Array, after: Array) -> Array:
        return before + linalg.matmul(pooling, (after - before).reshape(len(after), -1)).reshape(after.shape)

    return dataclasses.replace(posterior, S=pooled(prior.S, posterior.S), kappa=pooled(prior.kappa, posterior.kappa))


class BlendModel(Blended, Model):
    """General Gaussian models of subsets of the features, whose effective populations are blended.

    An update changes the members and leaves the blend as it is. It has no evidence. A drawn population blends a draw
    from each member, so such draws average to the effective population only roughly.

    Attributes:
        pooling: For each member, how many times a row of class k counts in its g-th covariance, (1 or K, K).
    """

    pooling: tuple[Array, ...]

    def of(self, populations: Iterable[Any]) -> BlendPopulation:
        """The blend of one population for each member."""
        blend = jax.tree.map(jnp.asarray, (self.columns, self.powers, self.weights, self.shares))
        return BlendPopulation(tuple(populations), *blend)

    def update(self, sample: Sample, key: Array | None = None) -> Self:
        def posterior(member: Any, columns: Array, pooling: Array) -> Any:
            own = sample.columns(columns)  # whatever -1 reads has no bearing on the marginal of the others
            if member.shared:
                return member.update(own)
            return _partly_pooled(member, own, pooling)

        return dataclasses.replace(self, members=tuple(map(posterior, self.members, self.columns, self.pooling)))

    def log_evidence(self, sample: Sample) -> Array:
        raise NotImplementedError(
            "A blend has no evidence: its weights are fixed, and its densities are normalised only roughly. Compare "
            "held-out errors, or use a single model."
        )

    def expected_c(self) -> Array:
        return self.members[0].expected_c()

    def effective(self) -> BlendPopulation:
        return self.of(member.effective() for member in self.members)

    def declared_noise(self) -> Any:
        return tuple(member.declared_noise() for member in self.members)

    def sample_from(self, noise: Any) -> BlendPopulation:
        return self.of(member.sample_from(own) for member, own in zip(self.members, noise, strict=True))

    def expected_population(self) -> BlendPopulation:
        return self.of(member.expected_population() for member in self.members)

    def learns_c(self) -> bool:
        return self.members[0].learns_c()

    def is_batch(self) -> bool:
        return self.members[0].is_batch()

    def guard_boundary_gradient(self) -> Self:
        return dataclasses.replace(self, members=tuple(member.guard_boundary_gradient() for member in self.members))

    def hyperparameters(self) -> list[str]:
        """The blend is fixed: as free numbers, its weights and shares would not stay probabilities."""
        return []

    def diagnose(self) -> None:
        for member in self.members:
            member.diagnose()
        super().diagnose()

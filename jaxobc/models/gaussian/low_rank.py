"""A general covariance whose S is a diagonal plus a term of low rank, as it is after fewer points than features.

With m* the posterior mean, S* = S + sum_i w_i (x_i - m*)(x_i - m*)^T + nu (m - m*)(m - m*)^T. So each row, and each
class's prior mean, adds one column to a factor.
"""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Needs, Sample
from jaxobc.compiler import shortcuts
from jaxobc.models.gaussian.conjugate import Belief
from jaxobc.models.gaussian.covariances import DiagonalStructure, GeneralStructure, check_general_fits
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.gaussian.statistics import Statistics, has_gaps, statistics_needed
from jaxobc.models.left_out import left_out_densities
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.linalg.grams import log_pivots_of_columns
from jaxobc.numerics.linalg.structured import LowRankFactor
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.protocols import Model


class _DiagonalPart(GeneralStructure):
    """An inverse-Wishart belief, of whose S only the diagonal term is handled here. A sample leaves that alone."""

    full = False

    def stored(self, scatter: Array) -> Array:
        return jnp.zeros_like(scatter)

    def root(self, S: Array, usable: Array) -> tuple[Factor, Array]:
        return DiagonalStructure(self.side).root(S, usable)


class LowRankGaussianModel(GaussianModel):
    """A general `GaussianModel` whose inverse-Wishart scale is ``diag(S) + S_factor @ S_factor.T``.

    Attributes:
        S: The diagonal term, (K, D).
        S_factor: (K, D, rank).
    """

    S_factor: Array

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    def structure(self) -> _DiagonalPart:
        return _DiagonalPart(self.features)

    def dense(self) -> GaussianModel:
        """The same model with S as whole matrices."""
        check_general_fits((*self.grouped(self.S).shape, self.features), self.dtype.itemsize)
        S = linalg.diagonal_matrix(self.S) + linalg.mirror_lower(linalg.matmul(self.S_factor, self.S_factor.mT))
        return self._with_whole(S)

    def _with_whole(self, S: Array) -> GaussianModel:
        fields: dict[str, Any] = {name: value for name, value in vars(self).items() if name != "S_factor"}
        return dataclasses.replace(GaussianModel(**fields), S=S)

    def _stays_low(self, sample: Sample | Statistics) -> bool:
        if isinstance(sample, Statistics) or has_gaps(sample) or not shortcuts.is_on("low rank"):
            return False
        return self.S_factor.shape[-1] + len(sample.y) + (self.classes if self.shared else 1) < self.features

    def _added_columns(self, sample: Sample, centre: Array, step: Array) -> Array:
        """A factor of S* - S for each group, given m* as a centre and a step from it."""
        rows = jnp.sqrt(sample.weights)[:, None] * (sample.X - centre[sample.y] - step[sample.y])
        prior_means = jnp.sqrt(self.nu)[:, None] * (self.m - centre - step)
        if self.shared:
            return jnp.concatenate([rows, prior_means]).mT[None]
        own = sample.y[None] == jnp.arange(self.classes, dtype=sample.y.dtype)[:, None]
        return jnp.concatenate([jnp.where(own[..., None], rows[None], 0), prior_means[:, None]], 1).mT

    def for_pattern(self, observed: Any, **options: int) -> Model:
        return self if observed is None else self.dense().for_pattern(observed, **options)

    def update(self, sample: Any, key: Array | None = None) -> Any:
        if not self._stays_low(sample):
            return self.dense().update(sample, key)
        posterior = super().update(sample)
        columns = self._added_columns(sample, posterior.m, jnp.zeros_like(posterior.m))
        factor = jnp.concatenate([self.S_factor, self.ungrouped(columns)], -1)
        return dataclasses.replace(posterior, S_factor=factor)

    def belief(self) -> Belief:
        belief = super().belief()
        if self.S_factor.shape[-1] == 0:
            return belief
        diagonal = belief.root.root
        root: Any = LowRankFactor(diagonal, self.grouped(self.S_factor) / diagonal[..., None])
        return belief._replace(root=root, proper=belief.proper & root.is_definite())

    def sample_from(self, noise: Any) -> GaussianPopulation:
        return self.dense().sample_from(noise)

    def covariance_evidence(self, sample: Sample, statistics: Statistics, belief: Belief) -> tuple[Array, Array]:
        columns = self._added_columns(sample, statistics.centre, self.step_from_centre(statistics))
        diagonal = belief.root.root
        rank = self.S_factor.shape[-1]
        factor = jnp.concatenate([self.grouped(self.S_factor), columns], -1)
        pivots = log_pivots_of_columns(factor / diagonal[..., None])
        growth = pivots[:, rank:].sum(1)
        log_det = jnp.log(diagonal).sum(1) + pivots[:, :rank].sum(1) / 2
        count = self.pooled(statistics.count)
        return self.structure.log_evidence_of_growth(growth, log_det, belief.dof, count), jnp.isfinite(growth).all()

    def log_evidence(self, sample: Sample | Statistics) -> Array:
        return super().log_evidence(sample) if self._stays_low(sample) else self.dense().log_evidence(sample)

    def marginal(self, features: Array) -> Self:
        fewer = self._general_on_fewer(self.m[:, features], self.S[..., features])
        return dataclasses.replace(fewer, S_factor=self.S_factor[..., features, :])

    def project(self, A: Array) -> GaussianModel:
        check_general_fits((len(self.grouped(self.S)), len(A), len(A)), self.dtype.itemsize)
        columns = linalg.matmul(A, self.grouped(self.S_factor))
        S = linalg.matmul(A[None] * self.grouped(self.S)[:, None], A.T) + linalg.matmul(columns, columns.mT)
        S = self.ungrouped(linalg.symmetrise(S))
        return self._with_whole(S)._general_on_fewer(linalg.matmul(self.m, A.T), S)


@statistics_needed.register
def _(model: LowRankGaussianModel) -> None:
    return None


@left_out_densities.register
def _(model: LowRankGaussianModel, sample: Sample, *options: Any) -> tuple[Array, Array] | None:
    return None if model._stays_low(sample) else left_out_densities(model.dense(), sample, *options)

"""The formulas of the normal-inverse-Wishart belief, for rows without gaps (Dalton and Dougherty, 2013)."""

import dataclasses
from typing import Any, Literal, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import static
from jaxobc.models.class_probabilities import ConjugateModel
from jaxobc.models.gaussian.covariances import (
    STRUCTURES,
    GeneralStructure,
    Structure,
    check_general_fits,
    growth_from_rows,
)
from jaxobc.models.gaussian.statistics import Statistics, statistics_of
from jaxobc.models.transformed import TransformedModel
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import sum_leading
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.noise import Normal
from jaxobc.numerics.special import divide
from jaxobc.populations.bijectors.affine import Affine
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.student import IndependentStudentPopulation, StudentPopulation

Covariance = Literal["known", "spherical", "diagonal", "general"]

# The evidence of so small a sample takes the rounding of its scatter too few times to matter.
_FEW_ROWS = 256
_FEW_FEATURES = 10

_DIAGONAL_HAS_NO_PROJECTION = (
    "A diagonal model has no exact projection, since sums of its unknown variances have no conjugate belief. Use "
    "covariance='general' with S=obc.diagonal(...), or 'spherical'; or project the rows, and give their features a "
    "model of their own. To keep some features use marginal, and for a square A use transform with affine(A)."
)


def updated_means(nu: Array, m: Array, statistics: Statistics) -> Array:
    """m* = (nu m + n mean) / (nu + n).

    Moving from whichever mean weighs more keeps it exact for an empty class and for an improper prior.
    """
    n = statistics.count
    outweighs = (n > nu)[:, None]
    start = jnp.where(outweighs, statistics.centre, m)
    move = jnp.where(outweighs, -nu[:, None], n[:, None]) * (statistics.centre - m)
    return start + divide(statistics.plus_residual(move), (nu + n)[:, None])


def added_scatter(nu: Array, m: Array, statistics: Statistics, form: Needs) -> Array:
    """S* - S = scatter + nu n / (nu + n) (mean - m)(mean - m)^T for each group, in moments about the centres."""
    product = linalg.outer if form.matrix else jnp.multiply
    n = statistics.count
    gap = statistics.centre - m
    inverse = divide(jnp.ones_like(n), nu + n)[:, None]
    share = nu[:, None] * inverse
    between = product(share * statistics.plus_residual(n[:, None] * gap), gap)
    if (residual := statistics.residual) is not None:
        between += product(share * gap - inverse * residual, residual)
    added = statistics.scatter_for(form) + (between if form.by_class else sum_leading(between))
    return linalg.mirror_lower(added) if form.matrix else added


class Belief(NamedTuple):
    """A model's parameters in the form they are used in, with finite stand-ins where they are improper."""

    nu: Array
    dof: Any
    root: Factor
    proper: Array


class NormalInverseWishart(ConjugateModel):
    """The formulas of a `GaussianModel`, which describes the fields.

    A group is the classes that have one covariance: all of them if it is shared, and else each on its own.
    """

    nu: Array
    m: Array
    kappa: Array
    dof: Array
    S: Array
    Sigma: Array
    missing_rank: Array
    covariance: Covariance = static()
    shared: bool = static()

    @property
    def features(self) -> int:
        """The number of features."""
        return self.m.shape[-1]

    @property
    def space(self) -> Space:
        return Space((self.features,))

    @property
    def structure(self) -> Structure:
        return STRUCTURES[self.covariance](self.features)

    @property
    def needs(self) -> Needs:
        """The statistics that an update reads."""
        known = self.covariance == "known"
        return Needs(matrix=self.covariance == "general", by_class=not (self.shared or known))

    @property
    def scatter_form(self) -> Needs:
        """The form of S* - S. The evidence reads it even if the covariance is known."""
        return Needs(matrix=self.structure.full, by_class=not self.shared)

    @property
    def kappa_or_dof(self) -> Array:
        """A spherical model holds k in place of kappa: recovering k from kappa cancels in float32."""
        return self.dof if self.covariance == "spherical" else self.kappa

    def grouped(self, field: Array) -> Array:
        """A covariance's field, with a leading axis of groups."""
        return field[None] if self.shared else field

    def ungrouped(self, by_group: Array) -> Array:
        """The inverse of `grouped`."""
        return by_group[0] if self.shared else by_group

    def pooled(self, by_class: Array) -> Array:
        """The sum over each group."""
        return sum_leading(by_class) if self.shared else by_class

    # Learning

    def conjugate_update(self, statistics: Statistics) -> Self:
        """The model with nu*, m*, kappa* and S*."""
        n = statistics.count
        nu = self.nu + n
        m = updated_means(self.nu, self.m, statistics)
        if self.covariance == "known":
            return dataclasses.replace(self, nu=nu, m=m)
        kappa_or_dof = self.kappa_or_dof + self.structure.dof_per_point * self.ungrouped(self.pooled(n))
        S = self.S + self.ungrouped(self.structure.stored(self._added_scatter(statistics)))
        if self.covariance == "spherical":
            return dataclasses.replace(self, nu=nu, m=m, dof=kappa_or_dof, S=S)
        return dataclasses.replace(self, nu=nu, m=m, kappa=kappa_or_dof, S=S)

    def update(self, sample: Sample | Statistics, key: Array | None = None) -> Any:
        statistics = statistics_of(sample, self.needs)
        posterior = self.conjugate_update(statistics)
        if self.covariance != "known":
            posterior = dataclasses.replace(posterior, missing_rank=self._missing_rank_after(statistics.rows))
        return posterior.with_counts(statistics.count, sample.sampling)

    def _added_scatter(self, statistics: Statistics) -> Array:
        return added_scatter(self.nu, self.m, statistics, self.scatter_form)

    def _missing_rank_after(self, rows: Array) -> Array:
        """Each row adds 1 to the rank of S, except the first of a class whose mean is not yet placed."""
        spent_on_mean = jnp.where((self.nu <= 0) & (rows > 0), 1.0, 0.0)
        return jnp.maximum(self.missing_rank - self.ungrouped(self.pooled(rows - spent_on_mean)), 0.0)

    def step_from_centre(self, statistics: Statistics) -> Array:
        """m* less the sample's centre. Far from the origin it has digits that m* has not."""
        move = self.nu[:, None] * (self.m - statistics.centre)
        return divide(statistics.plus_residual(move), (self.nu + statistics.count)[:, None])

    def log_evidence(self, sample: Sample | Statistics) -> Array:
        belief = self.belief()
        statistics = statistics_of(sample, self.scatter_form)
        covariances, in_range = self.covariance_evidence(sample, statistics, belief)
        means = self.features / 2 * jnp.log1p(statistics.count / belief.nu).sum()
        labels = self.log_label_evidence(statistics.count, sample.sampling)
        return poison(covariances.sum() - means + labels, belief.proper.all() & in_range)

    def covariance_evidence(self, sample: Any, statistics: Statistics, belief: Belief) -> tuple[Array, Array]:
        """Each group's part of the log evidence, and whether the scatter is in range."""
        scatter = self._added_scatter(statistics)
        count = self.pooled(statistics.count)
        in_range = jnp.isfinite(scatter).all()
        is_large = isinstance(sample, Sample) and (self.features > _FEW_FEATURES or len(sample.y) > _FEW_ROWS)
        if not (self.covariance == "general" and is_large):
            return self.structure.log_evidence(belief.root, belief.dof, count, scatter), in_range
        means = Sample(self.m, jnp.arange(self.classes, dtype=sample.y.dtype), self.nu, self.classes, None)
        step = self.step_from_centre(statistics)
        growth = growth_from_rows(belief.root.root, scatter, sample, means, statistics.centre, step)
        log_det_root = belief.root.log_det(self.features, None)
        return GeneralStructure(self.features).log_evidence_of_growth(growth, log_det_root, belief.dof, count), in_range

    def with_drift(self, variance: Array) -> Self:
        return dataclasses.replace(self, nu=self.nu / (1 + self.nu * variance))

    def marginal(self, features: Array) -> Self:
        m = self.m[:, features]
        if self.covariance == "known":
            return dataclasses.replace(self, m=m, Sigma=self.Sigma[..., features, :][..., features])
        if self.covariance == "spherical":
            return self._spherical_on_fewer(m)
        if self.covariance == "diagonal":
            S = self.S[..., features]
            missing_rank = self.missing_rank * (S <= 0).any(-1).astype(self.dtype)
            return dataclasses.replace(self, m=m, S=S, missing_rank=missing_rank)
        return self._general_on_fewer(m, self.S[..., features, :][..., features])

    def project(self, A: Array) -> Any:
        if self.covariance == "diagonal":
            raise ValueError(_DIAGONAL_HAS_NO_PROJECTION)
        m = linalg.matmul(self.m, A.T)
        if self.covariance == "spherical":  # A = L Q, and the orthonormal rows of Q keep a covariance spherical
            lower = linalg.root_of_rows(A)
            base = self._spherical_on_fewer(linalg.solve_lower(lower[None], m))
            return TransformedModel(base, Affine(lower, jnp.zeros_like(m[0])))
        check_general_fits((1 if self.shared else self.classes, len(A), len(A)), self.dtype.itemsize)
        if self.covariance == "known":
            return dataclasses.replace(self, m=m, Sigma=linalg.congruent(A, self.Sigma))
        return self._general_on_fewer(m, linalg.congruent(A, self.S))

    def _spherical_on_fewer(self, m: Array) -> Self:
        """The same belief in the variance, which depends on the trace of S, beside the means of fewer features."""
        return dataclasses.replace(self, m=m, S=self.S * (self.features / m.shape[-1]))

    def _general_on_fewer(self, m: Array, S: Array) -> Self:
        """The belief about fewer features, given their m and S. kappa falls with their number, so k stays."""
        dropped = self.features - m.shape[-1]
        missing_rank = jnp.maximum(self.missing_rank - dropped, 0)
        return dataclasses.replace(self, m=m, kappa=self.kappa - dropped, S=S, missing_rank=missing_rank)

    # Averaging and drawing

    def effective_dof(self) -> Array | None:
        """k for each group; None if the covariance is known."""
        return None if self.covariance == "known" else self.structure.dof(self.grouped(self.kappa_or_dof))

    def belief(self) -> Belief:
        dof = self.effective_dof()
        has_mean = self.nu > 0
        if dof is None:
            S = self.grouped(self.Sigma)
            has_covariance = jnp.ones(len(S), bool)
        else:
            S = self.grouped(self.S)
            has_covariance = (dof > 0) & (self.grouped(self.missing_rank) <= 0)
        # A class that cannot occur may be improper. Any other is poisoned first: `where` alone gives gradient 0.
        absent = self.expected_c() <= 0
        is_sound = has_covariance | (absent.all(0, keepdims=True) if self.shared else absent)
        root, definite = self.structure.root(poison(S, is_sound[(..., *(None,) * (S.ndim - 1))]), has_covariance)
        dof = None if dof is None else jnp.where(has_covariance, poison(dof, is_sound), 1.0)
        nu = jnp.where(has_mean, poison(self.nu, has_mean | absent), 1.0)
        return Belief(nu, dof, root, has_mean & has_covariance & definite)

    def effective(self) -> LocatedPopulation:
        nu, dof, root, proper = self.belief()
        c, mean = self.nan_if_improper(self.expected_c(), self.m, proper)
        return self.predictive(c, mean, root, nu, dof)

    def predictive(self, c: Array, mean: Array, root: Factor, nu: Array, dof: Array | None) -> LocatedPopulation:
        """The effective population of a belief with these parameters."""
        ratio = 1 + 1 / nu
        factor = dataclasses.replace(root, stretch=jnp.sqrt(ratio if dof is None else ratio / dof))
        if dof is None:
            return GaussianPopulation(c, mean, factor)
        independent = self.covariance == "diagonal" and self.features > 1
        return (IndependentStudentPopulation if independent else StudentPopulation)(c, mean, factor, dof)

    def expected_population(self) -> GaussianPopulation:
        _, dof, root, proper = self.belief()
        if dof is not None:
            proper = proper & (dof > 2)
            excess = jnp.sqrt(jnp.where(dof > 2, dof - 2, 1.0))
            root = dataclasses.replace(root, root=root.root / excess[(..., *(None,) * (root.root.ndim - 1))])
        c, mean = self.nan_if_improper(self.expected_c(), self.m, proper)
        return GaussianPopulation(c, mean, root)

    def has_independent_classes(self) -> bool:
        return not self.shared or self.covariance == "known"

    def declared_noise(self) -> Any:
        covariance = self.structure.noise(1 if self.shared else self.classes)
        return {"c": self.c_noise(), "mean": Normal(self.m.shape), "covariance": covariance}

    def sample_from(self, noise: Any) -> GaussianPopulation:
        nu, dof, root, proper = self.belief()
        factor = self.structure.draw(root, dof, noise["covariance"])
        mean = self.m + factor.times(noise["mean"]) / jnp.sqrt(nu)[:, None]
        c, mean = self.nan_if_improper(self.draw_c(noise["c"]), mean, proper)
        return GaussianPopulation(c, mean, factor)

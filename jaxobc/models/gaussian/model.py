"""The normal-inverse-Wishart model and its conjugate update."""

import dataclasses
from typing import Any, Literal, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxobc.base import display
from jaxobc.base.poison import poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import static
from jaxobc.models.class_probabilities import ConjugateModel
from jaxobc.models.gaussian.covariances import STRUCTURES, General, Structure
from jaxobc.models.gaussian.growth import growth_from_rows
from jaxobc.models.gaussian.statistics import Statistics, has_gaps, statistics_needed, statistics_of
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import sum_leading
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.noise import Normal
from jaxobc.numerics.special import divide
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.student import IndependentStudentPopulation, StudentPopulation

Covariance = Literal["known", "spherical", "diagonal", "general"]

# The evidence of so small a sample takes the rounding of its scatter too few times to matter.
_FEW_ROWS = 256
_FEW_FEATURES = 10


class Belief(NamedTuple):
    """A model's parameters in the form they are used in, with finite stand-ins where they are improper."""

    nu: Array
    dof: Any
    root: Factor
    proper: Array


class GaussianModel(ConjugateModel):
    """A prior or posterior over Gaussian populations. Make one with `gaussian_model`.

    Shapes below have no K when the covariance is shared, except those of `nu` and `m`. A field that the
    covariance does not use is None.

    Attributes:
        nu: The number of points that the belief in each mean is worth, (K,).
        m: Expected class means, (K, D).
        kappa: The inverse-Wishart degrees of freedom, (K,). General and diagonal models.
        dof: The effective density's degrees of freedom, (K,). Spherical models.
        S: The inverse-Wishart scale: (K, D, D) if general, its diagonal (K, D) if diagonal, and the mean of its
            diagonal (K,) if spherical.
        Sigma: Known covariances, (K, D, D).
        missing_rank: How much rank S is known to lack, (K,). Rounding can hide that in S itself.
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

    reads = ("observed",)

    @property
    def features(self) -> int:
        """The number of features."""
        return self.m.shape[-1]

    @property
    def space(self) -> Space:
        return Space((self.features,))

    @property
    def needs(self) -> Needs:
        known = self.covariance == "known"
        return Needs(matrix=self.covariance == "general", by_class=not (self.shared or known))

    @property
    def structure(self) -> Structure:
        return STRUCTURES[self.covariance](self.features)

    @property
    def _shape_field(self) -> str:
        return "dof" if self.covariance == "spherical" else "kappa"

    def _shown(self) -> dict[str, Any]:
        fields = display.fields_of(self) | {"missing_rank": None}
        return {name: fields[name] for name in ("covariance", "shared")} | fields

    def grouped(self, field: Array) -> Array:
        """A covariance field with its leading axis of groups: 1 if shared, else K."""
        return field[None] if self.shared else field

    def pooled(self, by_class: Array) -> Array:
        return sum_leading(by_class) if self.shared else by_class

    def added_scatter(self, statistics: Statistics, matrix: bool) -> Array:
        """S* - S for each group: the scatter, and the pull between the sample's means and the prior's."""
        product = linalg.outer if matrix else lambda a, b: a * b
        gap = statistics.centre - self.m
        residual = statistics.residual
        inverse = divide(1.0, self.nu + statistics.count)[:, None]
        share = self.nu[:, None] * inverse
        pull = product(share * (statistics.count[:, None] * gap + residual), gap)
        pull = pull + product(share * gap - inverse * residual, residual)
        added = statistics.scatter_for(Needs(matrix, not self.shared)) + self.pooled(pull)
        return linalg.mirror_lower(added) if matrix else added

    def updated_means(self, statistics: Statistics) -> Array:
        count = statistics.count
        nu = self.nu + statistics.count
        # Moving from whichever mean weighs more keeps m exact for an empty class and for an improper prior.
        outweighs = (count > self.nu)[:, None]
        move = jnp.where(outweighs, -self.nu[:, None], count[:, None]) * (statistics.centre - self.m)
        m = jnp.where(outweighs, statistics.centre, self.m) + divide(move + statistics.residual, nu[:, None])
        return m

    def step_from_centre(self, statistics: Statistics) -> Array:
        """m* less the sample's centre. Far from the origin it has digits that m* has not."""
        pull = self.nu[:, None] * (self.m - statistics.centre)
        return divide(pull + statistics.residual, (self.nu + statistics.count)[:, None])

    def update(self, sample: Sample | Statistics, key: Array | None = None) -> Any:
        if has_gaps(sample):
            return self.for_pattern(sample.observed).update(sample, key)
        statistics = statistics_of(sample, self.needs)
        count = statistics.count
        changes = {"nu": self.nu + count, "m": self.updated_means(statistics)}
        if self.covariance != "known":
            structure = self.structure
            rows = statistics.rows
            rank = self.pooled(rows - jnp.where((self.nu <= 0) & (rows > 0), 1.0, 0.0))
            grouped = {
                self._shape_field: self.grouped(getattr(self, self._shape_field)) + structure.step * self.pooled(count),
                "S": self.grouped(self.S) + structure.stored(self.added_scatter(statistics, structure.full)),
                "missing_rank": jnp.maximum(self.grouped(self.missing_rank) - rank, 0.0),
            }
            changes |= {name: value[0] if self.shared else value for name, value in grouped.items()}
        return dataclasses.replace(self, **changes).with_counts(count, sample.sampling)

    def with_drift(self, variance: Array) -> Self:
        return dataclasses.replace(self, nu=self.nu / (1 + self.nu * variance))

    def has_independent_classes(self) -> bool:
        return not self.shared or self.covariance == "known"

    def effective_dof(self) -> Array:
        """k for each group; None if the covariance is known."""
        if self.covariance == "known":
            return None
        return self.structure.dof(self.grouped(getattr(self, self._shape_field)))

    def belief(self) -> Belief:
        dof = self.effective_dof()
        has_mean = self.nu > 0
        if dof is None:
            S = self.grouped(self.Sigma)
            usable = jnp.ones(len(S), bool)
        else:
            S = self.grouped(self.S)
            usable = (dof > 0) & (self.grouped(self.missing_rank) <= 0)
        # Multiply by NaN before substituting I: `where` alone gives gradient 0.
        absent = self.expected_c() <= 0
        ok = usable | (absent.all(0, keepdims=True) if self.shared else absent)
        root, definite = self.structure.root(poison(S, ok[(..., *(None,) * (S.ndim - 1))]), usable)
        dof = None if dof is None else jnp.where(usable, poison(dof, ok), 1.0)
        return Belief(
            jnp.where(has_mean, poison(self.nu, has_mean | absent), 1.0), dof, root, has_mean & usable & definite
        )

    def effective(self) -> LocatedPopulation:
        nu, dof, root, proper = self.belief()
        return self.predictive(*self.nan_if_improper(self.expected_c(), self.m, proper), root, nu, dof)

    def predictive(self, c: Array, mean: Array, root: Factor, nu: Array, dof: Array | None) -> LocatedPopulation:
        ratio = 1 + 1 / nu
        factor = dataclasses.replace(root, stretch=jnp.sqrt(ratio if dof is None else ratio / dof))
        if dof is None:
            return GaussianPopulation(c, mean, factor)
        independent = self.covariance == "diagonal" and self.features > 1
        return (IndependentStudentPopulation if independent else StudentPopulation)(c, mean, factor, dof)

    def declared_noise(self) -> Any:
        covariance = self.structure.noise(1 if self.shared else self.classes)
        return {"c": self.c_noise(), "mean": Normal(self.m.shape), "covariance": covariance}

    def sample_from(self, noise: Any) -> GaussianPopulation:
        nu, dof, root, proper = self.belief()
        factor = self.structure.draw(root, dof, noise["covariance"])
        mean = self.m + factor.times(noise["mean"]) / jnp.sqrt(nu)[:, None]
        return GaussianPopulation(*self.nan_if_improper(self.draw_c(noise["c"]), mean, proper), factor)

    def covariance_evidence(self, sample: Any, statistics: Statistics, belief: Belief) -> tuple[Array, Array]:
        """Each group's part of the log evidence, and whether the scatter is in range."""
        scatter = self.added_scatter(statistics, self.structure.full)
        count = self.pooled(statistics.count)
        in_range = jnp.isfinite(scatter).all()
        has_rows = isinstance(sample, Sample) and not (self.features <= _FEW_FEATURES and len(sample.y) <= _FEW_ROWS)
        if not (self.covariance == "general" and has_rows):
            return self.structure.log_evidence(belief.root, belief.dof, count, scatter), in_range
        means = Sample(self.m, jnp.arange(self.classes, dtype=sample.y.dtype), self.nu, self.classes, None)
        given = belief.root.root, scatter, sample, means, statistics.centre, self.step_from_centre(statistics)
        growth = growth_from_rows(*given)
        log_det = belief.root.log_det(self.features, None)
        return General(self.features).log_evidence_of_growth(growth, *((log_det, belief.dof, count))), in_range

    def log_evidence(self, sample: Sample | Statistics) -> Array:
        if has_gaps(sample):
            return self.for_pattern(sample.observed).log_evidence(sample)
        belief = self.belief()
        statistics = statistics_of(sample, Needs(self.structure.full, not self.shared))
        covariances, in_range = self.covariance_evidence(sample, statistics, belief)
        means = self.features / 2 * jnp.log1p(statistics.count / belief.nu).sum()
        labels = self.log_label_evidence(statistics.count, sample.sampling)
        return poison(covariances.sum() - means + labels, belief.proper.all() & in_range)

    def marginal(self, features: Array) -> Self:
        dropped = self.features - len(features)
        changes = {"m": self.m[:, features]}
        if self.covariance == "known":
            changes["Sigma"] = self.Sigma[..., features, :][..., features]
        elif self.covariance == "general":
            changes["S"] = self.S[..., features, :][..., features]
            changes["kappa"] = self.kappa - dropped
            changes["missing_rank"] = jnp.maximum(self.missing_rank - dropped, 0)
        elif self.covariance == "diagonal":
            changes["S"] = self.S[..., features]
            changes["missing_rank"] = self.missing_rank * (changes["S"] <= 0).any(-1).astype(self.dtype)
        else:
            changes["S"] = self.S * (self.features / len(features))  # the variance's belief depends on the trace
        return dataclasses.replace(self, **changes)

    def expected_population(self) -> GaussianPopulation:
        _, dof, root, proper = self.belief()
        if dof is not None:
            proper = proper & (dof > 2)
            excess = jnp.sqrt(jnp.where(dof > 2, dof - 2, 1.0))
            root = dataclasses.replace(root, root=root.root / excess[(..., *(None,) * (root.root.ndim - 1))])
        return GaussianPopulation(*self.nan_if_improper(self.expected_c(), self.m, proper), root)


@statistics_needed.register
def _(model: GaussianModel) -> Needs:
    return model.needs

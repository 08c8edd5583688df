"""The normal-inverse-Wishart model and its conjugate update."""

import dataclasses
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import display
from jaxobc.base.protocols import Classifier, Needs, Population, Sample, Space
from jaxobc.base.regions import Quadric
from jaxobc.base.types import Sampling, Tensor, pytree, static
from jaxobc.models.class_probabilities import ConjugateModel
from jaxobc.models.gaussian.covariances import STRUCTURES, Structure
from jaxobc.models.gaussian.diagnosis import explain_improper
from jaxobc.models.gaussian.statistics import Statistics, statistics_of
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.bivariate import location_variance, scale_covariance
from jaxobc.numerics.factors import Factor
from jaxobc.numerics.noise import Normal
from jaxobc.numerics.special import masked_log
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.student import IndependentStudentPopulation, StudentPopulation

Covariance = Literal["known", "spherical", "diagonal", "general"]


class _Belief(NamedTuple):
    """A model's parameters in the form they are used in, with finite stand-ins where they are improper."""

    nu: Tensor
    dof: Any
    root: Factor
    proper: Tensor


@pytree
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

    nu: Tensor
    m: Tensor
    kappa: Tensor
    dof: Tensor
    S: Tensor
    Sigma: Tensor
    missing_rank: Tensor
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

    def unrolled(self) -> Self:
        return tx.unroll(self) if tx.is_small(self.classes, self.features) else self

    def _grouped(self, field: Tensor) -> Tensor:
        """A covariance field with its leading axis of groups: 1 if shared, else K."""
        return tx.stack([field], self.m) if self.shared else field

    def _pooled(self, by_class: Tensor) -> Tensor:
        return tx.pooled(by_class) if self.shared else by_class

    def _added_scatter(self, statistics: Statistics, matrix: bool) -> Tensor:
        """S* - S for each group: the scatter, and the pull between the sample's means and the prior's."""
        product = linalg.outer if matrix else lambda a, b: a * b
        gap, residual = statistics.centre - self.m, statistics.residual
        inverse = tx.divide(1.0, self.nu + statistics.count)[:, None]
        share = self.nu[:, None] * inverse
        pull = product(share * (statistics.count[:, None] * gap + residual), gap)
        pull = pull + product(share * gap - inverse * residual, residual)
        added = statistics.scatter_for(Needs(matrix, not self.shared)) + self._pooled(pull)
        added = tx.stored(added) if tx.is_unrolled(added) else added
        return linalg.mirror_lower(added) if matrix else added

    def condition(self, sample: Sample | Statistics, sampling: Sampling | None) -> Self:
        statistics = statistics_of(sample, self.needs)
        count, nu = statistics.count, self.nu + statistics.count
        # Moving from whichever mean weighs more keeps m exact for an empty class and for an improper prior.
        outweighs = (count > self.nu)[:, None]
        move = tx.where(outweighs, -self.nu[:, None], count[:, None]) * (statistics.centre - self.m)
        m = tx.where(outweighs, statistics.centre, self.m) + tx.divide(move + statistics.residual, nu[:, None])
        changes = {"nu": nu, "m": tx.stored(m)}
        if self.covariance != "known":
            structure, rows = self.structure, statistics.rows
            rank = self._pooled(rows - tx.where((self.nu <= 0) & (rows > 0), 1.0, 0.0))
            grouped = {
                self._shape_field: self._grouped(getattr(self, self._shape_field))
                + structure.step * self._pooled(count),
                "S": self._grouped(self.S) + structure.stored(self._added_scatter(statistics, structure.full)),
                "missing_rank": tx.maximum(self._grouped(self.missing_rank) - rank, 0.0),
            }
            changes |= {name: value[0] if self.shared else value for name, value in grouped.items()}
        return dataclasses.replace(self, **changes).with_counts(count, sampling)

    def effective_dof(self) -> Tensor:
        """k for each group; None if the covariance is known."""
        if self.covariance == "known":
            return None
        return self.structure.dof(self._grouped(getattr(self, self._shape_field)))

    def _belief(self) -> _Belief:
        dof, has_mean = self.effective_dof(), self.nu > 0
        if dof is None:
            S = self._grouped(self.Sigma)
            usable = tx.constant(np.ones(len(S), bool), S)
        else:
            S, usable = self._grouped(self.S), (dof > 0) & (self._grouped(self.missing_rank) <= 0)
        # A stand-in would hide a failure from the gradient, so the failure is marked first.
        absent = self.expected_c() <= 0
        ok = usable | (absent.all(0, keepdims=True) if self.shared else absent)
        root, definite = self.structure.root(tx.poison(S, ok[(..., *(None,) * (S.ndim - 1))]), usable)
        dof = None if dof is None else tx.where(usable, tx.poison(dof, ok), 1.0)
        return _Belief(
            tx.where(has_mean, tx.poison(self.nu, has_mean | absent), 1.0), dof, root, has_mean & usable & definite
        )

    def effective(self) -> Population:
        nu, dof, root, proper = self._belief()
        return self._predictive(*self.marked(self.expected_c(), self.m, proper), root, nu, dof)

    def _predictive(self, c: Tensor, mean: Tensor, root: Factor, nu: Tensor, dof: Tensor | None) -> Population:
        ratio = 1 + 1 / nu
        factor = dataclasses.replace(root, stretch=tx.sqrt(ratio if dof is None else ratio / dof))
        if dof is None:
            return GaussianPopulation(c, mean, factor)
        independent = self.covariance == "diagonal" and self.features > 1
        return (IndependentStudentPopulation if independent else StudentPopulation)(c, mean, factor, dof)

    def expected_population(self) -> GaussianPopulation:
        _, dof, root, proper = self._belief()
        if dof is not None:
            proper, excess = proper & (dof > 2), tx.sqrt(tx.where(dof > 2, dof - 2, 1.0))
            root = dataclasses.replace(root, root=root.root / excess[(..., *(None,) * (root.root.ndim - 1))])
        return GaussianPopulation(*self.marked(self.expected_c(), self.m, proper), root)

    def noise(self) -> Any:
        covariance = self.structure.noise(1 if self.shared else self.classes)
        return {"c": self.c_noise(), "mean": Normal(self.m.shape), "covariance": covariance}

    def draw(self, noise: Any) -> GaussianPopulation:
        noise = tx.unroll(noise) if tx.is_unrolled(self.m) else noise
        nu, dof, root, proper = self._belief()
        factor = self.structure.draw(root, dof, noise["covariance"])
        mean = self.m + factor.times(noise["mean"]) / tx.sqrt(nu)[:, None]
        return GaussianPopulation(*self.marked(self.draw_c(noise["c"]), mean, proper), factor)

    def log_evidence(self, sample: Sample, sampling: Sampling | None) -> Array:
        nu, dof, root, proper = self._belief()
        statistics = statistics_of(sample, Needs(self.structure.full, not self.shared))
        scatter = self._added_scatter(statistics, self.structure.full)
        covariances = self.structure.log_evidence(root, dof, self._pooled(statistics.count), scatter).sum()
        means = self.features / 2 * tx.log1p(statistics.count / nu).sum()
        return tx.poison(covariances - means + self.log_label_evidence(statistics.count, sampling), proper.all())

    def left_out(self, sample: Sample, removed: Array, sampling: Sampling | None, observed: Array | None) -> Array:
        """Removing a point shrinks S* along one direction, which is undone in the posterior's whitened coordinates."""
        posterior = self.condition(sample, sampling)
        m, (nu, dof, root, proper), counts = tx.pack((posterior.m, posterior._belief(), sample.class_weights().sum(1)))
        root, seen = (root, np.ones(self.features, bool)) if observed is None else (root.masked(observed), observed)
        prior, structure, inverse = tx.pack(self), self.structure, root.inverse()
        log_det = jnp.where(seen[None], jnp.log(root.diagonal(self.features)), 0).sum(-1)

        def row(x: Array, y: Array, taken: Array) -> Array:
            c, rest = prior.with_counts(counts - taken, sampling).expected_c(), prior.nu + (counts - taken)
            fewer = None if dof is None else dof - structure.step * self._pooled(taken)
            defined = proper & (rest > 0) & (True if fewer is None else fewer > 0)
            rest, u = jnp.where(rest > 0, rest, 1), inverse.times(x[None] - m)
            weight = self._pooled(taken * nu / rest)
            moved, log_shrink = structure.downdated(u * (nu / rest)[:, None], u[y], weight, seen)
            standard = self._predictive(c, moved, Factor(jnp.ones((len(m), 1), m.dtype), full=False), rest, fewer)
            logs = standard.log_density(jnp.zeros_like(x), observed) - log_det - log_shrink
            return masked_log(c) + tx.poison(logs, (defined | (c <= 0)).all())

        return jax.vmap(row)(sample.X, sample.y, dataclasses.replace(sample, weights=removed).class_weights().mT)

    def spread(self) -> Array:
        """The rough standard deviation of each feature, (D,); 1 where the model does not say."""
        _, dof, root, _ = tx.pack(self)._belief()
        scales = jnp.sqrt(linalg.square_norm(root.root)) if root.full else root.diagonal(self.features)
        scales = (scales if dof is None else scales / jnp.sqrt(dof)[:, None]).mean(0)
        return jnp.where(jnp.isfinite(scales), scales, 1)

    def class_error_moments(self, classifier: Classifier, loss: Array) -> tuple[Array, Array] | None:
        plane, effective = classifier.region(), self.effective().supported()
        if not (isinstance(plane, Quadric) and plane.A is None and isinstance(effective, EllipticalPopulation)):
            return None
        belief = self._belief()
        mistakes, (h, fallback), nu, dof = tx.pack(
            (effective.mistakes(plane), effective.plane_margins(plane), belief.nu, belief.dof)
        )
        covariance = jnp.diag(location_variance(h, nu, dof))
        if dof is not None and self.shared:
            covariance += scale_covariance(h, dof[0])
        elif dof is not None:
            covariance += jnp.diag(jax.vmap(scale_covariance)(h[:, None], dof).ravel())
        costs = jnp.diagonal(loss[::-1]) - jnp.diagonal(loss)
        varying = jnp.where(fallback >= 0, 0, costs)
        return jnp.diagonal(loss) + costs * mistakes, linalg.outer(varying, varying) * covariance

    def select(self, features: Array) -> Self:
        dropped, changes = self.features - len(features), {"m": self.m[:, features]}
        if self.covariance == "known":
            changes["Sigma"] = self.Sigma[..., features, :][..., features]
        elif self.covariance == "general":
            changes["S"], changes["kappa"] = self.S[..., features, :][..., features], self.kappa - dropped
            changes["missing_rank"] = jnp.maximum(self.missing_rank - dropped, 0)
        elif self.covariance == "diagonal":
            changes["S"] = self.S[..., features]
            changes["missing_rank"] = self.missing_rank * (changes["S"] <= 0).any(-1).astype(self.dtype)
        else:
            changes["S"] = self.S * (self.features / len(features))  # the variance's belief depends on the trace
        return dataclasses.replace(self, **changes)

    def check_sample(self, sample: Sample, sampling: Sampling | None) -> None:
        self.check(every_class=True)

    def check(self, every_class: bool = False) -> None:
        super().check()
        proper, dof, possible = jax.device_get(_propriety(self))
        if (improper := ~proper & (possible | every_class)).any():
            raise ValueError(explain_improper(jax.device_get(self), improper, dof))


@jax.jit
def _propriety(model: GaussianModel) -> tuple[Array, Array | None, Array]:
    model = model.unrolled()
    return tx.pack((model._belief().proper, model.effective_dof(), model.expected_c() > 0))

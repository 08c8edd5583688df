"""Diagonal and spherical models in which each feature has been seen its own number of times."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.fields import field
from jaxobc.base.poison import poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import static
from jaxobc.compiler.batching import for_batch
from jaxobc.compiler.calls import jit
from jaxobc.models.class_probabilities import ConjugateModel, check_class_prior
from jaxobc.models.gaussian.conjugate import Belief, NormalInverseWishart, added_scatter, updated_means
from jaxobc.models.gaussian.covariances import DiagonalStructure
from jaxobc.models.gaussian.gaps.masks import mask_of, only_rows, refuse_improper
from jaxobc.models.gaussian.statistics import statistics_of
from jaxobc.numerics.linalg import sum_leading
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.gamma import chi, gamma_noise
from jaxobc.numerics.random.noise import Normal
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.student import StudentPopulation, UnevenStudentPopulation


class UnevenGaussianModel(ConjugateModel):
    """A diagonal or spherical Gaussian model after rows with gaps.

    G is 1 if the classes share their variances, else K. V is 1 if the features share one, else D.

    Attributes:
        nu: The number of points that the belief in each mean is worth, (K, D).
        m: Expected class means, (K, D).
        dof: The degrees of freedom of each variance, (G, V).
        S: Each variance is S over a chi-square of `dof`, (G, V).
    """

    nu: Array = field(constraint="positive")
    m: Array
    dof: Array = field(constraint="positive")
    S: Array = field(constraint="positive")
    spherical: bool = static()
    shared: bool = static()

    reads = ("observed",)

    @property
    def space(self) -> Space:
        return Space(self.m.shape[-1:])

    def _pooled(self, by_feature: Array) -> Array:
        return by_feature.sum(1, keepdims=True) if self.spherical else by_feature

    def _learned(self, sample: Sample) -> tuple[Array, Array, Array, Array]:
        """Each feature's counts and updated means, (K, D); and what each variance's dof and S gain, (G, V)."""
        form = Needs(matrix=False, by_class=not self.shared)

        def of_feature(nu: Array, m: Array, x: Array, seen: Array) -> tuple[Array, Array, Array]:
            statistics = statistics_of(dataclasses.replace(only_rows(sample, seen), X=x[:, None]), form)
            means = updated_means(nu, m[:, None], statistics)
            scatter = added_scatter(nu, m[:, None], statistics, form)
            return statistics.count, means[:, 0], scatter[:, 0]

        by_feature = jax.vmap(for_batch(of_feature, self.m.shape[1]), 1, 1)
        count, m, S = by_feature(self.nu, self.m, sample.X, mask_of(sample))
        dof = sum_leading(count) if self.shared else count
        return count, m, self._pooled(dof), self._pooled(S)

    def update(self, sample: Sample, key: Array | None = None) -> Self:
        count, m, dof, S = self._learned(sample)
        posterior = dataclasses.replace(self, nu=self.nu + count, m=m, dof=self.dof + dof, S=self.S + S)
        return posterior.with_counts(sample.class_weights().sum(1), sample.sampling)

    def belief(self) -> Belief:
        """As a `GaussianModel`'s, but `nu` and `proper` are (K, D), and `dof` is (G, V)."""
        has_mean = self.nu > 0
        usable = (self.dof > 0) & (self.S > 0)
        absent = (self.expected_c() <= 0)[:, None]
        ok = usable | (absent.all(0, keepdims=True) if self.shared else absent)
        root, definite = DiagonalStructure(1).root(poison(self.S, ok).reshape(-1, 1), usable.ravel())
        return Belief(
            jnp.where(has_mean, poison(self.nu, has_mean | absent), 1),
            jnp.where(usable, poison(self.dof, ok), 1),
            Factor(root.root.reshape(self.S.shape), full=False),
            has_mean & usable & definite.reshape(self.S.shape),
        )

    def effective(self) -> LocatedPopulation:
        nu, dof, root, proper = self.belief()
        c, mean = self.nan_if_improper(self.expected_c(), self.m, proper.all(1))
        factor = Factor(root.root * jnp.sqrt((1 + 1 / nu) / dof), full=False)
        if dof.shape[1] == 1:
            return StudentPopulation(c, mean, factor, jnp.broadcast_to(dof[:, 0], self.classes))
        return UnevenStudentPopulation(c, mean, factor, dof)

    def declared_noise(self) -> Any:
        return {"c": self.c_noise(), "mean": Normal(self.m.shape), "covariance": gamma_noise(*self.S.shape)}

    def sample_from(self, noise: Any) -> GaussianPopulation:
        nu, dof, root, proper = self.belief()
        deviations = root.root / chi(dof, noise["covariance"])
        mean = self.m + deviations * noise["mean"] / jnp.sqrt(nu)
        c, mean = self.nan_if_improper(self.draw_c(noise["c"]), mean, proper.all(1))
        return GaussianPopulation(c, mean, Factor(deviations, full=False))

    def log_evidence(self, sample: Sample) -> Array:
        nu, dof, root, proper = self.belief()
        count, _, added, scatter = self._learned(sample)
        roots = Factor(root.root.reshape(-1, 1), full=False)
        variances = DiagonalStructure(1).log_evidence(roots, dof.ravel(), added.ravel(), scatter.reshape(-1, 1)).sum()
        labels = self.log_label_evidence(sample.class_weights().sum(1), sample.sampling)
        return poison(variances - jnp.log1p(count / nu).sum() / 2 + labels, proper.all() & jnp.isfinite(scatter).all())

    def marginal(self, features: Array) -> Self:
        kept = dataclasses.replace(self, nu=self.nu[:, features], m=self.m[:, features])
        return kept if self.spherical else dataclasses.replace(kept, dof=self.dof[:, features], S=self.S[:, features])

    def expected_population(self) -> GaussianPopulation:
        _, dof, root, proper = self.belief()
        factor = Factor(root.root / jnp.sqrt(jnp.where(dof > 2, dof - 2, 1)), full=False)
        c, mean = self.nan_if_improper(self.expected_c(), self.m, (proper & (dof > 2)).all(1))
        return GaussianPopulation(c, mean, factor)

    def has_independent_classes(self) -> bool:
        return not self.shared

    def diagnose(self) -> None:
        _check_proper(self)

    def diagnose_sample(self, sample: Sample) -> None:
        _check_proper(self, every_class=True)


@jit()
def as_uneven(model: NormalInverseWishart) -> UnevenGaussianModel:
    """The same belief, for a diagonal or spherical model."""
    spherical = model.covariance == "spherical"
    S = model.grouped(model.S)
    S = S[:, None] * model.features if spherical else S
    nu = jnp.broadcast_to(model.nu[:, None], model.m.shape)
    dof = jnp.broadcast_to(model.grouped(model.kappa_or_dof)[:, None], S.shape)
    return UnevenGaussianModel(model.c, model.alpha, nu, model.m, dof, S, spherical, model.shared)


def _check_proper(model: UnevenGaussianModel, every_class: bool = False) -> None:
    check_class_prior(model)
    proper, possible = jax.device_get((model.belief().proper, model.expected_c() > 0))
    refuse_improper(proper, possible | every_class, "its nu, dof and S are not all above 0")

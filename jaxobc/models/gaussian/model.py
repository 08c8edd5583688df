"""The Gaussian model: the conjugate formulas, joined to the routes for gaps, to tuning and to diagnosis."""

from typing import Any

from jax import Array

from jaxobc.base import display
from jaxobc.base.samples import Needs, Sample
from jaxobc.models.gaussian import constraints
from jaxobc.models.gaussian.conjugate import Covariance as Covariance
from jaxobc.models.gaussian.conjugate import NormalInverseWishart
from jaxobc.models.gaussian.diagnosis import check_proper
from jaxobc.models.gaussian.gaps.known import as_known
from jaxobc.models.gaussian.gaps.monotone import as_one_stage, route_for
from jaxobc.models.gaussian.gaps.uneven import as_uneven
from jaxobc.models.gaussian.statistics import Statistics, has_gaps, statistics_needed
from jaxobc.protocols import Model, Population
from jaxobc.protocols.constraints import Choices, Shapes


class GaussianModel(NormalInverseWishart):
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

    reads = ("observed",)

    def _shown(self) -> dict[str, Any]:
        fields = display.fields_of(self) | {"missing_rank": None}
        return {name: fields[name] for name in ("covariance", "shared")} | fields

    # Gaps

    def for_pattern(self, observed: Any, **options: int) -> Model:
        """The model that learns from rows with these gaps: an exact one where there is one."""
        if observed is None:
            return self
        if self.covariance == "known":
            return as_known(self)
        if self.covariance == "general":
            return route_for(self, as_one_stage(self), observed, **options)
        return as_uneven(self)

    def update(self, sample: Sample | Statistics, key: Array | None = None) -> Any:
        if has_gaps(sample):
            return self.for_pattern(sample.observed).update(sample, key)
        return super().update(sample, key)

    def update_in_chain(self, sample: Sample, population: Population | None, key: Array) -> Any:
        if has_gaps(sample):
            return self.for_pattern(sample.observed).update_in_chain(sample, population, key)
        return self.update(sample)

    def log_evidence(self, sample: Sample | Statistics) -> Array:
        if has_gaps(sample):
            return self.for_pattern(sample.observed).log_evidence(sample)
        return super().log_evidence(sample)

    # Diagnosis

    def diagnose(self) -> None:
        check_proper(self)

    def diagnose_sample(self, sample: Sample) -> None:
        check_proper(self, every_class=True)

    # Tuning

    def hyperparameters(self) -> list[str]:
        return list(constraints.hyperparameters(self))

    def as_free(self, choices: Choices) -> tuple[dict[str, Any], Any, Shapes]:
        return constraints.as_free(self, choices)

    def from_free(self, free: dict[str, Any], shapes: Shapes) -> tuple[Any, Array | float]:
        return constraints.from_free(self, free, shapes)

    def natural_steps(self, free: dict[str, Any]) -> dict[str, Any]:
        return constraints.natural_steps(self, free)


@statistics_needed.register
def _(model: GaussianModel) -> Needs:
    return model.needs

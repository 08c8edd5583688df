"""The discrete model: a Dirichlet belief about each class's bin probabilities."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.fields import field
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data
from jaxobc.compiler.batching import in_batches
from jaxobc.models.class_probabilities import ConjugateModel, as_class_prior, check_class_prior, log_dirichlet_evidence
from jaxobc.models.closed_forms import area_moments, error_variance, safe_threshold, variance_over_classes
from jaxobc.models.left_out import left_out_densities
from jaxobc.numerics.copies import bin_counts
from jaxobc.numerics.derivatives import undefined_slope
from jaxobc.numerics.random.gamma import dirichlet, gamma_noise
from jaxobc.numerics.ranks import Ranked
from jaxobc.numerics.special import divide
from jaxobc.numerics.special.beta import beta_cdf
from jaxobc.populations.discrete import DiscretePopulation, as_bin_table
from jaxobc.protocols import Classifier
from jaxobc.risk.exact import bin_decisions
from jaxobc.risk.scores import group_shares, ranked_bins


class DiscreteModel(ConjugateModel):
    """A prior or posterior over discrete populations. Make one with `discrete_model`.

    Attributes:
        beta: The Dirichlet parameters of each class's bin probabilities, (K, bins).
    """

    beta: Array = field(constraint="positive")

    @property
    def space(self) -> Space:
        return Space((), self.beta.shape[-1])

    def update(self, sample: Sample, key: Array | None = None) -> Self:
        counts = bin_counts(sample)
        return dataclasses.replace(self, beta=self.beta + counts).with_counts(counts.sum(1), sample.sampling)

    def log_evidence(self, sample: Sample) -> Array:
        counts = bin_counts(sample)
        return log_dirichlet_evidence(self.beta, counts) + self.log_label_evidence(counts.sum(1), sample.sampling)

    def proper(self) -> Array:
        return (self.beta >= 0).all(1) & (self.beta.sum(1) > 0)

    def has_independent_classes(self) -> bool:
        return True

    def effective(self) -> DiscretePopulation:
        p = divide(self.beta, self.beta.sum(1, keepdims=True))
        return DiscretePopulation(*self.nan_if_improper(self.expected_c(), p, self.proper()))

    def declared_noise(self) -> Any:
        return {"c": self.c_noise(), "p": gamma_noise(*self.beta.shape)}

    def sample_from(self, noise: Any) -> DiscretePopulation:
        p = dirichlet(jnp.where(self.proper()[:, None], self.beta, 1), noise["p"])
        return DiscretePopulation(*self.nan_if_improper(self.draw_c(noise["c"]), p, self.proper()))

    def diagnose(self) -> None:
        check_class_prior(self)
        checks.non_negative("beta", np.asarray(self.beta), self.dtype)
        checks.require(
            self.proper() | (self.expected_c() <= 0),
            lambda y: (
                f"The model is improper in class {y}: its beta is all 0. It needs at least 1 more point of "
                f"class {y}, or a proper prior."
            ),
        )

    def guard_boundary_gradient(self) -> Self:
        return dataclasses.replace(super().guard_boundary_gradient(), beta=undefined_slope(self.beta, self.beta <= 0))

    def expected_population(self) -> DiscretePopulation:
        return self.effective()

    def diagnose_sample(self, sample: Sample) -> None:
        self.diagnose()
        checks.require(self.beta > 0, lambda y, j: f"The evidence needs a proper prior, but beta[{y}, {j}] is 0.")


def discrete_model(*, beta: Data, c: Data = None, alpha: Data = None) -> DiscreteModel:
    """A prior for points that take one of a few values.

    The values, or bins, are numbered from 0. A bin that is never seen keeps its prior mass. All errors are exact sums.

    Args:
        beta: Dirichlet parameters of each class's bin probabilities, (K, bins), at least 0. Ones are uniform.
        c: Known class probabilities, (K,). Equal by default.
        alpha: In place of `c`: the parameters of a Dirichlet prior on them, a scalar or (K,).

    Raises:
        ValueError: If the shapes disagree, or `beta` is negative.

    Examples:
        >>> posterior = obc.update(obc.discrete_model(beta=[[1, 1], [1, 1]]), [0, 0, 1, 1], [0, 0, 1, 1])
        >>> print(f"{obc.estimate_error(posterior).value:.2f}")
        0.25
    """
    dtype = checks.float_dtype(beta, c, alpha)
    beta = as_bin_table("beta", beta)
    beta = checks.cast(beta, dtype, checks.non_negative("beta", beta, dtype))
    return DiscreteModel(*as_class_prior(c, alpha, len(beta), dtype), beta)


@left_out_densities.register
def _(model: DiscreteModel, sample: Sample, removed: Array, observed: Array | None) -> tuple[Array, Array]:
    counts = bin_counts(sample)

    def row(x: Array, taken: Array) -> tuple[Array, Array]:
        kept = counts.sum(1) - taken
        c = model.with_counts(kept, sample.sampling).expected_c()
        total = model.beta.sum(1) + kept
        p = divide(model.beta[:, x] + (counts[:, x] - taken), total)
        return poison(c * p, ((total > 0) | (c <= 0)).all()), jnp.zeros_like(p)

    return jax.vmap(row)(sample.X, dataclasses.replace(sample, weights=removed).class_weights().mT)


@error_variance.register
def _(model: DiscreteModel, classifier: Classifier, loss: Array) -> Array:
    p = model.effective().fill_empty_classes().p
    losses = jax.vmap(lambda decision: poison(loss[decision], decision >= 0), out_axes=1)(bin_decisions(classifier))
    means = (p * losses).sum(1)
    variances = (p * (losses - means[:, None]) ** 2).sum(1) / (model.beta.sum(1) + 1)
    return variance_over_classes(model, means, jnp.diag(variances))


def _ranked(model: DiscreteModel, classifier: Classifier, positive: int) -> Ranked:
    effective = model.effective()
    return ranked_bins(effective.p, group_shares(effective, positive), classifier, positive)


@area_moments.register
def _(model: DiscreteModel, classifier: Classifier) -> tuple[Array, Array]:
    """The AUC is bilinear in the classes' probabilities, so its variance has a term for each and one for both."""
    ranked = _ranked(model, classifier, 1)
    shrink = 1 / (model.beta.sum(1) + 1)
    wrong = ranked.misordered()
    higher_negative, higher_positive = ranked.midranks
    placements = (ranked.weights * (jnp.stack([1 - higher_positive, higher_negative]) - wrong) ** 2).sum(1)
    ties = (ranked.weights[1] * (ranked.through - ranked.above)[0]).sum()
    both = wrong * (1 - wrong) - ties / 4 - placements.sum()
    return 1 - wrong, jnp.maximum((shrink * placements).sum() + shrink.prod() * both, 0)


@safe_threshold.register
def _(model: DiscreteModel, classifier: Classifier, positive: int, fpr: Array, confidence: Array) -> Array:
    """The false-positive rate of a set of bins has a beta distribution."""
    ranked = _ranked(model, classifier, positive)
    total = model.beta[1 - positive].sum()
    logit = jnp.log(fpr) - jnp.log1p(-fpr)
    risks = in_batches(lambda share: beta_cdf(total * (1 - share), total * share, -logit), ranked.through[0])
    count = jnp.cumprod((risks <= 1 - confidence).astype(jnp.int32)).sum()
    return poison(ranked.threshold(count), ~jnp.isnan(fpr + confidence))

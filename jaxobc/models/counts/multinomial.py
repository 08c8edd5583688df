"""The multinomial model: a Dirichlet belief about how each class shares a row's total among the features."""

import dataclasses
from typing import Any, Self

import jax
from jax import Array

from jaxobc.base import checks
from jaxobc.base.fields import field
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.things import GivenTotal
from jaxobc.base.types import Data, static
from jaxobc.models.class_probabilities import as_class_prior
from jaxobc.models.counts.base import CountModel, class_sums, least_rate
from jaxobc.numerics.random.gamma import dirichlet, gamma_noise
from jaxobc.numerics.special.counts import log_dirichlet_of_logits, log_multinomial
from jaxobc.populations.counts.base import as_positive, as_table
from jaxobc.populations.counts.multinomial import DirichletMultinomialPopulation, MultinomialPopulation, as_total


class MultinomialModel(CountModel):
    """A prior or posterior over multinomial populations. Make one with `multinomial_model`.

    Attributes:
        beta: The Dirichlet parameters of each class's shares, (K, D).
        total: The total of a future point, or None.
    """

    beta: Array = field(constraint="positive")
    total: int | None = static()

    @property
    def space(self) -> Space:
        return Counts(self.beta.shape[-1])

    def expected_p(self) -> Array:
        return self.beta / self.beta.sum(1, keepdims=True)

    def given(self, sample: Sample) -> Self:
        return dataclasses.replace(self, beta=self.beta + class_sums(sample, lambda rows: rows.X))

    def evidences(self, sample: Sample) -> Array:
        """The likelihood times the prior over the posterior, at any shares. At the mode no large term cancels."""
        after = self.given(sample)
        p = jax.lax.stop_gradient(after.expected_p())
        fit = class_sums(sample, lambda rows: log_multinomial(rows.X, p[rows.y])[:, None], 8)[:, 0]
        return (fit + (log_dirichlet_of_logits(p, self.beta) - log_dirichlet_of_logits(p, after.beta))).sum()

    def effective(self) -> DirichletMultinomialPopulation:
        return DirichletMultinomialPopulation(self.checked_c(), self.total, self.beta)

    def declared_noise(self) -> Any:
        return {"c": self.c_noise(), "p": gamma_noise(*self.beta.shape)}

    def sample_from(self, noise: Any) -> MultinomialPopulation:
        return MultinomialPopulation(self.checked_c(noise), self.total, least_rate(dirichlet(self.beta, noise["p"])))

    def given_total(self) -> GivenTotal:
        return GivenTotal(self.total)

    def expected_population(self) -> MultinomialPopulation:
        return MultinomialPopulation(self.checked_c(), self.total, self.expected_p())


def multinomial_model(*, beta: Data, total: int | None = None, c: Data = None, alpha: Data = None) -> MultinomialModel:
    """A prior for counts that share out a total, such as words.

    Densities and the evidence are given each row's own total. So rows may differ in it, and need no size factors.
    The model takes no `exposure` and no gaps, and has no `marginal`.

    Args:
        beta: The Dirichlet parameters of each class's shares, (K, D), positive. Ones are uniform.
        total: The total of a future point. Errors, ROC curves and studies need it; learning and predicting do not.
        c: Known class probabilities, (K,). Equal by default.
        alpha: In place of `c`: the parameters of a Dirichlet prior on them, a scalar or (K,).

    Raises:
        ValueError: If the shapes disagree, or `beta` is not positive.

    Examples:
        >>> posterior = obc.update(obc.multinomial_model(beta=[[1, 1], [1, 1]]), [[8, 2], [30, 70]], [0, 1])
        >>> obc.predict(obc.optimal_classifier(posterior), [[4, 0], [200, 500]]).tolist()
        [0, 1]
    """
    dtype = checks.float_dtype(beta, c, alpha)
    beta = as_positive("beta", as_table("beta", beta), dtype)
    return MultinomialModel(*as_class_prior(c, alpha, len(beta), dtype), beta, as_total(total))

"""Rules that update a prior: the OBC, and the plug-in of posterior means."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Model, Population
from jaxobc.base.regions import Region
from jaxobc.base.types import Sampling, pytree
from jaxobc.classifiers.bayes import BayesClassifier, bayes_classifier, best_for, stakes
from jaxobc.inference.classification import optimal_classifier
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.operations import update
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.factors import Factor
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.studies.protocols import PriorPart, Rule, Training, as_prior


@pytree
class OptimalRule(PriorPart, Rule):
    """The OBC of a prior's posterior."""

    def __call__(self, key: Any, X: Any, y: Any, weights: Any = None, loss: Any = None) -> Classifier:
        return optimal_classifier(update(self.prior, X, y, weights=weights, sampling=self.sampling), loss=loss)

    def fit(self, key: Array, sample: Training, loss: Array | None) -> Classifier:
        return best_for(self.posterior(sample).effective(), loss)

    def effective_behind(self, classifier: Classifier, part: PriorPart) -> Population | None:
        if not (isinstance(classifier, BayesClassifier) and self.has_posterior_of(part)):
            return None
        return classifier.effective if isinstance(classifier, PlanarClassifier) else classifier.population

    def specialised(self, counts: np.ndarray, loss: np.ndarray | None) -> Rule:
        prior = self.prior
        if not (isinstance(prior, GaussianModel) and prior.classes == 2 and prior.shared):
            return self
        nu = np.asarray(prior.nu) + counts
        c = np.asarray(prior.c if prior.alpha is None else prior.alpha) + np.zeros_like(counts)
        c = c + counts if prior.learns_c and self.sampling == "random" else c
        balanced = prior.covariance == "known" or np.array_equal(*stakes(c.T, loss))
        planar = prior.covariance != "diagonal" and np.array_equal(nu[:, 0], nu[:, 1]) and balanced
        return PlanarOptimalRule(prior, self.sampling) if planar else self


@pytree
class PlanarClassifier(BayesClassifier):
    """The Bayes classifier of Gaussians, which decides as that of an `effective` population does.

    It holds its `plane`, so that a true error and an estimate solve for it once.
    """

    effective: Population | None = None
    plane: Region | None = None

    def region(self) -> Region | None:
        return self.plane


@pytree
class PlanarOptimalRule(OptimalRule):
    """The OBC where it is known to be a plane: that of two Gaussians with the effective centres and scale."""

    def fit(self, key: Array, sample: Training, loss: Array | None) -> BayesClassifier:
        effective: Any = self.posterior(sample).effective()
        factor = Factor(effective.factor.root * effective.factor.stretch[0], full=effective.factor.full)
        gaussian = GaussianPopulation(effective.c, effective.mean, factor)
        return PlanarClassifier(gaussian, loss, effective, BayesClassifier(gaussian, loss).region())


@pytree
class PlugInRule(PriorPart, Rule):
    """The Bayes classifier of the population with the posterior's expected parameters."""

    def __call__(self, key: Any, X: Any, y: Any, weights: Any = None, loss: Any = None) -> Classifier:
        posterior = update(self.prior, X, y, weights=weights, sampling=self.sampling)
        population = _expected_population(posterior)
        if checks.is_marked(population.c):
            posterior.check()
            raise ValueError("The posterior has no expected covariance, which needs k > 2. Give more points.")
        return bayes_classifier(population, loss=loss)

    def fit(self, key: Array, sample: Training, loss: Array | None) -> Classifier:
        return best_for(self.posterior(sample).expected_population(), loss)


@jax.jit
def _expected_population(model: Model) -> Population:
    return tx.pack(model.unrolled().expected_population())


def plug_in(prior: Model, *, sampling: Sampling | None = None) -> Rule:
    """The rule that takes the posterior means of the parameters for the truth. Arguments are as in `optimal`.

    A Gaussian posterior needs k > 2 for that. For a discrete model it is the OBC.
    """
    return PlugInRule(*as_prior(prior, sampling))


def optimal(prior: Model, *, sampling: Sampling | None = None) -> Rule:
    """The rule that updates a prior and returns its optimal Bayesian classifier.

    Args:
        prior: Any model.
        sampling: As in `update`. In a study it defaults to the study's.
    """
    return OptimalRule(*as_prior(prior, sampling))

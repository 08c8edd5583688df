"""Rules that update a prior: the OBC, and the plug-in of posterior means."""

from typing import Any, cast

import jax
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.regions import Region
from jaxobc.base.things import wrapped
from jaxobc.base.types import Data, Sampling, pytree
from jaxobc.classifiers.bayes import BayesClassifier, bayes_classifier, best_for, stakes
from jaxobc.classifiers.regions import decision_region, flattened, with_one_dof
from jaxobc.compiler.calls import jit
from jaxobc.inference.classification import optimal_classifier
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.operations import update
from jaxobc.models.training import Training
from jaxobc.populations.queries import log_posterior
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.studies.protocols import PriorPart, Rule, Run, as_prior


@pytree
class OptimalRule(PriorPart, Rule):
    """The OBC of a prior's posterior."""

    def __call__(self, key: Any, X: Data, y: Data, weights: Data = None, loss: Data = None) -> Classifier:
        posterior = update(self.prior, X, y, weights=weights, sampling=self.sampling, key=key)
        return optimal_classifier(posterior, loss=loss)

    def fit(self, key: Array, sample: Training, loss: Array | None) -> Classifier:
        return self.fit_in_stages(Run(), key, sample, loss)

    def fit_in_stages(self, run: Run, key: Array, sample: Training, loss: Array | None) -> Classifier:
        return run(self._classifier_for, self.effective(run, key, sample), loss)

    @staticmethod
    def _classifier_for(effective: Any, loss: Array | None) -> Classifier:
        return best_for(effective, loss)

    def effective_behind(self, classifier: Classifier, part: PriorPart) -> Population | None:
        if not (isinstance(classifier, BayesClassifier) and self.has_posterior_of(part)):
            return None
        return classifier.effective if isinstance(classifier, PlanarClassifier) else classifier.population

    @property
    def has_costly_errors(self) -> bool:
        prior = self.prior
        if not isinstance(prior, GaussianModel):
            return False
        return prior.classes > 2 or not (prior.shared or prior.covariance == "known" or prior.features == 1)

    def specialised(self, counts: np.ndarray, loss: np.ndarray | None) -> Rule:
        prior = self.prior
        if not (isinstance(prior, GaussianModel) and prior.classes == 2 and (loss is None or len(loss) == 2)):
            return self
        if not prior.shared:
            return QuadricOptimalRule(prior, self.sampling) if _has_one_dof(prior, counts) else self
        nu = np.asarray(prior.nu) + counts
        c = np.asarray(prior.c if prior.alpha is None else prior.alpha) + np.zeros_like(counts)
        c = c + counts if prior.learns_c() and self.sampling == "random" else c
        balanced = prior.covariance == "known" or np.array_equal(*stakes(c.T, cast(Array | None, loss)))
        planar = prior.covariance != "diagonal" and np.array_equal(nu[:, 0], nu[:, 1]) and balanced
        return PlanarOptimalRule(prior, self.sampling) if planar else self


def _has_one_dof(prior: GaussianModel, counts: np.ndarray) -> bool:
    """Whether the effective classes are multivariate t, with equal degrees of freedom at every size."""
    if type(prior) is not GaussianModel or prior.covariance not in ("general", "spherical") or prior.features == 1:
        return False
    return np.array_equal(*(jax.device_get(prior).effective_dof() + prior.structure.dof_per_point * counts).T)


@pytree
class QuadricOptimalRule(OptimalRule):
    """The OBC where it is known to be a quadric."""

    @staticmethod
    def _classifier_for(effective: Any, loss: Array | None) -> Classifier:
        return with_one_dof(effective, loss)


class PlanarClassifier(BayesClassifier):
    """The Bayes classifier of Gaussians, which decides as that of an `effective` population does.

    It holds its `plane`, so that a true error and an estimate solve for it once.
    """

    effective: Population | None = None
    plane: Region | None = None

    def log_probabilities(self, x: Array, observed: Array | None = None) -> Array:
        """The Gaussians share only their boundary with the effective population."""
        return log_posterior(cast(Population, self.effective), x, observed)


@decision_region.register
def _(classifier: PlanarClassifier, level: Array | None = None) -> Region | None:
    return classifier.plane if level is None else decision_region.dispatch(BayesClassifier)(classifier, level)


@pytree
class PlanarOptimalRule(OptimalRule):
    """The OBC where it is known to be a plane: that of two Gaussians with the effective centres and scale."""

    @staticmethod
    def _classifier_for(effective: Any, loss: Array | None) -> Classifier:
        flat, _ = cast(Any, flattened(BayesClassifier(effective, loss)))
        return PlanarClassifier(flat.population, loss, effective, decision_region(flat))


@pytree
class PlugInRule(PriorPart, Rule):
    """The Bayes classifier of the population with the posterior's expected parameters."""

    def __call__(self, key: Any, X: Data, y: Data, weights: Data = None, loss: Data = None) -> Classifier:
        posterior = update(self.prior, X, y, weights=weights, sampling=self.sampling, key=key)
        population = _expected_population(posterior)
        if checks.is_marked(population.c):
            wrapped(posterior).diagnose()
            raise ValueError("The posterior has no expected covariance, which needs dof > 2. Give more points.")
        return bayes_classifier(population, loss=loss)

    def fit(self, key: Array, sample: Training, loss: Array | None) -> Classifier:
        return best_for(self.posterior(key, sample).expected_population(), loss)


@jit()
def _expected_population(model: Model) -> Population:
    return model.expected_population()


def plug_in(prior: Model, *, sampling: Sampling | None = None) -> Rule:
    """The rule that takes the parameters' posterior means for the truth.

    A Gaussian posterior has such means only if its `dof` is above 2. For a discrete model the rule is the OBC.
    Arguments are as in `optimal`.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> obc.predict(obc.rules.plug_in(model)(None, [0] * 50, [1] * 50), [0, 1]).tolist()
        [1, 0]
    """
    return PlugInRule(*as_prior(prior, sampling))


def optimal(prior: Model, *, sampling: Sampling | None = None) -> Rule:
    """The rule that gives the optimal Bayesian classifier of a prior.

    Args:
        prior: Any model.
        sampling: As in `update`. In a study it defaults to the study's.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> obc.predict(obc.rules.optimal(model)(None, [0] * 50, [1] * 50), [0, 1]).tolist()
        [1, 0]
    """
    return OptimalRule(*as_prior(prior, sampling))

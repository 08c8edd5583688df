"""The optimal Bayesian classification rule."""

import dataclasses
from typing import Any, Self

import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Model, Needs, expect
from jaxobc.base.types import Sampling, pytree, static
from jaxobc.classifiers.bayes import BayesClassifier, best_for, stakes
from jaxobc.inference.classification import optimal_classifier
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.operations import update
from jaxobc.numerics.factors import Factor
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.studies.protocols import Rule, Setting, Training


@pytree
class OptimalRule(Rule):
    """The OBC of a prior's posterior."""

    prior: Model
    sampling: Sampling | None = static()

    @property
    def needs(self) -> Needs | None:
        return self.prior.needs

    @property
    def model(self) -> Model:
        return self.prior

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(self, sampling=self.sampling or setting.sampling)

    def __call__(self, key: Any, X: Any, y: Any, weights: Any = None, loss: Any = None) -> Classifier:
        return optimal_classifier(update(self.prior, X, y, weights=weights, sampling=self.sampling), loss=loss)

    def _effective(self, sample: Training) -> Any:
        return self.prior.unrolled().condition(sample, self.sampling).effective()

    def fit(self, key: Array, sample: Training, loss: Array | None) -> Classifier:
        return best_for(self._effective(sample), loss)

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
class PlanarOptimalRule(OptimalRule):
    """The OBC where it is known to be a plane: that of two Gaussians with the effective centres and scale."""

    def fit(self, key: Array, sample: Training, loss: Array | None) -> BayesClassifier:
        effective = self._effective(sample)
        factor = Factor(effective.factor.root * effective.factor.stretch[0], full=effective.factor.full)
        return BayesClassifier(GaussianPopulation(effective.c, effective.mean, factor), loss)


def optimal(prior: Model, *, sampling: Sampling | None = None) -> Rule:
    """The rule that updates a prior and returns its optimal Bayesian classifier.

    Args:
        prior: Any model.
        sampling: As in `update`. In a study it defaults to the study's.
    """
    checks.one_of("sampling", sampling, ("random", "stratified", None))
    return OptimalRule(expect("prior", prior, Model), sampling)

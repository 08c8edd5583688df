"""Linear discriminant analysis."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_class_probabilities, as_loss, as_sample, count_classes
from jaxobc.base.protocols import Classifier, Needs, Sample, Space
from jaxobc.base.types import Data, Tensor, pytree
from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.models.gaussian.covariances import General
from jaxobc.models.gaussian.statistics import statistics_of
from jaxobc.numerics import tensors as tx
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.studies.protocols import Rule, Training


@pytree
class LinearDiscriminantRule(Rule):
    """The Bayes classifier of Gaussians with the sample's means and pooled covariance."""

    c: Array | None

    @property
    def needs(self) -> Needs:
        return Needs(matrix=True)

    def _probabilities(self, count: Tensor) -> Tensor:
        if self.c is None:
            return count / count.sum()
        c = checks.shaped("The c of lda", self.c, count.shape, "one probability a class").astype(count.dtype)
        return tx.unroll(c) if tx.is_unrolled(count) else c

    def fit(self, key: Array | None, sample: Training, loss: Array | None) -> BayesClassifier:
        statistics = statistics_of(sample, self.needs)
        count, side = statistics.count, statistics.centre.shape[-1]
        c, seen = self._probabilities(count), statistics.rows > 0
        means = tx.where(seen, 1.0, 0.0).sum()
        usable = (statistics.rows.sum(0, keepdims=True) - means >= side) & (count.sum() > means)
        scatter = statistics.scatter_for(self.needs) / jnp.where(usable[0], count.sum() - means, 1)
        factor, definite = General(side).root(scatter, usable)
        ok = (usable & definite & (seen | (c <= 0))).all()
        mean = statistics.centre + tx.divide(statistics.residual, count[:, None])
        return BayesClassifier(GaussianPopulation(tx.poison(c, ok), tx.poison(mean, ok), factor), loss)

    def __call__(self, key: Any, X: Any, y: Any, weights: Any = None, loss: Any = None) -> Classifier:
        known = self.c if self.c is not None else loss
        classes = count_classes(y, weights) if known is None else len(known)
        dtype, X = checks.float_dtype(X), checks.numbers("X", X)
        if X.ndim != 2:
            raise ValueError(f"X must have shape (n, D), but has shape {X.shape}.")
        checks.fits("The covariance", (X.shape[1],) * 2, "Use fewer features.")
        sample = as_sample(X, y, weights, classes, Space(X.shape[1:]), dtype)
        classifier = _fit(self, sample, as_loss(loss, classes, dtype))
        if checks.is_marked(classifier):
            raise ValueError(
                f"LDA is undefined on this sample. It needs a point in every class that can occur, at least "
                f"{X.shape[1] + classes} points in all, and no constant or collinear features. "
                f"Weights count as points; by class they sum to {np.asarray(sample.class_weights().sum(1)).tolist()}."
            )
        return classifier


@jax.jit
def _fit(rule: LinearDiscriminantRule, sample: Sample, loss: Array | None) -> Classifier:
    return tx.pack(rule.fit(None, sample, loss))


def lda(*, c: Data = None) -> Rule:
    """Linear discriminant analysis, with the unbiased pooled covariance: the scatter over n - K.

    It fails, and a study counts the trial as failed, where that covariance is singular.

    Args:
        c: Known class probabilities. By default the sample's class proportions.
    """
    return LinearDiscriminantRule(
        None if c is None else as_class_probabilities(c, checks.numbers("c", c).size, checks.float_dtype(c))
    )

"""How a study calls rules and estimators: its own directly, and users' through their public form."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.protocols import Classifier, Model, Needs, Sample, expect
from jaxobc.base.types import Estimate, Sampling, pytree
from jaxobc.models.gaussian.statistics import Statistics
from jaxobc.numerics import tensors as tx
from jaxobc.risk.routes import loss_matrix

Training = Sample | Statistics


class Setting(NamedTuple):
    """What a study tells the rules and estimators that did not decide it for themselves."""

    sampling: Sampling
    samples: int


class Part:
    """A rule or an estimator."""

    takes_padding = True
    """Whether rows of weight 0 may be appended to its sample, so that all sizes share one compilation."""

    @property
    def needs(self) -> Needs | None:
        """The Gaussian statistics that it accepts in place of points; None if it needs points."""
        return None

    @property
    def model(self) -> Model | None:
        """The model that it holds, which must match the study's truth."""
        return None

    def within(self, setting: Setting) -> Self:
        """The part as a study uses it."""
        return self


class Rule(Part, abc.ABC):
    """A map from a sample to a classifier."""

    @abc.abstractmethod
    def fit(self, key: Array, sample: Any, loss: Array | None) -> Classifier:
        """The classifier for a checked sample or its statistics."""

    @abc.abstractmethod
    def __call__(self, key: Any, X: Any, y: Any, weights: Any = None, loss: Any = None) -> Classifier:
        """The classifier for a sample."""

    def specialised(self, counts: np.ndarray, loss: np.ndarray | None) -> "Rule":
        """A faster rule with the same decisions, if not scores or gradients, at these concrete (size, class) counts."""
        return self


class Estimator(Part, abc.ABC):
    """A map from a rule, its classifier and their sample to an estimate of the error."""

    @abc.abstractmethod
    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Any, loss: Array | None) -> Estimate:
        """The estimate for a checked sample or its statistics."""


def _spelled_out(sample: Sample, loss: Array | None) -> tuple[Array, Array, Array, Array]:
    return sample.X, sample.y, sample.weights, loss_matrix(loss, jnp.zeros(sample.classes, sample.weights.dtype))


@pytree
class UserRule(Rule):
    """Any ``function(key, X, y, weights, loss)`` that returns a classifier."""

    function: Callable[..., Classifier]
    takes_padding = False

    def __call__(self, key: Any, X: Any, y: Any, weights: Any = None, loss: Any = None) -> Classifier:
        return self.function(key, X, y, weights, loss)

    def fit(self, key: Array, sample: Sample, loss: Array | None) -> Classifier:
        classifier = expect("What a rule returns", self(key, *_spelled_out(sample, loss)), Classifier)
        return classifier.astype(sample.weights.dtype).unrolled()


@pytree
class UserEstimator(Estimator):
    """Any ``function(key, rule, classifier, X, y, weights, loss)`` that returns an `Estimate` or an exact value."""

    function: Callable[..., Any]
    takes_padding = False

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Estimate:
        result = self.function(key, rule, tx.pack(classifier), *_spelled_out(sample, loss))
        value, stderr = (result.value, result.stderr) if isinstance(result, Estimate) else (result, 0.0)
        if np.shape(value) or np.shape(stderr):
            raise ValueError(f"An estimator must return one Estimate, but its value has shape {np.shape(value)}.")
        return Estimate(jnp.asarray(value, sample.weights.dtype), jnp.asarray(stderr, sample.weights.dtype))

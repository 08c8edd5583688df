"""What a study asks of its rules, estimators and metrics."""

import abc
import dataclasses
import operator
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Model, Needs, Population, Sample, Space, expect, expect_match
from jaxobc.base.types import Estimate, Sampling, pytree, static
from jaxobc.models.gaussian.statistics import Statistics
from jaxobc.models.operations import as_sampling

Training = Sample | Statistics


class Setting(NamedTuple):
    """What a study tells the parts that did not decide it for themselves."""

    sampling: Sampling | None
    samples: int


class Part:
    """A rule, an estimator or a metric."""

    takes_padding = True
    """Whether rows of weight 0 may be appended to its sample, so that all sizes share one compilation."""

    allows_shortcuts = True
    """Whether a rule may be replaced by one that makes the same decisions on the trial's own sample."""

    least_size = 0
    """The fewest rows that it can be traced with."""

    @property
    def needs(self) -> Needs | None:
        """The Gaussian statistics that it accepts in place of points; None if it needs points."""
        return None

    def check_truth(self, name: str, truth: Any) -> None:
        """Raise a `ValueError` if the part cannot serve this truth."""

    def within(self, setting: Setting) -> Self:
        """The part as a study uses it."""
        return self


def require_features(name: str, space: Space) -> None:
    if space.bins is not None:
        raise ValueError(f"{name} needs real features, but the truth has {space}.")


@pytree
class PriorPart(Part):
    """A part that updates a prior."""

    prior: Model
    sampling: Sampling | None = static()

    @property
    def needs(self) -> Needs | None:
        return self.prior.needs

    def check_truth(self, name: str, truth: Any) -> None:
        expect_match(f"The prior of {name}", self.prior, "the truth", truth)
        if self.prior.dtype != truth.dtype:
            raise ValueError(f"The prior of {name} is {self.prior.dtype}, but the truth is {truth.dtype}.")

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(self, sampling=as_sampling(self.prior, self.sampling or setting.sampling))

    def posterior(self, sample: Training) -> Model:
        return self.prior.unrolled().condition(sample, self.sampling)

    def has_posterior_of(self, other: "PriorPart") -> bool:
        """Whether two parts update the very same arrays in the same way."""
        (mine, structure), (theirs, their_structure) = jax.tree.flatten(self.prior), jax.tree.flatten(other.prior)
        return (structure, self.sampling) == (their_structure, other.sampling) and all(map(operator.is_, mine, theirs))


def as_prior(prior: Model, sampling: Sampling | None) -> tuple[Model, Sampling | None]:
    """The checked fields of a `PriorPart`."""
    return expect("prior", prior, Model), checks.one_of("sampling", sampling, ("random", "stratified", None))


class Rule(Part, abc.ABC):
    """A map from a sample to a classifier."""

    on_host = False
    """Whether it runs in Python, where more devices do not help."""

    @abc.abstractmethod
    def fit(self, key: Array, sample: Any, loss: Array | None) -> Classifier:
        """The classifier for a checked sample or its statistics."""

    @abc.abstractmethod
    def __call__(self, key: Any, X: Any, y: Any, weights: Any = None, loss: Any = None) -> Classifier:
        """The classifier for a sample."""

    def effective_behind(self, classifier: Classifier, part: PriorPart) -> Population | None:
        """Shortcut: a part's effective population, if this rule worked it out for the classifier."""
        return None

    def specialised(self, counts: np.ndarray, loss: np.ndarray | None) -> "Rule":
        """A faster rule with the same decisions, if not scores or gradients, at these concrete (size, class) counts."""
        return self


class Estimator(Part, abc.ABC):
    """A map from a rule, its classifier and their sample to an estimate of the error."""

    @abc.abstractmethod
    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Any, loss: Array | None) -> Estimate:
        """The estimate for a checked sample or its statistics."""


class Outcome(NamedTuple):
    """One rule's part in a trial, at one sample size. A `Dataset` has no population."""

    population: Population | None
    sample: Training
    classifier: Classifier
    loss: Array | None
    error: Estimate
    estimates: dict[str, Estimate]


class Metric(Part, abc.ABC):
    """A further value of each trial."""

    @abc.abstractmethod
    def measure(self, key: Array, outcome: Outcome) -> Estimate:
        """The value."""

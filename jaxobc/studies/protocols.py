"""What a study asks of its rules, estimators and metrics."""

import abc
import dataclasses
import operator
import types
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect, expect_match
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.things import holds_users_thing
from jaxobc.base.types import Data, Sampling, T, pytree, static
from jaxobc.classifiers.selected import on_selected
from jaxobc.models.gaussian.statistics import has_gaps, statistics_needed
from jaxobc.models.training import Training
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.protocols.model import as_sampling, posterior_of
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import SAMPLES, RouteMethod


class Setting(NamedTuple):
    """What a study tells the parts that did not decide it for themselves."""

    sampling: Sampling | None
    samples: int
    method: RouteMethod = "auto"


class Run:
    """How a trial's stages are run: here, one after the other in one trace. A sweep's `Plan` records them instead.

    A stage is a function of a module or a class. Between stages, code may look at structure and shapes alone.
    """

    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    def given(self, tree: T) -> T:
        """Arrays that all trials share, as stages take them."""
        return tree

    def group(self, function: Callable[..., T], *arguments: Any) -> T:
        """``function(run, *arguments)``: stages that become one if what passes between them is a user's code."""
        return function(self, *arguments)

    def on_sample(self, sample: Training, size: int, largest: int) -> "Run":
        """For the stages that follow the draw of a sample of this size, which may be padded."""
        return self


class Part:
    """A rule, an estimator or a metric."""

    takes_padding = True
    """Whether rows of weight 0 may be appended to its sample, so that all sizes share one compilation."""

    allows_shortcuts = True
    """Whether it allows a sweep to replace each rule by its `specialised` form, which keeps only the decisions."""

    takes_gaps = False
    """Whether it honours a sample's mask, or never reads the sample's points."""

    least_size = 0
    """The fewest rows that it can be traced with."""

    @property
    def needs(self) -> Needs | None:
        """The Gaussian statistics that it accepts in place of points; None if it needs points."""
        return None

    def check_truth(self, name: str, truth: Any) -> None:
        """Raise a `ValueError` if the part cannot serve this truth."""

    def check_rule(self, name: str, rule: "Rule", truth: Any) -> None:
        """Raise a `ValueError` if the part cannot assess this rule."""

    def within(self, setting: Setting) -> Self:
        """The part as a study uses it."""
        return self


def require_features(name: str, space: Space) -> None:
    if space.bins is not None:
        raise ValueError(f"{name} needs real features, but the truth has {space}.")


def check_prior(name: str, prior: Model, truth: Any) -> None:
    expect_match(name, prior, "the truth", truth)
    if prior.dtype != truth.dtype:
        raise ValueError(f"{name} is {prior.dtype}, but the truth is {truth.dtype}.")


@pytree
class PriorPart(Part):
    """A part that updates a prior."""

    prior: Model
    sampling: Sampling | None = static()

    @property
    def needs(self) -> Needs | None:
        return statistics_needed(self.prior)

    def check_truth(self, name: str, truth: Any) -> None:
        check_prior(f"The prior of {name}", self.prior, truth)

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(self, sampling=as_sampling(self.prior, self.sampling or setting.sampling))

    @property
    def takes_padding(self) -> bool:  # type: ignore[override]
        """A user's update that overlooked the weights would learn from the padding."""
        return not holds_users_thing(self.prior)

    @property
    def takes_gaps(self) -> bool:  # type: ignore[override]
        return "observed" in self.prior.reads

    def posterior(self, key: Array | None, sample: Training) -> Model:
        """The prior, updated. A sampled update takes a key of its own, so the caller may use `key` again."""
        prior = self.prior.for_pattern(sample.observed) if has_gaps(sample) else self.prior
        update_key = jax.random.fold_in(key, 2**31 - 1) if isinstance(sample, Sample) and key is not None else None
        return posterior_of(prior, sample.with_sampling(self.sampling), update_key)

    def effective(self, run: Run, key: Array | None, sample: Training) -> Population:
        """The posterior's effective population, by a stage that all parts with such a prior share."""
        return run(PriorPart._effective, PriorPart(self.prior, self.sampling), key, sample)

    def _effective(self, key: Array | None, sample: Training) -> Population:
        return self.posterior(key, sample).effective()

    def has_form_of(self, other: "PriorPart") -> bool:
        """Whether two parts' posteriors can differ only through the numbers in their priors."""
        mine, theirs = (
            (each.sampling, jax.tree.structure(each.prior), [(x.shape, x.dtype) for x in jax.tree.leaves(each.prior)])
            for each in (self, other)
        )
        return mine == theirs

    def has_posterior_of(self, other: "PriorPart") -> bool:
        """Whether two parts update the very same arrays in the same way."""
        leaves = jax.tree.leaves(self.prior), jax.tree.leaves(other.prior)
        return self.has_form_of(other) and all(map(operator.is_, *leaves))


@pytree
class AssessingPart(PriorPart):
    """A part that judges a classifier by a prior: of all the features, or of only as many as the rule selects."""

    def _is_for_fewer(self, space: Space) -> bool:
        return bool(self.prior.space.shape) and self.prior.space.shape < space.shape

    def check_truth(self, name: str, truth: Any) -> None:
        fewer = self._is_for_fewer(truth.space)
        super().check_truth(name, with_features(truth, *self.prior.space.shape) if fewer else truth)

    def check_rule(self, name: str, rule: "Rule", truth: Any) -> None:
        if not rule.may_select:
            super().check_truth(name, truth)

    def reads_fewer(self, sample: Training) -> bool:
        return isinstance(sample, Sample) and self._is_for_fewer(sample.space)

    def on_prior_features(self, classifier: Classifier, sample: Any) -> tuple[Classifier, Training]:
        """The classifier and the sample on the prior's features."""
        if not self.reads_fewer(sample):
            return classifier, sample
        classifier, sample = on_selected(classifier, sample)
        if self.prior.space.shape != sample.space.shape:
            raise ValueError(f"The prior has {self.prior.space}, but the classifier reads {sample.space}.")
        return classifier, sample


def with_features(truth: Any, count: int) -> Any:
    """What the checks of a part read of a truth, after so many of its features are selected."""
    return types.SimpleNamespace(classes=truth.classes, space=truth.space.resized(count), dtype=truth.dtype)


def as_prior(prior: Model, sampling: Sampling | None) -> tuple[Model, Sampling | None]:
    """The checked fields of a `PriorPart`."""
    return expect("prior", prior, Model), checks.one_of("sampling", sampling, ("random", "stratified", None))


class Rule(Part, abc.ABC):
    """A map from a sample to a classifier."""

    on_host = False
    """Whether it runs in Python, where more devices do not help."""

    may_select = False
    """Whether its classifiers may read only some features."""

    @abc.abstractmethod
    def fit(self, key: Array, sample: Any, loss: Array | None) -> Classifier:
        """The classifier for a checked sample or its statistics."""

    def fit_in_stages(self, run: Run, key: Array, sample: Any, loss: Array | None) -> Classifier:
        """`fit` is one stage, unless some of it can be shared with other parts."""
        return run(type(self).fit, self, key, sample, loss)

    @abc.abstractmethod
    def __call__(self, key: Any, X: Data, y: Data, weights: Data = None, loss: Data = None) -> Classifier:
        """The classifier for a sample."""

    def require_probabilities(self) -> None:
        """Raise a `ValueError` if it is known, before any fit, that its classifiers have no class probabilities."""

    def effective_behind(self, classifier: Classifier, part: PriorPart) -> Population | None:
        """Shortcut: the effective population of a part's posterior, if this rule's classifier already holds it."""
        return None

    @property
    def has_costly_errors(self) -> bool:
        """Whether its errors are known to cost far more than its fit: a count, or a contour integral."""
        return False

    def specialised(self, counts: np.ndarray, loss: np.ndarray | None) -> "Rule":
        """A faster rule with the same decisions, if not scores or gradients, at these concrete (size, class) counts."""
        return self


@pytree
class RuleWrapper(Rule):
    """A rule that changes the sample, hands it to another, and has the traits of that one."""

    rule: Rule

    @property
    def takes_padding(self) -> bool:  # type: ignore[override]
        return self.rule.takes_padding

    @property
    def on_host(self) -> bool:  # type: ignore[override]
        return self.rule.on_host

    @property
    def may_select(self) -> bool:  # type: ignore[override]
        return self.rule.may_select

    def check_truth(self, name: str, truth: Any) -> None:
        self.rule.check_truth(name, truth)

    def require_probabilities(self) -> None:
        self.rule.require_probabilities()

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(self, rule=self.rule.within(setting))


class Estimator(Part, abc.ABC):
    """A map from a rule, its classifier and their sample to an estimate of the error."""

    refits = False
    """Whether it fits the rule again."""

    @abc.abstractmethod
    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Any, loss: Array | None) -> Integral:
        """The estimate for a checked sample or its statistics."""

    def assess_in_stages(
        self, run: Run, key: Array, rule: Rule, classifier: Classifier, sample: Any, loss: Array | None
    ) -> Integral:
        return run(type(self).assess, self, key, rule, classifier, sample, loss)


class Outcome(NamedTuple):
    """One rule's part in a trial, at one sample size. A `Dataset` has rows `left_out` in place of a population."""

    population: Population | None
    left_out: Sample | None
    sample: Training
    rule: Rule
    classifier: Classifier
    loss: Array | None
    error: Integral
    estimates: dict[str, Integral]


class Metric(Part, abc.ABC):
    """A further value of each trial."""

    reads_errors = False
    """Whether it depends on the trial's error or estimates, so that their noise would not average out of it."""

    @abc.abstractmethod
    def measure(self, key: Array, outcome: Outcome) -> Integral:
        """The value."""

    def measure_in_stages(self, run: Run, key: Array, outcome: Outcome) -> Integral:
        return run(type(self).measure, self, key, outcome)


@pytree
class TruthMetric(Metric):
    """A metric that reads the truth and not the sample, and integrates with the study's `samples`."""

    samples: int = static(default=SAMPLES)
    takes_gaps = True

    @property
    def needs(self) -> Needs:
        return Needs()

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(self, samples=setting.samples)

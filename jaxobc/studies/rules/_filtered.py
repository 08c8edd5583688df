"""A rule that first chooses its features, and so chooses them anew in every refit."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data, pytree, static
from jaxobc.classifiers.selected import SelectedClassifier
from jaxobc.inference.features import Family, best_features
from jaxobc.models.counts.differences import family_of
from jaxobc.models.gaussian.calibration import calibrated_hyperparameters, model_from
from jaxobc.models.gaussian.statistics import statistics_of
from jaxobc.models.training import Training
from jaxobc.protocols import Classifier, Model
from jaxobc.risk.routes import SAMPLES
from jaxobc.studies.protocols import PriorPart, Rule, Setting, with_features
from jaxobc.studies.rules._bayesian import OptimalRule
from jaxobc.studies.rules._sample import SampleRule, as_known_c
from jaxobc.studies.users import as_part


@pytree
class FilteredRule(SampleRule):
    """`rule` on the `count` features most likely to differ; if it is None, the OBC of a calibrated prior."""

    rule: Rule | None
    count: int = static()
    shared: bool = static()
    may_select = True

    @property
    def takes_padding(self) -> bool:  # type: ignore[override]
        return self.rule is None or self.rule.takes_padding

    @property
    def on_host(self) -> bool:  # type: ignore[override]
        return self.rule is not None and self.rule.on_host

    def check_truth(self, name: str, truth: Any) -> None:
        super().check_truth(name, truth)
        if truth.space.shape[0] < self.count:
            raise ValueError(f"{name} selects {self.count} features, but there are only {truth.space.shape[0]}.")
        if self.rule is not None:
            self.rule.check_truth(f"{name}, which sees only the selected features,", with_features(truth, self.count))

    def require_probabilities(self) -> None:
        if self.rule is not None:
            self.rule.require_probabilities()

    def space_of(self, X: Any) -> Space:
        space = super().space_of(X)
        return self.rule.prior.space.resized(*space.shape) if isinstance(self.rule, PriorPart) else space

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(self, rule=self.rule and self.rule.within(setting))

    def requirements(self, sample: Sample) -> str:
        calibration = "more points than classes, and at least 3 discarded features that vary"
        return calibration if self.rule is None else "a sample that suits the rule that follows the selection"

    @property
    def family(self) -> Family:
        return family_of(getattr(self.rule, "prior", None)) or "gaussian"

    @property
    def filter_needs(self) -> Needs:
        return Needs(by_class=not self.shared)

    def fit(self, key: Array, sample: Sample, loss: Array | None) -> Classifier:
        selected = best_features(sample, self.count, self.shared, self.family)
        base = self.fit_on(key, sample.columns(selected), self.calibration(sample, selected), loss)
        return SelectedClassifier(base, selected.astype(jnp.int32), sample.X.shape[1])

    def calibration(self, sample: Training, selected: Array) -> tuple[Array, ...] | None:
        """What the default rule learns from the discarded features."""
        return calibrated_hyperparameters(sample, selected) if self.rule is None else None

    def fit_on(self, key: Array, selected: Training, calibration: Any, loss: Array | None) -> Classifier:
        """The classifier for a sample of the selected features."""
        rule = self.rule or OptimalRule(calibrated_prior(calibration, selected, self.c, self.shared), None)
        return rule.within(Setting(None, SAMPLES)).fit(key, selected, loss)


def calibrated_prior(hyperparameters: tuple[Array, ...], selected: Training, c: Array | None, shared: bool) -> Model:
    """The diagonal `calibrated_model` of the selected features, with the sample's proportions unless c is known."""
    statistics = statistics_of(selected, Needs())
    counts = statistics.count
    c = counts / counts.sum() if c is None else c.astype(counts.dtype)
    return model_from(hyperparameters, statistics.centre.shape, covariance="diagonal", shared=shared, c=c)


def filtered(count: int, rule: Any = None, *, shared: bool = True, c: Data = None) -> Rule:
    """Any rule, on the features most likely to differ between classes.

    Those are the features with the highest `feature_log_odds`, and `selected_features` of the classifier lists them.
    Resampling estimators select anew in each refit.

    Args:
        count: The number of features to keep.
        rule: Any rule for that many features. By default the OBC of a diagonal `calibrated_model`. If its prior
            is a Poisson or a negative binomial model, the filter is that family's.
        shared: Whether the classes are taken to share their variances, in the filter and in the default rule.
        c: Known class probabilities for the default rule. By default the sample's proportions.

    Examples:
        >>> X, y = [[1.0, 0], [0, 1], [1, 9], [0, 8]], [0, 0, 1, 1]
        >>> obc.selected_features(obc.rules.filtered(1, obc.rules.nearest_mean())(None, X, y)).tolist()
        [1]
    """
    if rule is not None and c is not None:
        raise ValueError("c is for the default rule. Give it to your own rule instead.")
    count = checks.whole_number("count", count, 1, 2**30)
    shared = checks.one_of("shared", shared, (True, False))
    return FilteredRule(as_known_c(c), None if rule is None else as_part("rule", rule, Rule), count, shared)

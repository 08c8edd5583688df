"""The true AUC of each rule's classifier, and estimates of it from the sample."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.types import Sampling, pytree, static
from jaxobc.classifiers.thresholded import as_positive
from jaxobc.compiler.batching import at_each_point
from jaxobc.inference.auc import expected_area
from jaxobc.inference.roc import ROCQuery
from jaxobc.inference.trust import as_draws
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.ranks import Ranked
from jaxobc.numerics.special import divide
from jaxobc.protocols import Classifier, Model
from jaxobc.risk.areas import area
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import SAMPLES, Route
from jaxobc.risk.scores import score_and_rounding
from jaxobc.studies.estimators._refits import refit
from jaxobc.studies.estimators._resampling import as_folds, fold_refits, partitions
from jaxobc.studies.protocols import AssessingPart, Metric, Outcome, Rule, Setting, TruthMetric, as_prior

_NO_GRADIENT = "An AUC of given points is a step function, whose zero derivative says nothing. Differentiate auc."


def _pairs(classifier: Classifier, positive: int, sample: Sample, weights: Array) -> Array:
    """The weight of the pairs of a negative and a positive row that the score puts in order, and that of all pairs."""
    scored = at_each_point(lambda x: jnp.stack(score_and_rounding(classifier, positive, x)), sample.X, classifier)
    scores, rounding = scored.astype(weights.dtype).T
    groups = jnp.where(jnp.stack([sample.y != positive, sample.y == positive]), weights[None], 0)
    scores, groups = no_derivative((jnp.where(weights == 0, 0, scores), groups), _NO_GRADIENT)
    totals = groups.sum(1)
    ranked = Ranked.of(scores, divide(groups, totals[:, None]), jnp.where(weights == 0, 0, rounding))
    return totals.prod() * jnp.stack([1 - ranked.misordered(), 1])


def _share_in_order(pairs: Array) -> Integral:
    return Integral.exact(pairs[0] / pairs[1])


@pytree
class AreaMetric(Metric):
    """An AUC of one class against the rest. It reads scores, which a faster rule of the same decisions may not keep."""

    positive: int | None = static()
    allows_shortcuts = False

    def check_truth(self, name: str, truth: Any) -> None:
        super().check_truth(name, truth)
        try:
            as_positive(self.positive, truth.classes)
        except ValueError as error:
            raise ValueError(f"In {name}: {error}") from None

    @property
    def positive_class(self) -> int:
        return 1 if self.positive is None else self.positive


@pytree
class TrueAUC(TruthMetric, AreaMetric):
    def measure(self, key: Array, outcome: Outcome) -> Integral:
        if (rows := outcome.left_out) is not None:
            return _share_in_order(_pairs(outcome.classifier, self.positive_class, rows, rows.weights))
        assert outcome.population is not None
        return area(outcome.population, outcome.classifier, self.positive_class, key, Route(samples=self.samples))


@pytree
class BayesianAUC(AreaMetric, AssessingPart):
    draws: int = static()
    samples: int = static(default=SAMPLES)

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(super().within(setting), samples=setting.samples)

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        classifier, sample = self.on_prior_features(outcome.classifier, outcome.sample)
        posterior = self.posterior(key, sample)
        own = jax.random.fold_in(key, 1)
        route = Route(samples=self.samples)
        return expected_area(ROCQuery(posterior, classifier, own, self.positive_class, route, self.draws))


@pytree
class EmpiricalAUC(AreaMetric):
    least_size = 2

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        sample: Any = outcome.sample
        return _share_in_order(_pairs(outcome.classifier, self.positive_class, sample, sample.weights))


@pytree
class CrossValidatedAUC(EmpiricalAUC):
    folds: int = static()
    repeats: int = static()

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        sample: Any = outcome.sample
        refits = fold_refits(sample, self.folds, partitions(key, sample, self.repeats))

        def on_fold(index: Array) -> Array:
            kept = refits.weights_of(index)
            classifier = refit(key, index, outcome.rule, sample, kept, outcome.loss)
            return _pairs(classifier, self.positive_class, sample, sample.weights - kept)

        pairs = refits.each(on_fold, sample)
        return _share_in_order(pairs.sum(0))


@pytree
class AUCDeviation(Metric):
    estimate: AreaMetric
    truth: TrueAUC
    allows_shortcuts = False

    @property
    def takes_padding(self) -> bool:  # type: ignore[override]
        return self.estimate.takes_padding

    @property
    def takes_gaps(self) -> bool:  # type: ignore[override]
        return self.estimate.takes_gaps

    @property
    def least_size(self) -> int:  # type: ignore[override]
        return self.estimate.least_size

    @property
    def needs(self) -> Needs | None:
        return self.estimate.needs

    def check_truth(self, name: str, truth: Any) -> None:
        self.estimate.check_truth(name, truth)

    def check_rule(self, name: str, rule: Rule, truth: Any) -> None:
        self.estimate.check_rule(name, rule, truth)

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(self, estimate=self.estimate.within(setting), truth=self.truth.within(setting))

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        return self.estimate.measure(key, outcome).less(self.truth.measure(key, outcome))


def _as_class(positive: int | None) -> int | None:
    return None if positive is None else checks.whole_number("positive", positive, 0, checks.MAX_ELEMENTS)


def auc(*, positive: int | None = None) -> Metric:
    """The true AUC of each rule's classifier.

    With a `Dataset` it is the AUC on the rows left out. `positive` is as in `roc`.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"auc": obc.metrics.auc()}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.75
    """
    return TrueAUC(_as_class(positive))


def bayesian_auc(
    prior: Model, *, positive: int | None = None, sampling: Sampling | None = None, draws: int = 64
) -> Metric:
    """The Bayesian estimate of each classifier's AUC, under a prior.

    Arguments are as in `conditional_mse` and `jaxobc.auc`.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"bayesian_auc": obc.metrics.bayesian_auc(model)}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.75
    """
    prior, sampling = as_prior(prior, sampling)
    return BayesianAUC(prior=prior, sampling=sampling, positive=_as_class(positive), draws=as_draws(draws))


def empirical_auc(*, positive: int | None = None) -> Metric:
    """The AUC of each rule's classifier on its own training sample.

    It is the Mann-Whitney statistic of the classifier's scores.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"empirical_auc": obc.metrics.empirical_auc()}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.76
    """
    return EmpiricalAUC(_as_class(positive))


def cross_validated_auc(folds: int = 5, repeats: int = 1, *, positive: int | None = None) -> Metric:
    """The AUC of each rule by stratified cross-validation.

    It is the share of pairs within a fold that the rule, refitted without that fold, puts in order. Pairs across folds
    are not used, since different refits' scores are not on one scale.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"cross_validated_auc": obc.metrics.cross_validated_auc(folds=5)}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.76
    """
    return CrossValidatedAUC(_as_class(positive), *as_folds(folds, repeats))


def auc_deviation(estimate: Metric) -> Metric:
    """An estimate of the AUC minus the true AUC.

    Its mean is the estimate's bias, and ``hypot(metric_mean, metric_sd)`` is the RMS.

    Args:
        estimate: From `bayesian_auc`, `empirical_auc` or `cross_validated_auc`.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"auc_deviation": obc.metrics.auc_deviation(obc.metrics.empirical_auc())}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.00
    """
    if not isinstance(estimate, BayesianAUC | EmpiricalAUC):
        raise ValueError("estimate must be made by metrics.bayesian_auc, empirical_auc or cross_validated_auc.")
    return AUCDeviation(estimate, TrueAUC(estimate.positive))

"""A test's sensitivity, specificity, predictive values and AUC, from its scores at rows that it did not see."""

import bisect
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from jaxobc.empirical import measures
from jaxobc.empirical.left_out_error import ErrorPosterior, Evidence

_UNSEEN = np.array([0.1, 0.1])  # two points unlike any seen: one is called positive and outscores all, and one not
_LEVELS = (np.arange(128) + 0.5) / 128


class IntervalEstimate(NamedTuple):
    """A posterior mean, and an equal-tailed credible interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return "{} ({} to {})".format(*(format(each, spec or ".3f") for each in self))

    def __repr__(self) -> str:
        return format(self)


class Diagnostics(NamedTuple):
    """How a classifier does on new cases. Each figure has a `value`, and an interval from `low` to `high`.

    Attributes:
        sensitivity: P(called positive | positive).
        specificity: P(called negative | negative).
        ppv: The positive predictive value, P(positive | called positive).
        npv: The negative predictive value, P(negative | called negative).
        balanced_error: 1 less the mean of sensitivity and specificity; over all classes, 1 less the mean sensitivity.
        auc: The chance that a positive case gets a higher probability of being positive than a negative case does.
    """

    sensitivity: IntervalEstimate
    specificity: IntervalEstimate
    ppv: IntervalEstimate
    npv: IntervalEstimate
    balanced_error: IntervalEstimate
    auc: IntervalEstimate

    def __repr__(self) -> str:
        return "Diagnostics(\n" + "".join(f"    {name}={each},\n" for name, each in self._asdict().items()) + ")"


def interval_estimate(posterior: ErrorPosterior, level: float) -> IntervalEstimate:
    return IntervalEstimate(posterior.mean(), *posterior.quantile(0.5 + np.array([-level, level]) / 2).tolist())


def log_odds(evidence: Evidence, positive: int) -> np.ndarray:
    logs = evidence.log_probabilities
    return logs[:, positive] - scipy.special.logsumexp(np.delete(logs, positive, 1), 1)


def _measures(evidence: Evidence, positive: int, called: np.ndarray) -> dict[str, measures.Measure]:
    marked, scores = np.arange(len(evidence.c)) == positive, np.append(log_odds(evidence, positive), [np.inf, -np.inf])
    tilt = np.maximum(evidence.tilt, 1e-100)  # a class of probability 0 still has a sensitivity
    rates = measures.rates(np.append(called, [True, False]), marked, tilt)
    return rates | {"auc": measures.auc(scores, marked, tilt)}


def posteriors(evidence: Evidence, calls: dict[int, np.ndarray]) -> dict[str, ErrorPosterior]:
    """Of each diagnostic, averaged over the classes in `calls`, which says which entries are called that class."""
    each = [_measures(evidence, positive, called) for positive, called in calls.items()]
    named = {name: measures.mean_of([own[name] for own in each]) for name in each[0]}
    halves = ["sensitivity", "specificity"] if len(calls) == 1 else ["sensitivity"]
    named["balanced_error"] = measures.mean_of([named[name] for name in halves])
    found = dict(zip(named, evidence.posteriors([*named.values()], _UNSEEN), strict=True))
    found["balanced_error"] = found["balanced_error"].complement()
    return found


def predictive_values(
    sensitivity: ErrorPosterior, specificity: ErrorPosterior, prevalence: float, level: float
) -> dict[str, IntervalEstimate]:
    """By Bayes' rule. The intervals are over a grid of the two rates' quantiles, taken as independent."""

    def bayes(hits: Any, passes: Any, share: float) -> Any:
        return share * hits / np.maximum(share * hits + (1 - share) * (1 - passes), 1e-300)

    rates = sensitivity, specificity
    means, grids, found = [each.mean() for each in rates], [each.quantile(_LEVELS) for each in rates], {}
    for name, own, share in (("ppv", 0, prevalence), ("npv", 1, 1 - prevalence)):
        limits = np.quantile(bayes(grids[own][:, None], grids[1 - own], share), [(1 - level) / 2, (1 + level) / 2])
        found[name] = IntervalEstimate(float(bayes(means[own], means[1 - own], share)), *limits.tolist())
    return found


def threshold_for(evidence: Evidence, positive: int, specificity: float, confidence: float | None) -> float | None:
    """The least probability that, as a threshold, has this expected specificity, or has it with this confidence."""
    chances = np.exp(evidence.log_probabilities[:, positive])
    edges = np.unique(np.append(chances, [0, 1]))
    middles = scipy.special.logit(np.clip(edges, 1e-300, 1 - 1e-16))
    middles = scipy.special.expit((middles[1:] + middles[:-1]) / 2)
    middles[[0, -1]] = edges[1] / 2, (1 + edges[-2]) / 2

    def suffices(threshold: float) -> bool:
        measure = _measures(evidence, positive, chances > threshold)["specificity"]
        posterior = evidence.posteriors([measure], _UNSEEN)[0]
        return float(posterior.mean() if confidence is None else posterior.quantile(1 - confidence)) >= specificity

    place = bisect.bisect_left(middles, True, key=suffices)
    return float(middles[place]) if place < len(middles) else None

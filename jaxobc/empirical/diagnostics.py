"""The report on a test: its figures, each with an interval."""

from typing import Any, NamedTuple

import numpy as np

from jaxobc.base import checks
from jaxobc.empirical import counted, wording
from jaxobc.empirical.counted import Counted, Normal
from jaxobc.empirical.posteriors import ErrorPosterior, tails
from jaxobc.empirical.predictions import Predictions

_LEVELS = (np.arange(128) + 0.5) / 128
_FURTHER = "error", "guessing_error", "brier", "calibration_slope", "calibration_intercept", "counts"

Uncertain = ErrorPosterior | Counted | Normal


class IntervalEstimate(NamedTuple):
    """An estimate, with the two ends of its interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return "{} ({} to {})".format(*(format(each, spec or ".3f") for each in self))

    def __repr__(self) -> str:
        return format(self)


class Counts(NamedTuple):
    """The 2 x 2 table of a test."""

    true_positives: float
    false_negatives: float
    false_positives: float
    true_negatives: float


class _Figures(NamedTuple):
    sensitivity: IntervalEstimate
    specificity: IntervalEstimate
    ppv: IntervalEstimate
    npv: IntervalEstimate
    balanced_error: IntervalEstimate
    auc: IntervalEstimate


class Diagnostics(_Figures):
    """A report on how a classifier does on new cases.

    It prints as a table, and unpacks as its first six figures.

    A figure has a `value`, from `low` to `high`. It is NaN where the rows do not define it, as a positive predictive
    value is if no row is called. It is None where it needs probabilities or a positive class, and there are none.
    If the class probabilities are known, the Brier score and the calibration weight the classes to them.

    Attributes:
        sensitivity: P(called positive | positive).
        specificity: P(called negative | negative).
        ppv: The positive predictive value, P(positive | called positive).
        npv: The negative predictive value, P(negative | called negative).
        balanced_error: 1 less the mean of sensitivity and specificity; over all classes, 1 less the mean sensitivity.
        auc: The chance that a positive case gets a higher probability of being positive than a negative case does.
        error: The share of wrong decisions, or the expected loss.
        guessing_error: That of always naming the same class, the best one. It is a plain number.
        brier: The mean of (probability - outcome)**2 for the positive class; over all classes, its sum.
        calibration_slope: Of the label's log odds on the stated ones. Under 1, the probabilities are too extreme.
        calibration_intercept: What the stated log odds need added. Under 0, the probabilities are too high.
        counts: The `true_positives`, `false_negatives`, `false_positives` and `true_negatives` among the rows.
        positive: The label of the positive class. None if the figures are over all classes.
        prevalence: The probability of the positive class at which the predictive values hold.
        threshold: The probability above which a case is called positive, if one was given.
        folds: The number of folds that were left out in turn. None if the rows were new.
        level: That of the intervals.
    """

    error: IntervalEstimate | None = None
    guessing_error: float | None = None
    brier: IntervalEstimate | None = None
    calibration_slope: IntervalEstimate | None = None
    calibration_intercept: IntervalEstimate | None = None
    counts: Counts | None = None
    positive: Any = None
    prevalence: float | None = None
    threshold: float | None = None
    folds: int | None = None
    level: float = 0.95
    _has_loss: bool = False
    _place: int | None = None
    _predictions: Predictions | None = None

    def _rows(self) -> Predictions:
        if self._predictions is None:
            raise ValueError("This needs each row's prediction, which a file does not hold. Use evaluate on new rows.")
        return self._predictions

    def versus(self, baseline: "Diagnostics") -> dict[str, IntervalEstimate]:
        """Each figure's difference from a baseline's, with a paired interval.

        The figures are counted, so they differ a little from those of `OptimalBayesianClassifier.diagnostics`.
        The error is under this report's loss, and the predictive values are at the rows' own prevalence.

        Args:
            baseline: A report on the same rows in the same order, with the same positive class. Its columns may differ.
        """
        checks.require(isinstance(baseline, Diagnostics), "baseline must be a report, as jaxobc.sklearn.report gives.")
        checks.require(
            self.positive == baseline.positive,
            f"The positive class is {self.positive!r} here, but {baseline.positive!r} in the baseline.",
        )
        found = counted.differences(self._rows(), baseline._rows(), self._place)
        return {name: interval_estimate(found[name], self.level) for name in wording.NAMES if name in found}

    def __repr__(self) -> str:
        scope = {
            "positive": "the mean over the classes" if self.positive is None else repr(self.positive),
            "prevalence": self.prevalence and f"{self.prevalence:.3g}",
            "folds": self.folds,
            "threshold": self.threshold,
        }
        fields = scope | self._asdict() | {name: getattr(self, name) for name in _FURTHER}
        lines = [f"    {name}={each},\n" for name, each in fields.items() if each is not None]
        return f"Diagnostics(\n{''.join(lines)})"

    def __str__(self) -> str:
        source = "" if self.folds is None else f", from predictions left out in {self.folds} folds"
        heading = wording.filled(f"On new cases, with {100 * self.level:g}% intervals{source}. {wording.scope(self)}")
        table = "" if self.counts is None else f"\n\n{wording.counts(self)}"
        return f"{heading}\n{wording.figures(self)}{table}"


def around(value: float, low: float, high: float) -> IntervalEstimate:
    """With the interval stretched to the estimate. The mean of a skewed posterior can lie beyond its quantiles."""
    return IntervalEstimate(float(value), float(min(low, value)), float(max(high, value)))


def interval_estimate(figure: Uncertain, level: float) -> IntervalEstimate:
    return around(figure.mean(), *figure.limit(tails(level)))


def _predictive_values(
    sensitivity: Uncertain, specificity: Uncertain, prevalence: float, level: float
) -> dict[str, IntervalEstimate]:
    """By Bayes' rule. The intervals are over a grid of the two rates' limits, taken as independent."""

    def bayes(own_rate: Any, other_rate: Any, share: float) -> Any:
        return share * own_rate / np.maximum(share * own_rate + (1 - share) * (1 - other_rate), 1e-300)

    means = [sensitivity.mean(), specificity.mean()]
    grids = [sensitivity.limit(_LEVELS), specificity.limit(_LEVELS)]
    found = {}
    for name, own, share in (("ppv", 0, prevalence), ("npv", 1, 1 - prevalence)):
        limits = np.quantile(bayes(grids[own][:, None], grids[1 - own], share), tails(level))
        is_called = means[own] > 0 or means[1 - own] < 1
        found[name] = around(bayes(means[own], means[1 - own], share) if is_called else np.nan, *limits)
    return found


class Request(NamedTuple):
    """What a report is asked for, checked. `place` is that of the positive class, if there is one."""

    classes: np.ndarray
    place: int | None
    level: float = 0.95
    prevalence: float | None = None
    threshold: float | None = None

    def applied(self, predictions: Predictions) -> Predictions:
        if self.threshold is None or self.place is None:
            return predictions
        checks.require(predictions.are_probabilities, "A threshold needs an estimator that has predict_proba.")
        return predictions.at_threshold(self.place, self.threshold)

    def answered(
        self,
        figures: dict[str, Any],
        error: IntervalEstimate,
        tally: dict[str, np.ndarray],
        loss: np.ndarray,
        scope: dict[str, Any],
        predictions: Predictions | None,
    ) -> Diagnostics:
        """From the six `Uncertain` figures, a `counted.tally`, and the number of "folds" and the "prevalences"."""
        six = {name: interval_estimate(figures[name], self.level) for name in Diagnostics._fields}
        if self.prevalence is not None:
            six |= _predictive_values(figures["sensitivity"], figures["specificity"], self.prevalence, self.level)
        found = Diagnostics(**six)
        found.error = error
        for name, kind in {"brier": Counted, "calibration_slope": Normal, "calibration_intercept": Normal}.items():
            if name in tally:
                setattr(found, name, interval_estimate(kind(*tally[name]), self.level))
        if "guessing_error" in tally:
            found.guessing_error = tally["guessing_error"].item()
        if "counts" in tally:
            found.counts = Counts(*(int(each) if each.is_integer() else each for each in tally["counts"].tolist()))
        if self.place is not None:
            found.positive = self.classes.tolist()[self.place]
            found.prevalence = self.prevalence or (float(scope["prevalences"][self.place]) if scope else None)
        found.threshold = self.threshold
        found.folds = scope.get("folds")
        found.level = self.level
        found._has_loss = not np.array_equal(loss, 1 - np.eye(len(loss)))
        found._place = self.place
        found._predictions = predictions
        return found

    def counted_from(self, predictions: Predictions) -> Diagnostics:
        """With every figure as it is counted."""
        predictions = self.applied(predictions)
        figures = counted.figures(predictions, self.place)
        error = interval_estimate(figures["error"], self.level)
        scope = {"folds": predictions.folds, "prevalences": predictions.prevalences}
        return self.answered(
            figures, error, counted.tally(predictions, self.place), predictions.loss, scope, predictions
        )

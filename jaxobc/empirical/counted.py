"""Figures that are counted from a classifier's predictions, with intervals that need no model of them."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from jaxobc.base import checks
from jaxobc.empirical import measures
from jaxobc.empirical.calibration import intercept_and_slope
from jaxobc.empirical.measures import Measure
from jaxobc.empirical.posteriors import counted_betas
from jaxobc.empirical.predictions import Predictions

_OVERLAP = 0.3, 0.5  # the share by which the folds' overlap raises a variance: always, and more so at chance


class Counted(NamedTuple):
    """A figure from `least` to `most`, and the `counted_betas` of its limits."""

    value: float
    least: float
    most: float
    lower_a: float
    lower_b: float
    upper_a: float
    upper_b: float

    def mean(self) -> float:
        return self.value

    def limit(self, level: Any) -> np.ndarray:
        lower = scipy.special.betaincinv(self.lower_a, self.lower_b, level)
        upper = scipy.special.betaincinv(self.upper_a, self.upper_b, level)
        return self.least + (self.most - self.least) * np.where(np.less(level, 0.5), lower, upper).round(8)

    def complement(self) -> "Counted":
        """Of 1 less a figure from 0 to 1."""
        return Counted(1 - self.value, 0, 1, self.upper_b, self.upper_a, self.lower_b, self.lower_a)


class Normal(NamedTuple):
    """An estimate and its standard error."""

    value: float
    stderr: float

    def mean(self) -> float:
        return self.value

    def limit(self, level: Any) -> np.ndarray:
        return self.value + self.stderr * scipy.special.ndtri(level)


class _Figure(NamedTuple):
    """A measure of the rows and of `unseen` further points, scaled to run from `least` to `most`."""

    measure: Measure
    is_cost: bool
    unseen: int = 2
    least: float = 0
    most: float = 1

    def masses(self, predictions: Predictions, overlap: float) -> np.ndarray:
        seen = np.eye(predictions.classes)[predictions.y] * predictions.cases[:, None] / overlap
        return np.pad(seen, ((0, self.unseen), (0, 0)))

    def at(self, masses: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and its influence function. A share of no cases is NaN."""
        with np.errstate(invalid="ignore", divide="ignore"):
            value, influence = self.measure(masses)
        return self.least + (self.most - self.least) * value, (self.most - self.least) * influence

    def counted(self, predictions: Predictions, overlap: float) -> Counted:
        masses = self.masses(predictions, overlap)
        betas = counted_betas(self.measure, masses, self.unseen, self.is_cost, 1, predictions.folds is not None)
        return Counted(float(self.at(masses)[0]), self.least, self.most, *betas.ravel())


def _error(predictions: Predictions) -> _Figure:
    loss = predictions.loss
    measure = measures.scaled_loss(loss, predictions.decided, predictions.class_ratios)
    return _Figure(measure, True, len(loss), loss.min(), loss.max())


def _brier(predictions: Predictions, positive: int | None) -> _Figure:
    """Of the positive class against the rest. Without one, of three classes or more, it is the sum over them."""
    probabilities = np.exp(predictions.scores)
    ratios = predictions.class_ratios
    if positive is None:
        shares = ((probabilities**2).sum(1, keepdims=True) + 1) / 2 - probabilities
    else:
        shares = (probabilities[:, positive, None] - (np.arange(predictions.classes) == positive)) ** 2
    shares = np.vstack([shares, np.zeros_like(ratios), np.ones_like(ratios)])
    return _Figure(measures.ratio(shares * ratios, ratios), True, most=2 if positive is None else 1)


def _of_the_test(predictions: Predictions, positive: int | None) -> dict[str, _Figure]:
    named = measures.of_a_test(predictions.tests(positive), predictions.class_ratios)
    return {name: _Figure(measure, False) for name, measure in named.items()}


def _overlap(predictions: Predictions, positive: int | None) -> float:
    """What a variance is multiplied by, because each fold's rows trained the fits of the others."""
    if predictions.folds is None:
        return 1
    area = _of_the_test(predictions, positive)["auc"]
    hardness = np.fmin(2 * (1 - area.at(area.masses(predictions, 1))[0]), 1)
    return float(1 + _OVERLAP[0] + _OVERLAP[1] * hardness)


def figures(predictions: Predictions, positive: int | None) -> dict[str, Counted]:
    """The error, and the six figures of a test."""
    overlap = _overlap(predictions, positive)
    named = _of_the_test(predictions, positive) | {"error": _error(predictions)}
    found = {name: figure.counted(predictions, overlap) for name, figure in named.items()}
    found["balanced_error"] = found.pop("balanced_accuracy").complement()
    return found


def tally(predictions: Predictions, positive: int | None) -> dict[str, np.ndarray]:
    """What a report gives beside those figures, as arrays for a file. Some need probabilities, or a positive class."""
    overlap = _overlap(predictions, positive)
    guesses = predictions.loss[: predictions.classes] @ predictions.prevalences
    found: dict[str, Any] = {"guessing_error": [guesses.min()]}
    if positive is not None:
        cells = 2 * (predictions.y != positive) + (predictions.called != positive)
        found["counts"] = np.bincount(cells, predictions.weights, 4)
    if predictions.are_probabilities:
        found["brier"] = _brier(predictions, positive).counted(predictions, overlap)
    if predictions.are_probabilities and positive is not None:
        intercept, slope = intercept_and_slope(predictions, positive) * [1, np.sqrt(overlap)]
        found |= {"calibration_intercept": intercept, "calibration_slope": slope}
    return {name: np.array(each, float) for name, each in found.items()}


def differences(first: Predictions, second: Predictions, positive: int | None) -> dict[str, Normal]:
    """The first's figures less the second's on the same rows, under the first's loss and class probabilities."""
    checks.require(
        np.array_equal(first.y, second.y)
        and np.array_equal(first.weights > 0, second.weights > 0)
        and (first.folds is None) == (second.folds is None),
        "A paired comparison needs two reports on the same rows, in the same order.",
    )
    if not np.array_equal(first.loss, second.loss):
        first = first._replace(loss=first.loss[: first.classes], decided=first.called)
        second = second._replace(loss=first.loss, decided=second.called)
    effects = np.maximum(first.effects, second.effects)
    pair = [
        each._replace(weights=first.weights, effects=effects, reweighting=first.reweighting) for each in (first, second)
    ]
    overlap = max(_overlap(each, positive) for each in pair)
    ours, theirs = ({"error": _error(each)} | _of_the_test(each, positive) for each in pair)
    if first.are_probabilities and second.are_probabilities:
        ours["brier"], theirs["brier"] = (_brier(each, positive) for each in pair)
    found = {}
    for name, figure in ours.items():
        masses = figure.masses(pair[0], overlap)
        value, influence = figure.at(masses)
        other_value, other_influence = theirs[name].at(masses)
        # One more case is added on which the two differ most (Agresti and Min, 2005), since a few may show none.
        variance = (masses * (influence - other_influence) ** 2).sum() + np.ptp(influence, axis=0).max() ** 2
        found[name] = Normal(value - other_value, np.sqrt(variance))
    accuracy = found.pop("balanced_accuracy")
    return found | {"balanced_error": accuracy._replace(value=-accuracy.value)}

"""Measures of a classifier, as smooth functions of a table of masses with a row for each point and a column a class.

Each gives its value and its gradient, which is its influence function.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Measure = Callable[[np.ndarray], tuple[float, np.ndarray]]


def ratio(top: np.ndarray, bottom: np.ndarray) -> Measure:
    """Of two sums of the masses, with these coefficients."""

    def measure(masses: np.ndarray) -> tuple[float, np.ndarray]:
        size = (masses * bottom).sum()
        value = (masses * top).sum() / size
        return value, (top - value * bottom) / size

    return measure


def scaled_loss(loss: np.ndarray, decided: np.ndarray, class_ratios: np.ndarray) -> Measure:
    """The mean loss, scaled to run from 0 to 1. After the given points comes one for each decision."""
    costs = (loss - loss.min())[np.append(decided, np.arange(len(loss)))] / (np.ptp(loss) or 1)
    return ratio(costs * class_ratios, class_ratios)


def _share(
    points: np.ndarray, classes: np.ndarray, of_points: Any, of_classes: Any, class_ratios: np.ndarray
) -> Measure:
    """The mass at these points and classes, over that at others. Its tables are not kept: classes may be many."""
    return lambda masses: ratio(
        np.outer(points, classes * class_ratios), np.outer(of_points, of_classes * class_ratios)
    )(masses)


def rates(called: np.ndarray, positive: np.ndarray, class_ratios: np.ndarray) -> dict[str, Measure]:
    """Of a test that calls these points positive. `positive` marks a class, and `class_ratios` weights the classes."""
    measures = {}
    for rate, predictive_value, side in (("sensitivity", "ppv", True), ("specificity", "npv", False)):
        call = called == side
        truth = positive == side
        measures[rate] = _share(call, truth, 1, truth, class_ratios)
        measures[predictive_value] = _share(call, truth, call, 1, class_ratios)
    return measures


def auc(scores: np.ndarray, positive: np.ndarray, class_ratios: np.ndarray) -> Measure:
    """The chance that a positive case outscores a negative one. A tie counts half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    positive_weights = class_ratios * positive
    negative_weights = class_ratios * ~positive

    def share_below(masses: np.ndarray) -> np.ndarray:
        tied = np.bincount(ranks, masses)
        return (tied.cumsum() - tied / 2)[ranks] / tied.sum()

    def measure(masses: np.ndarray) -> tuple[float, np.ndarray]:
        positives = masses @ positive_weights
        negatives = masses @ negative_weights
        beats = share_below(negatives)
        is_beaten = 1 - share_below(positives)
        value = positives @ beats / positives.sum()
        of_positives = np.outer(beats - value, positive_weights) / positives.sum()
        of_negatives = np.outer(is_beaten - value, negative_weights) / negatives.sum()
        return value, of_positives + of_negatives

    return measure


def mean_of(measures: Sequence[Measure]) -> Measure:
    def measure(masses: np.ndarray) -> tuple[float, np.ndarray]:
        total = 0.0
        gradient = np.zeros(masses.shape)
        for each in measures:
            value, slopes = each(masses)
            total += value
            gradient += slopes
        return total / len(measures), gradient / len(measures)

    return measure


def positives(positive: int | None, y: np.ndarray, classes: int) -> list[int]:
    """The classes that a report averages over. Without a positive one: the second of two, or each that has rows."""
    if positive is not None:
        return [positive]
    return [1] if classes == 2 else np.unique(y).tolist()


def of_a_test(tests: dict[int, tuple[np.ndarray, np.ndarray]], class_ratios: np.ndarray) -> dict[str, Measure]:
    """The rates, the AUC and the balanced accuracy, averaged over positive classes, each with its calls and scores.

    After the given points come two more: one is called positive and outscores all, and one does neither.
    """
    class_ratios = np.maximum(class_ratios, 1e-100)  # a class of probability 0 still has a sensitivity
    each = []
    for positive, (called, scores) in tests.items():
        is_positive = np.arange(len(class_ratios)) == positive
        area = auc(np.append(scores, [np.inf, -np.inf]), is_positive, class_ratios)
        each.append(rates(np.append(called, [True, False]), is_positive, class_ratios) | {"auc": area})
    named = {name: mean_of([own[name] for own in each]) for name in each[0]}
    halves = ["sensitivity", "specificity"] if len(tests) == 1 else ["sensitivity"]
    return named | {"balanced_accuracy": mean_of([named[name] for name in halves])}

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


def _share(points: np.ndarray, classes: np.ndarray, of_points: Any, of_classes: Any, tilt: np.ndarray) -> Measure:
    """The mass at these points and classes, over that at others. Its tables are not kept: classes may be many."""
    return lambda masses: ratio(np.outer(points, classes * tilt), np.outer(of_points, of_classes * tilt))(masses)


def rates(called: np.ndarray, positive: np.ndarray, tilt: np.ndarray) -> dict[str, Measure]:
    """Of a test that calls these points positive. `positive` marks a class, and `tilt` weights the classes."""
    measures = {}
    for name, value, side in (("sensitivity", "ppv", True), ("specificity", "npv", False)):
        call = called == side
        truth = positive == side
        measures[name] = _share(call, truth, 1, truth, tilt)
        measures[value] = _share(call, truth, call, 1, tilt)
    return measures


def auc(scores: np.ndarray, positive: np.ndarray, tilt: np.ndarray) -> Measure:
    """The chance that a positive case outscores a negative one. A tie counts half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    ups = tilt * positive
    downs = tilt * ~positive

    def share_below(masses: np.ndarray) -> np.ndarray:
        tied = np.bincount(ranks, masses)
        return (tied.cumsum() - tied / 2)[ranks] / tied.sum()

    def measure(masses: np.ndarray) -> tuple[float, np.ndarray]:
        up = masses @ ups
        down = masses @ downs
        beats = share_below(down)
        is_beaten = 1 - share_below(up)
        value = up @ beats / up.sum()
        return value, np.outer(beats - value, ups) / up.sum() + np.outer(is_beaten - value, downs) / down.sum()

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

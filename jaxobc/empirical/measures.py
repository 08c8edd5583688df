"""Measures of a classifier, as smooth functions of a table of masses with a row for each point and a column a class.

Each gives its value and its gradient, which is its influence function.
"""

from collections.abc import Callable, Sequence

import numpy as np

Measure = Callable[[np.ndarray], tuple[float, np.ndarray]]


def ratio(top: np.ndarray, bottom: np.ndarray) -> Measure:
    """Of two sums of the masses, with these coefficients."""

    def measure(masses: np.ndarray) -> tuple[float, np.ndarray]:
        size = (masses * bottom).sum()
        value = (masses * top).sum() / size
        return value, (top - value * bottom) / size

    return measure


def rates(called: np.ndarray, positive: np.ndarray, tilt: np.ndarray) -> dict[str, Measure]:
    """Of a test that calls these points positive. `positive` marks a class, and `tilt` weights each."""
    measures = {}
    for name, value, side in (("sensitivity", "ppv", True), ("specificity", "npv", False)):
        call, truth = called == side, positive == side
        hit = np.outer(call, truth)
        measures[name] = ratio(hit * tilt, truth * tilt)
        measures[value] = ratio(hit * tilt, np.outer(call, tilt))
    return measures


def auc(scores: np.ndarray, positive: np.ndarray, tilt: np.ndarray) -> Measure:
    """The chance that a positive case outscores a negative one. A tie counts half."""
    ranks, ups, downs = np.unique(scores, return_inverse=True)[1], tilt * positive, tilt * ~positive

    def share_below(masses: np.ndarray) -> np.ndarray:
        tied = np.bincount(ranks, masses)
        return (tied.cumsum() - tied / 2)[ranks] / tied.sum()

    def measure(masses: np.ndarray) -> tuple[float, np.ndarray]:
        up, down = masses @ ups, masses @ downs
        beats, is_beaten = share_below(down), 1 - share_below(up)
        value = up @ beats / up.sum()
        return value, np.outer(beats - value, ups) / up.sum() + np.outer(is_beaten - value, downs) / down.sum()

    return measure


def mean_of(measures: Sequence[Measure]) -> Measure:
    def measure(masses: np.ndarray) -> tuple[float, np.ndarray]:
        values, slopes = zip(*(each(masses) for each in measures), strict=True)
        return float(np.mean(values)), np.mean(slopes, 0)

    return measure

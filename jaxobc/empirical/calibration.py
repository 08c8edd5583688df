"""Whether a classifier's probabilities can be believed: the calibration intercept and slope, and a plot's points."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from jaxobc.empirical.posteriors import tails
from jaxobc.empirical.predictions import Predictions

_MOST_LOG_ODDS = 36.0  # those of the probability nearest 1 that a double holds
_FEWEST_IN_A_BIN = 10  # independent cases


def _last_coefficient(
    design: np.ndarray, offset: np.ndarray, hits: np.ndarray, cases: np.ndarray, ratios: np.ndarray
) -> tuple[float, float]:
    """Of a logistic regression with the weights cases * ratios, and its standard error."""
    weights = cases * ratios / (cases @ ratios)

    def deviance(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        odds = design @ coefficients + offset
        return weights @ (np.logaddexp(0, odds) - hits * odds), weights * (scipy.special.expit(odds) - hits) @ design

    def information(coefficients: np.ndarray, by_side: tuple[float, float] = (1, 1)) -> np.ndarray:
        """With the mean ratios of negatives and of positives `by_side`, it is the variance of the gradient."""
        p = scipy.special.expit(design @ coefficients + offset)
        return design.T * (weights * p * (1 - p) * (p * by_side[0] + (1 - p) * by_side[1])) @ design

    start = np.zeros(design.shape[1])
    best = scipy.optimize.minimize(deviance, start, jac=True, hess=information, method="trust-ncg", tol=1e-10).x
    sides = tuple(np.average(ratios[side], weights=weights[side]) for side in (~hits, hits))
    inverse = np.linalg.pinv(information(best))
    return best[-1], np.sqrt((inverse @ information(best, sides) @ inverse)[-1, -1] / (cases @ ratios))


def intercept_and_slope(predictions: Predictions, positive: int) -> np.ndarray:
    """Rows of an estimate and its standard error, from logistic regressions of the label on the log odds (Cox, 1958).

    The intercept is fitted with the slope held at 1. Without both classes neither exists, and there is no slope if
    the odds part the classes. Those are NaN.
    """
    used = predictions.cases * predictions.class_ratios[predictions.y] > 0
    odds = np.clip(predictions.score(positive)[used], -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    hits = predictions.y[used] == positive
    sample = hits, predictions.cases[used], predictions.class_ratios[predictions.y[used]]
    found = np.full((2, 2), np.nan)
    if hits.all() or not hits.any():
        return found
    found[0] = _last_coefficient(np.ones((len(odds), 1)), odds, *sample)
    if odds[hits].min() < odds[~hits].max() and odds[~hits].min() < odds[hits].max():
        standard = (odds - odds.mean()) / odds.std()
        found[1] = np.divide(_last_coefficient(np.c_[np.ones(len(odds)), standard], 0 * odds, *sample), odds.std())
    return found


class Bins(NamedTuple):
    """For each bin: the mean probability, the share of positives with its Jeffreys interval, and the counted rows."""

    stated: np.ndarray
    share: np.ndarray
    low: np.ndarray
    high: np.ndarray
    positives: np.ndarray
    rows: np.ndarray


def _bin_of_each(probabilities: np.ndarray, cases: np.ndarray, most: int) -> np.ndarray:
    """Bins of about equally many cases. Equal probabilities share one, and none is left with a few."""
    ranks = np.unique(probabilities.round(12), return_inverse=True)[1]
    below = np.cumsum(np.bincount(ranks, cases)).round(9)
    count = int(np.clip(below[-1] // _FEWEST_IN_A_BIN, 1, most))
    ends: list[int] = []
    start = 0.0
    for target in np.arange(1, count) * below[-1] / count:
        end = int(np.searchsorted(below[:-1], max(np.floor(target), start + _FEWEST_IN_A_BIN)))
        if below[-1] - below[end] >= _FEWEST_IN_A_BIN:
            ends.append(end)
            start = below[end]
    return np.searchsorted(ends, ranks)


def calibration_bins(predictions: Predictions, positive: int, most: int, level: float) -> Bins:
    probabilities = np.exp(predictions.scores[:, positive])
    hits = predictions.y == positive
    ratios = predictions.class_ratios[predictions.y]
    places = _bin_of_each(probabilities, predictions.cases, most)
    total, squares, stated, found = (
        np.bincount(places, predictions.cases * ratios * each) for each in (1, ratios, probabilities, hits)
    )
    held = total > 0
    share = found[held] / total[held]
    size = total[held] ** 2 / squares[held]
    low, high = scipy.special.betaincinv(share * size + 0.5, (1 - share) * size + 0.5, tails(level)[:, None])
    counts = (np.bincount(places, predictions.weights * each)[held] for each in (hits, 1))
    return Bins(stated[held] / total[held], share, np.minimum(low, share), np.maximum(high, share), *counts)

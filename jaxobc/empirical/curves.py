"""The ROC curve and the calibration of scores at rows that a classifier did not see."""

import numpy as np
import scipy.special

from jaxobc.empirical.diagnostics import log_odds
from jaxobc.empirical.left_out_error import OutOfFoldScores

_DRAWS = 1000
_MOST_STEPS = 2000  # neighbouring scores beyond so many are merged


def roc_curve(out_of_fold: OutOfFoldScores, positive: int, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The corners (2, n), and false-positive rates with a pointwise band (2, rates) from the Bayesian bootstrap.

    Half a case of each class outscores all others, and half a case scores below all, so that the band is never empty.
    """
    y = out_of_fold.left_out.y
    weights = out_of_fold.left_out.weights
    ranks = np.unique(-log_odds(out_of_fold, positive), return_inverse=True)[1]
    ranks = ranks // (ranks.max() // _MOST_STEPS + 1)
    sides = np.stack([y != positive, y == positive])
    reweighted = sides * weights * np.maximum(out_of_fold.class_ratios, 1e-100)[y]
    reweighted *= ((sides @ weights) / np.maximum(reweighted.sum(1), 1e-300))[:, None]
    masses = np.pad([np.bincount(ranks, side) for side in reweighted], ((0, 0), (1, 1)))

    def corners(masses: np.ndarray) -> np.ndarray:
        return masses.cumsum(-1) / np.maximum(masses.sum(-1, keepdims=True), 1e-300)

    padded = masses.copy()
    rates = np.linspace(0, 1, 201)
    padded[:, [0, -1]] = 0.5
    drawn = corners(np.random.default_rng(0).gamma(padded, size=(_DRAWS, *padded.shape)))
    curves = [np.interp(rates, np.append(0, false), np.append(0, true)) for false, true in drawn]
    return corners(masses), rates, np.quantile(curves, [(1 - level) / 2, (1 + level) / 2], axis=0)


def calibration_points(out_of_fold: OutOfFoldScores, positive: int, bins: int, level: float) -> np.ndarray:
    """In equal bins that hold any row: the mean probability, the share of positives, and its Jeffreys interval."""
    probabilities = np.exp(out_of_fold.log_probabilities[:, positive])
    y = out_of_fold.left_out.y
    weights = out_of_fold.left_out.weights * out_of_fold.class_ratios[y]
    places = np.minimum(probabilities * bins, bins - 1).astype(int)
    total, squares, stated, hits = (
        np.bincount(places, weights * each, bins)
        for each in (1, out_of_fold.class_ratios[y], probabilities, y == positive)
    )
    held = total > 0
    share = hits[held] / total[held]
    size = total[held] ** 2 / squares[held]
    low, high = scipy.special.betaincinv(
        share * size + 0.5, (1 - share) * size + 0.5, [[(1 - level) / 2], [(1 + level) / 2]]
    )
    return np.stack([stated[held] / total[held], share, np.minimum(low, share), np.maximum(high, share)])

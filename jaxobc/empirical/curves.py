"""The ROC curve and the calibration of scores at rows that a classifier did not see."""

import numpy as np
import scipy.special

from jaxobc.empirical.diagnostics import log_odds
from jaxobc.empirical.left_out_error import Evidence

_DRAWS = 1000
_MOST_STEPS = 2000  # neighbouring scores beyond so many are merged


def roc_curve(evidence: Evidence, positive: int, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The corners (2, n), and false-positive rates with a pointwise band (2, rates) from the Bayesian bootstrap.

    Half a case of each class outscores all others, and half a case scores below all, so that the band is never empty.
    """
    y = evidence.left_out.y
    weights = evidence.left_out.weights
    ranks = np.unique(-log_odds(evidence, positive), return_inverse=True)[1]
    ranks = ranks // (ranks.max() // _MOST_STEPS + 1)
    sides = np.stack([y != positive, y == positive])
    tilted = sides * weights * np.maximum(evidence.tilt, 1e-100)[y]
    tilted *= ((sides @ weights) / np.maximum(tilted.sum(1), 1e-300))[:, None]
    masses = np.pad([np.bincount(ranks, side) for side in tilted], ((0, 0), (1, 1)))

    def corners(masses: np.ndarray) -> np.ndarray:
        return masses.cumsum(-1) / np.maximum(masses.sum(-1, keepdims=True), 1e-300)

    padded = masses.copy()
    rates = np.linspace(0, 1, 201)
    padded[:, [0, -1]] = 0.5
    drawn = corners(np.random.default_rng(0).gamma(padded, size=(_DRAWS, *padded.shape)))
    curves = [np.interp(rates, np.append(0, false), np.append(0, true)) for false, true in drawn]
    return corners(masses), rates, np.quantile(curves, [(1 - level) / 2, (1 + level) / 2], axis=0)


def calibration_points(evidence: Evidence, positive: int, bins: int, level: float) -> np.ndarray:
    """In equal bins that hold any row: the mean probability, the share of positives, and its Jeffreys interval."""
    chances = np.exp(evidence.log_probabilities[:, positive])
    y = evidence.left_out.y
    weights = evidence.left_out.weights * evidence.tilt[y]
    places = np.minimum(chances * bins, bins - 1).astype(int)
    total, squares, stated, hits = (
        np.bincount(places, weights * each, bins) for each in (1, evidence.tilt[y], chances, y == positive)
    )
    held = total > 0
    share = hits[held] / total[held]
    size = total[held] ** 2 / squares[held]
    low, high = scipy.special.betaincinv(
        share * size + 0.5, (1 - share) * size + 0.5, [[(1 - level) / 2], [(1 + level) / 2]]
    )
    return np.stack([stated[held] / total[held], share, np.minimum(low, share), np.maximum(high, share)])

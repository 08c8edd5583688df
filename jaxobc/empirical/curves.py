"""The ROC curve of scores at rows that a classifier did not see."""

import numpy as np

from jaxobc.empirical.posteriors import tails
from jaxobc.empirical.predictions import Predictions

_DRAWS = 1000
_MOST_STEPS = 2000  # neighbouring scores beyond so many are merged


def roc_curve(predictions: Predictions, positive: int, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The corners (2, n), and false-positive rates with a pointwise band (2, rates) from the Bayesian bootstrap.

    Half a case of each class outscores all others, and half a case scores below all, so that the band is never empty.
    """
    y = predictions.y
    weights = predictions.cases
    ranks = np.unique(-predictions.score(positive), return_inverse=True)[1]
    ranks = ranks // (ranks.max() // _MOST_STEPS + 1)
    sides = np.stack([y != positive, y == positive])
    reweighted = sides * weights * np.maximum(predictions.class_ratios, 1e-100)[y]
    reweighted *= ((sides @ weights) / np.maximum(reweighted.sum(1), 1e-300))[:, None]
    masses = np.pad([np.bincount(ranks, side) for side in reweighted], ((0, 0), (1, 1)))

    def corners(masses: np.ndarray) -> np.ndarray:
        return masses.cumsum(-1) / np.maximum(masses.sum(-1, keepdims=True), 1e-300)

    padded = masses.copy()
    rates = np.linspace(0, 1, 201)
    padded[:, [0, -1]] = 0.5
    drawn = corners(np.random.default_rng(0).gamma(padded, size=(_DRAWS, *padded.shape)))
    curves = [np.interp(rates, np.append(0, false), np.append(0, true)) for false, true in drawn]
    return corners(masses), rates, np.quantile(curves, tails(level), axis=0)

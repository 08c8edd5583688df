"""A test that points follow a density, normalisation included.

For any normalised g and any h, E_f[h g / (f + g)] = E_g[h f / (f + g)]. The terms are bounded, so their standard
errors can be trusted whatever the tails. It is sharpest where g is near f, so g is fitted to other points.
"""

import math
from collections.abc import Callable

import numpy as np
import scipy.special

from jaxobc.testing._laws import require, require_zero_mean

_MOST_FEATURES = 12  # that the functions h read
_CELLS = 32

Reference = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]
"""Draws from g, and its log density."""


def _histograms(pilot: np.ndarray, count: int, discrete: bool, rng: np.random.Generator) -> Reference:
    """Independent features, each with the pilot's frequencies of values, or of equally likely cells."""
    cells = []
    for column in pilot.T:
        if discrete:
            lows, counts = np.unique(column, return_counts=True)
            widths = np.ones(len(lows))
        else:
            counts, edges = np.histogram(column, np.unique(np.quantile(column, np.linspace(0, 1, _CELLS + 1))))
            require(len(counts) > 1, "sample repeats its points, so they have no density. Is the space Counts or Bins?")
            lows = edges[:-1]
            widths = np.diff(edges)
        cells.append((lows, widths, counts / counts.sum()))

    def drawn(lows: np.ndarray, widths: np.ndarray, chances: np.ndarray) -> np.ndarray:
        chosen = rng.choice(len(lows), count, p=chances)
        return lows[chosen] + (0 if discrete else widths[chosen] * rng.random(count))

    def log_density(x: np.ndarray) -> np.ndarray:
        total = np.zeros(len(x))
        for column, (lows, widths, chances) in zip(x.T, cells, strict=True):
            at = np.maximum(np.searchsorted(lows, column, "right") - 1, 0)
            inside = (column >= lows[at]) & (column < lows[at] + widths[at])
            total += np.where(inside, np.log(np.maximum(chances[at], 1e-300) / widths[at]), -np.inf)
        return total

    return np.stack([drawn(*each) for each in cells], 1), log_density


def _gaussian(pilot: np.ndarray, count: int, rng: np.random.Generator) -> Reference:
    """For features that are too correlated for the histograms. The pilot's tails are cut first."""
    cut = np.clip(pilot, *np.quantile(pilot, [0.02, 0.98], axis=0))
    mean = cut.mean(0)
    cov = np.cov(cut.T)
    root = np.linalg.cholesky(cov + 1e-9 * np.diag(np.diag(cov)))

    def log_density(x: np.ndarray) -> np.ndarray:
        z = np.linalg.solve(root, (x - mean[None]).T)
        return -(z * z).sum(0) / 2 - np.log(np.diag(root) * math.sqrt(2 * math.pi)).sum()

    return mean[None] + rng.standard_normal((count, len(mean))) @ root.T, log_density


def indicators(pilot: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The functions h: 1, whether each feature is below some quantiles, and whether neighbours agree at the median."""
    levels = np.quantile(pilot[:, :_MOST_FEATURES], [0.5, 0.03, 0.2, 0.8, 0.97], axis=0)

    def h(x: np.ndarray) -> np.ndarray:
        below = x[None, :, :_MOST_FEATURES] <= levels[:, None]
        signs = 2.0 * below[0] - 1
        return np.hstack([np.ones((len(x), 1)), *below, *~below, signs, signs[:, 1:] * signs[:, :-1]])

    return h


def require_same_law(points: np.ndarray, others: np.ndarray, law: str) -> None:
    """That two runs of independent points, of one length, have one distribution."""
    rows = points.reshape(len(points), -1).astype(float)
    h = indicators(rows)
    require_zero_mean(h(rows) - h(others.reshape(rows.shape)), law)


def require_density(
    points: np.ndarray, log_density: Callable[[np.ndarray], np.ndarray], discrete: bool, law: str
) -> None:
    """That independent points follow a density."""

    def log_f(x: np.ndarray) -> np.ndarray:
        logs = np.asarray(log_density(x.astype(points.dtype).reshape(-1, *points.shape[1:])), float)
        return np.where(np.isnan(logs), -np.inf, logs)  # off its support, a formula may well give NaN

    rows = points.reshape(len(points), -1).astype(float)
    rng = np.random.default_rng(0)
    pilot, rows = np.split(rows, [len(rows) // 8])
    own = log_f(rows)
    h = indicators(pilot)
    require(np.isfinite(own).mean() > 0.999, f"{law} The log density is not finite at points that are drawn.")
    references = [_histograms(pilot, len(rows), discrete, rng)]
    references += [_gaussian(pilot, len(rows), rng)] if rows.shape[1] > 1 and not discrete else []
    for others, log_g in references:
        with np.errstate(invalid="ignore"):
            here, there = map(scipy.special.expit, (log_g(rows) - own, log_f(others) - log_g(others)))
        require_zero_mean(h(rows) * np.nan_to_num(here)[:, None] - h(others) * np.nan_to_num(there)[:, None], law)

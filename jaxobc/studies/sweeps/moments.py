"""Running moments of trial results: centred on the device for each block, merged in float64 on the host."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxobc.base.checks import namespace
from jaxobc.numerics.sums import norm
from jaxobc.studies.kernel import Integrals


class TrialMoments(NamedTuple):
    """Of the trials that did not fail.

    Their number, mean, squared deviations and summed integration variance, and their coarsest resolution.
    """

    count: Any
    mean: Any
    squares: Any
    noise: Any
    resolution: Any

    def average(self) -> np.ndarray:
        return np.where(self.count > 0, self.mean, np.nan)

    def _per(self, total: np.ndarray, lost: int) -> np.ndarray:
        return total / np.where(self.count > lost, self.count - lost, np.nan)

    def stderr(self) -> np.ndarray:
        """The standard error of the mean, integration noise included. Counts may all agree by chance."""
        return np.maximum(np.sqrt(self._per(self._per(self.squares, 1), 0)), self._per(self.resolution, 0))

    def sd(self) -> np.ndarray:
        """The standard deviation, with the integration noise removed."""
        return np.sqrt(np.maximum(self._per(self.squares, 1) - self._per(self.noise, 0), 0))

    def rms(self) -> np.ndarray:
        """The root mean square, with the integration noise removed."""
        return np.sqrt(np.maximum(self.mean**2 + self._per(self.squares - self.noise, 0), 0))


def summarise(trials: Integrals, wanted: Array) -> Any:
    """One block's moments over its `wanted` trials, as (moment, rule, series, n), with `squares` as its root.

    The series are the error; each estimate; each estimate less the error; each metric; and, with several rules, the
    error less each rule's. An estimate or a metric counts only beside its true error.
    """
    xp = namespace(trials)
    error = jax.tree.map(lambda field: field[:, None], trials.error)
    estimate = trials.estimate
    metric = trials.metric
    others = slice(len(error.value) if len(error.value) > 1 else 0)
    paired = estimate.value + 0 * error.value
    differences = (error.value - trials.error.value[None])[:, others]
    values = xp.concatenate([error.value, paired, paired - error.value, metric.value + 0 * error.value, differences], 1)
    noises = [error.noise**2, estimate.noise**2, estimate.noise**2 + error.noise**2, metric.noise**2]
    variances = xp.concatenate([*noises, xp.zeros_like(differences)], 1)
    used = wanted[None, None, None] & xp.isfinite(values)
    count, total, noise = xp.where(used[None], xp.stack([xp.ones_like(values), values, variances]), 0).sum(-1)
    mean = total / xp.maximum(count, 1)
    resolution = xp.zeros_like(count)
    if any(each.resolution is not None for each in trials):
        own, of_estimate, of_metric = (
            xp.zeros_like(e.value) if e.resolution is None else e.resolution for e in (error, estimate, metric)
        )
        pairs = xp.where(np.eye(len(own), dtype=bool)[..., None, None], 0, xp.maximum(own, own.swapaxes(0, 1)))
        steps = xp.concatenate([own, of_estimate, xp.maximum(of_estimate, own), of_metric, pairs[:, others]], 1)
        resolution = xp.where(used, steps, 0).max(-1)
    return xp.stack([count, mean, norm(xp.where(used, values - mean[..., None], 0), -1), noise, resolution])


def from_blocks(summaries: np.ndarray) -> np.ndarray:
    """Pool what `summarise` gave for several blocks. Squares of small errors would underflow in float32."""
    blocks = TrialMoments(*summaries.astype(np.float64).swapaxes(0, 1))
    return merge(np.stack(blocks._replace(squares=blocks.squares**2), 1))


def merge(tables: np.ndarray) -> np.ndarray:
    """Pool float64 (part, moment, ...) into (moment, ...)."""
    parts = TrialMoments(*tables.swapaxes(0, 1))
    count = parts.count.sum(0)
    mean = (parts.count * parts.mean).sum(0) / np.maximum(count, 1)
    squares = (parts.squares + parts.count * (parts.mean - mean) ** 2).sum(0)
    return np.stack([count, mean, squares, parts.noise.sum(0), parts.resolution.max(0)])


def differences(table: np.ndarray, trials: int, errors: np.ndarray | None) -> np.ndarray:
    """The moments of each rule's error less each other's, from the errors' (grid point, moment, rule, n).

    Their spreads need every trial's `errors`, as (trial, grid point, rule, n), and are NaN without. So are their means
    where a trial failed.
    """
    own = TrialMoments(*table.swapaxes(0, 1))
    one = TrialMoments(*(each[:, :, None] for each in own))
    other = TrialMoments(*(each[:, None] for each in own))
    is_itself = np.eye(table.shape[2], dtype=bool)[..., None]
    if errors is None:
        count = np.where(is_itself, one.count, trials * (np.minimum(one.count, other.count) == trials))
        mean = one.mean - other.mean
        squares = np.where(is_itself, 0, np.nan * count)
    else:
        pairs = (np.ma.masked_invalid(errors - errors[:, :, [rule]].astype(float)) for rule in range(len(is_itself)))
        each = [(p.count(0), p.mean(0).filled(0), (p.var(0) * p.count(0)).filled(0)) for p in pairs]
        count, mean, squares = np.stack(each, 3)
    resolution = np.where(is_itself, 0, np.maximum(one.resolution, other.resolution))
    return np.stack([count, mean, squares, np.zeros_like(mean), resolution], 1)


def series_names(estimators: list[str], metrics: list[str]) -> list[tuple[str, str | None]]:
    """The kind and the name of each series before the differences between rules."""
    kinds = {"estimator": estimators, "deviation": estimators, "metric": metrics}
    return [("error", None), *((kind, name) for kind, names in kinds.items() for name in names)]


def series(table: np.ndarray, estimators: int, metrics: int) -> list[TrialMoments]:
    """The moments of each kind of series in a table of (grid point, moment, rule, series, n)."""
    error, *others = np.split(table.swapaxes(0, 1), np.cumsum([1, estimators, estimators, metrics]), axis=3)
    return [TrialMoments(*each) for each in (error[:, :, :, 0], *others)]

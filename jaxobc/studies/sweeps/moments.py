"""Running moments of trial results: centred on the device for each block, merged in float64 on the host."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.studies.kernel import Trials


class Moments(NamedTuple):
    """Of the trials that did not fail: their number, mean, squared deviations, and summed integration variance."""

    count: Any
    mean: Any
    squares: Any
    noise: Any

    def average(self) -> np.ndarray:
        return np.where(self.count > 0, self.mean, np.nan)

    def _per(self, total: np.ndarray, lost: int) -> np.ndarray:
        return total / np.where(self.count > lost, self.count - lost, np.nan)

    def stderr(self) -> np.ndarray:
        """The standard error of the mean, integration noise included."""
        return np.sqrt(self._per(self._per(self.squares, 1), 0))

    def sd(self) -> np.ndarray:
        """The standard deviation, with the integration noise removed."""
        return np.sqrt(np.maximum(self._per(self.squares, 1) - self._per(self.noise, 0), 0))

    def rms(self) -> np.ndarray:
        """The root mean square, with the integration noise removed."""
        return np.sqrt(np.maximum(self.mean**2 + self._per(self.squares - self.noise, 0), 0))


def summarise(trials: Trials, wanted: Array) -> Array:
    """One block's moments over its `wanted` trials, as (moment, rule, series, n).

    The series are the error; each estimate; each estimate less the error; each metric; and, with several rules, the
    error less each rule's. An estimate or a metric counts only beside its true error.
    """
    error, error_noise = trials.error[:, None], trials.error_stderr[:, None] ** 2
    estimate, estimate_noise = trials.estimate + 0 * error, trials.estimate_stderr**2
    differences = (error - trials.error[None])[:, : len(error) if len(error) > 1 else 0]
    values = jnp.concatenate([error, estimate, estimate - error, trials.metric + 0 * error, differences], 1)
    noises = [error_noise, estimate_noise, estimate_noise + error_noise, trials.metric_stderr**2]
    variances = jnp.concatenate([*noises, jnp.zeros_like(differences)], 1)
    used = wanted[None, None, None] & jnp.isfinite(values)
    count, total, noise = jnp.where(used[None], jnp.stack([jnp.ones_like(values), values, variances]), 0).sum(-1)
    mean = total / jnp.maximum(count, 1)
    return jnp.stack([count, mean, jnp.where(used, (values - mean[..., None]) ** 2, 0).sum(-1), noise])


def merge(tables: np.ndarray) -> np.ndarray:
    """Pool (part, moment, ...) into float64 (moment, ...)."""
    parts = Moments(*tables.astype(np.float64).swapaxes(0, 1))
    count = parts.count.sum(0)
    mean = (parts.count * parts.mean).sum(0) / np.maximum(count, 1)
    squares = (parts.squares + parts.count * (parts.mean - mean) ** 2).sum(0)
    return np.stack([count, mean, squares, parts.noise.sum(0)])


def series(table: np.ndarray, estimators: int, metrics: int) -> list[Moments]:
    """The moments of each kind of series in a table of (grid point, moment, rule, series, n)."""
    error, *others = np.split(table.swapaxes(0, 1), np.cumsum([1, estimators, estimators, metrics]), axis=3)
    return [Moments(*each) for each in (error[:, :, :, 0], *others)]

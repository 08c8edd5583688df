"""Running moments of trial results: centred on the device for each block, merged in float64 on the host."""

from typing import Any, NamedTuple

import jax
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


class Summary(NamedTuple):
    """Moments of the errors, of the estimates, and of estimate less error."""

    error: Moments
    estimate: Moments
    deviation: Moments


def _moments(values: Array, variances: Array, used: Array) -> Moments:
    count = used.sum(-1, dtype=values.dtype)
    mean = jnp.where(used, values, 0).sum(-1) / jnp.maximum(count, 1)
    squares = jnp.where(used, (values - mean[..., None]) ** 2, 0).sum(-1)
    return Moments(count, mean, squares, jnp.where(used, variances, 0).sum(-1))


def summarise(trials: Trials, wanted: Array) -> Summary:
    """The moments of one block's `wanted` trials. An estimate counts only beside its true error."""
    scored = wanted[None, None] & jnp.isfinite(trials.error)
    paired = scored[:, None] & jnp.isfinite(trials.estimate)
    error_noise, estimate_noise = trials.error_stderr**2, trials.estimate_stderr**2
    return Summary(
        _moments(trials.error, error_noise, scored),
        _moments(trials.estimate, estimate_noise, paired),
        _moments(trials.estimate - trials.error[:, None], estimate_noise + error_noise[:, None], paired),
    )


def _merged(parts: Moments) -> Moments:
    count = parts.count.sum(0, keepdims=True)
    mean = (parts.count * parts.mean).sum(0, keepdims=True) / np.maximum(count, 1)
    squares = (parts.squares + parts.count * (parts.mean - mean) ** 2).sum(0, keepdims=True)
    return Moments(count, mean, squares, parts.noise.sum(0, keepdims=True))


def merge(*summaries: Summary) -> Summary:
    """Pool summaries whose first axis runs over parts of the trials. The result has one part."""
    joined = jax.tree.map(lambda *parts: np.concatenate(parts, dtype=np.float64), *jax.device_get(summaries))
    return Summary(*map(_merged, joined))

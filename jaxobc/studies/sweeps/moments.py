"""Running moments of trial results: centred on the device for each block, merged in float64 on the host."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxobc.base.checks import namespace
from jaxobc.numerics.sums import norm, stderr_of_root
from jaxobc.risk.integration import Integral
from jaxobc.studies.kernel import Integrals


class TrialMoments(NamedTuple):
    """Moments of the trials that did not fail. A trial's e is its value less the mean, v its integration variance.

    Attributes:
        squares: The sum of e**2.
        noise: The sum of v.
        resolution: The largest change that one sampled point makes to a trial. This and what follows are not read for
            a paired difference.
        cubes: The sum of e (e**2 - v).
        quartics: The sum of (e**2 - v)**2.
        first_failed: The index of the first trial that failed, or infinity.
    """

    count: Any
    mean: Any
    squares: Any
    noise: Any
    resolution: Any
    cubes: Any
    quartics: Any
    first_failed: Any

    def average(self) -> np.ndarray:
        return np.where(self.count > 0, self.mean, np.nan)

    def _per(self, total: np.ndarray, lost: int) -> np.ndarray:
        return total / np.where(self.count > lost, self.count - lost, np.nan)

    def _variance_of_mean(self, squares: np.ndarray) -> np.ndarray:
        return self._per(self._per(np.maximum(squares, 0), 1), 0)

    def _floored(self, stderr: np.ndarray) -> np.ndarray:
        """At least the change that one point in one trial makes, since counts may all agree by chance."""
        return np.maximum(stderr, self._per(self.resolution, 0))

    def stderr(self) -> np.ndarray:
        """The standard error of the mean, integration noise included."""
        return self._floored(np.sqrt(self._variance_of_mean(self.squares)))

    def _variance(self) -> np.ndarray:
        return np.maximum(self._per(self.squares, 1) - self._per(self.noise, 0), 0)

    def mean_square(self) -> np.ndarray:
        """Unbiased, and so at times negative where values are sampled."""
        return self.mean**2 + self._per(self.squares - self.noise, 0)

    def _scatter_of_squares(self, shift: Any) -> np.ndarray:
        """The squared deviations of (e + shift)**2 - v from its mean, summed."""
        centred = self.quartics - self._per((self.squares - self.noise) ** 2, 0)
        return centred + 4 * shift * (self.cubes + shift * self.squares)

    def sd(self) -> np.ndarray:
        """The standard deviation, with the integration noise removed."""
        return np.sqrt(self._variance())

    def sd_stderr(self) -> np.ndarray:
        """From the fourth moment, with a term for the noise of the mean. Two equally likely values have only that."""
        of_mean = 2 * self._variance_of_mean(self._per(self.squares, 1) ** 2)
        of_squares = self._variance_of_mean(self._scatter_of_squares(0))
        return self._floored(stderr_of_root(self._variance(), np.sqrt(of_squares + of_mean)))

    def rms(self) -> np.ndarray:
        """The root mean square, with the integration noise removed."""
        return np.sqrt(np.maximum(self.mean_square(), 0))

    def rms_stderr(self) -> np.ndarray:
        of_squares = self._variance_of_mean(self._scatter_of_squares(self.mean))
        return self._floored(stderr_of_root(self.rms() ** 2, np.sqrt(of_squares)))


def moments_in(table: np.ndarray) -> TrialMoments:
    """Views of a table whose second axis is the moment."""
    return TrialMoments(*table.swapaxes(0, 1))


def _own_series(trials: Integrals) -> Integrals:
    """Each as (rule, series, n, trial). An estimate or a metric counts only beside its true error."""
    error = jax.tree.map(lambda field: field[:, None], trials.error)
    return Integrals(error, *(each._replace(value=each.value + 0 * error.value) for each in trials[1:]))


def _joined(integrals: list[Integral]) -> Integral:
    xp = namespace(integrals)
    floors = [xp.zeros_like(each.value) + (0 if each.resolution is None else each.resolution) for each in integrals]
    values, noises, _ = zip(*integrals, strict=True)
    has_floor = any(each.resolution is not None for each in integrals)
    return Integral(
        xp.concatenate(values, 1), xp.concatenate(noises, 1), xp.concatenate(floors, 1) if has_floor else None
    )


def _centred(values: Array, wanted: Array) -> tuple[Array, Array, Array, Array]:
    """Which values count, their number and mean, and each one less that mean."""
    xp = namespace(values)
    used = wanted[None, None, None] & xp.isfinite(values)
    count = used.sum(-1, dtype=values.dtype)
    mean = xp.where(used, values, 0).sum(-1) / xp.maximum(count, 1)
    return used, count, mean, xp.where(used, values - mean[..., None], 0)


def _summary_of_own(series: Integral, wanted: Array) -> Array:
    xp = namespace(series)
    used, count, mean, gaps = _centred(series.value, wanted)
    noise = xp.where(used, series.noise, 0)
    unit = xp.maximum(abs(gaps), noise).max(-1)
    scale = xp.where(unit > 0, unit, 1)[..., None]
    gaps = gaps / scale
    variances = (noise / scale) ** 2
    excess = gaps * gaps - variances
    squares, total_noise, cubes, quartics = (
        x.sum(-1) for x in (gaps * gaps, variances, gaps * excess, excess * excess)
    )
    resolution = xp.zeros_like(count) if series.resolution is None else xp.where(used, series.resolution, 0).max(-1)
    from_end = xp.where(wanted, xp.arange(len(wanted), 0, -1, dtype=count.dtype), 0)
    first_failed = xp.where(used, 0, from_end[None, None, None]).max(-1)
    return xp.stack([unit, *TrialMoments(count, mean, squares, total_noise, resolution, cubes, quartics, first_failed)])


@functools.cache
def _pairs(rules: int, estimators: int, metrics: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both sides of each distinct pair, as places among all rules' errors, squares and metrics.

    Then for each paired (rule, series), which of those it is, and whether its sides are in that order.
    """
    numbers = np.arange(rules * (1 + estimators + metrics)).reshape(rules, -1)
    error, squares, metric = np.split(numbers, [1, 1 + estimators], 1)
    kinds = [
        (error[:, None], error[None]) if rules > 1 else None,
        (squares[:, :, None], squares[:, None]) if estimators > 1 else None,
        (metric[:, None], metric[None]) if rules > 1 else None,
    ]
    sides = [np.stack(np.broadcast_arrays(*kind)) for kind in kinds if kind]
    pairs = np.concatenate([each.reshape(2, rules, each.size // (2 * rules)) for each in sides], 2)
    distinct, places = np.unique(np.sort(pairs, 0).reshape(2, -1), axis=1, return_inverse=True)
    return distinct, places.reshape(pairs.shape[1:]), pairs[0] <= pairs[1]


def _summary_of_pairs(error: Array, deviation: Integral, metric: Array, wanted: Array) -> Array:
    """A pair is worked out once, for both of its orders."""
    xp = namespace(error)
    squares = deviation.value**2 - deviation.noise**2
    values = xp.concatenate([error, squares, metric], 1).reshape(-1, *error.shape[2:])
    (ones, others), places, is_in_order = _pairs(len(error), squares.shape[1], metric.shape[1])
    _, count, mean, gaps = _centred((values[ones] - values[others])[None], wanted)
    unit, count, mean = (each[0, places] for each in (norm(gaps, -1), count, mean))
    mean = xp.where(is_in_order[..., None], mean, -mean)
    return xp.stack([unit, count, mean, xp.ones_like(count), *[xp.zeros_like(count)] * 5])


def summarise(trials: Integrals, wanted: Any) -> Any:
    """One block's moments over its `wanted` trials, as (1 + moment, rule, series, n).

    Powers of small errors would underflow in float32, so their sums are in a unit, which comes first. The first failure
    is counted back from the block's end, and is 0 if there is none.
    """
    xp = namespace(trials)
    error, estimate, metric = _own_series(trials)
    deviation = estimate.less(error)
    own = _summary_of_own(_joined([error, estimate, deviation, metric]), wanted)
    if len(error.value) == 1 and estimate.value.shape[1] <= 1:
        return own
    return xp.concatenate([own, _summary_of_pairs(error.value, deviation, metric.value, wanted)], 2)


def from_blocks(summaries: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Pool what `summarise` gave for several blocks, whose trials are those just before these `ends`."""
    unit, *fields = summaries.astype(np.float64).swapaxes(0, 1)
    blocks = TrialMoments(*fields)
    ends = ends.reshape(-1, *[1] * (unit.ndim - 1))
    blocks = blocks._replace(
        squares=blocks.squares * unit**2,
        noise=blocks.noise * unit**2,
        cubes=blocks.cubes * unit**3,
        quartics=blocks.quartics * unit**4,
        first_failed=np.where(blocks.first_failed > 0, ends - blocks.first_failed, np.inf),
    )
    return merge(np.stack(blocks, 1))


def merge(tables: np.ndarray) -> np.ndarray:
    """Pool float64 (part, moment, ...) into (moment, ...). What one part does not know, the whole does not."""
    parts = moments_in(tables)
    count = parts.count.sum(0)
    mean = (parts.count * parts.mean).sum(0) / np.maximum(count, 1)
    shift = parts.mean - mean
    moved = parts.count * shift**2
    excess = parts.squares - parts.noise
    quartics = parts.quartics + 4 * shift * parts.cubes + shift**2 * (4 * parts.squares + 2 * excess + moved)
    pooled = TrialMoments(
        count,
        mean,
        squares=(parts.squares + moved).sum(0),
        noise=parts.noise.sum(0),
        resolution=parts.resolution.max(0),
        cubes=(parts.cubes + shift * (2 * parts.squares + excess + moved)).sum(0),
        quartics=quartics.sum(0),
        first_failed=parts.first_failed.min(0),
    )
    return np.stack(pooled)

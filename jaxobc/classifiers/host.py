"""A classifier that is fitted and evaluated in Python, through a callback."""

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.checks import require_no_nan
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space, is_point
from jaxobc.base.types import static
from jaxobc.compiler.callbacks import floats_from_python, label_from_python
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.protocols import Classifier
from jaxobc.protocols.classifier import indicator, refuse_missing

_NO_GRADIENT = "Probabilities that are computed in Python have no derivative. Stop the gradient, or use a rule in JAX."


class FitAndPredict(Protocol):
    def __call__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int, x: np.ndarray) -> np.ndarray:
        """The labels of query points. It raises a `ValueError` if it cannot be fitted."""

    def log_probabilities(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int, x: np.ndarray, classes: int
    ) -> np.ndarray:
        """The log probability of each class at each query point, (point, class)."""

    def require_probabilities(self) -> None:
        """Raise a `ValueError` if it has none."""

    def fingerprint(self, sample: Sample) -> str:
        """Text that tells it from other learners, for samples of this shape."""


def _at_points(fit_and_ask: Callable[..., np.ndarray], failed: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
    """Each fit's answer at each of its points, or `failed`, which has the shape and type of one.

    Every array has the leading axes of all enclosing ``vmap`` calls, of length 1 where it does not vary.
    """
    X, y, weights, seed, x, _ = arrays
    axes = seed.ndim
    fits = np.broadcast_shapes(*(each.shape[:axes] for each in (X, y, weights, seed)))
    batch = np.broadcast_shapes(fits, x.shape[:axes])
    answers = np.full(batch + failed.shape, failed)
    training = [np.broadcast_to(each, fits + each.shape[axes:]) for each in (X, y, weights, seed)]
    x = np.broadcast_to(x, batch + x.shape[axes:])
    for index in np.ndindex(fits):
        spans = (slice(None) if size == 1 else slice(i, i + 1) for i, size in zip(index, fits, strict=True))
        served: Any = (*spans, ...)
        points = x[served].reshape(answers[served].size // failed.size, -1)
        own_X, own_y, own_weights, own_seed = (each[index] for each in training)
        usable = np.isfinite(points).all(1)
        found = np.full((len(points), *failed.shape), failed)
        if usable.any() and not np.isnan(own_weights).any():
            with contextlib.suppress(ValueError):
                found[usable] = fit_and_ask(own_X, own_y, own_weights, int(own_seed), points[usable])
        answers[served] = found.reshape(answers[served].shape)
    return answers


@dataclasses.dataclass(frozen=True)
class _Callback:
    """Two callbacks of one learner compare equal, so that they share compiled programs."""

    learner: FitAndPredict

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        return _at_points(self.learner, np.array(-1, np.int32), *arrays)


@dataclasses.dataclass(frozen=True)
class _ProbabilityCallback(_Callback):
    classes: int

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        fit_and_ask = functools.partial(self.learner.log_probabilities, classes=self.classes)
        return _at_points(fit_and_ask, np.full(self.classes, np.nan), *arrays)


class HostClassifier(Classifier):
    """Holds its training sample, and is fitted anew for each batch of points."""

    sample: Sample
    seed: Array
    learner: FitAndPredict = static()

    @property
    def classes(self) -> int:
        return self.sample.classes

    @property
    def space(self) -> Space:
        return self.sample.space

    def scores(self, x: Array) -> Array:
        return indicator(self.decide(x), self.classes, self.dtype)

    def _arguments(self, x: Array) -> tuple[Any, ...]:
        sample = self.sample
        fingerprint = self.learner.fingerprint(sample)
        stamp = np.uint32(zlib.crc32(fingerprint.encode()))  # tells learners apart in a traced program
        return *jax.lax.stop_gradient((sample.X, sample.y, sample.weights, self.seed, x)), stamp

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        refuse_missing(self, observed)
        label = label_from_python(_Callback(self.learner), *self._arguments(x))
        return jnp.where((label < self.classes) & (self.space.bins is None or x >= 0), label, -1)

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        label = self.decide(x, observed)
        return poison(2 * label.astype(self.dtype) - 1, label >= 0)

    def log_probabilities(self, x: Array, observed: Array | None = None) -> Array:
        refuse_missing(self, observed)
        self.learner.require_probabilities()
        fixed, x = no_derivative((self, x), _NO_GRADIENT)
        callback = _ProbabilityCallback(self.learner, self.classes)
        return poison(floats_from_python(callback, self.classes, self.dtype, *fixed._arguments(x)), is_point(x))

    def only_votes(self) -> bool:
        return True

    def decides_on_host(self) -> bool:
        return True

    def is_batch(self) -> bool:
        return self.seed.ndim > 0

    def diagnose(self) -> None:
        require_no_nan(self)
        X, y, weights = jax.device_get((self.sample.X, self.sample.y, self.sample.weights))
        self.learner(X, y, weights, int(self.seed), X.reshape(len(X), -1))

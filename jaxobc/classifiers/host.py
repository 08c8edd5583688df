"""A classifier that is fitted and evaluated in Python, through a callback."""

import contextlib
import functools
import zlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.protocols import Classifier, Sample, Space
from jaxobc.base.types import Tensor, pytree, static
from jaxobc.classifiers.polynomial import refuse_missing
from jaxobc.numerics import tensors as tx

Learner = Callable[[np.ndarray, np.ndarray, np.ndarray, int, np.ndarray], np.ndarray]
"""From X, y, weights, a seed and query points to their labels. It raises a `ValueError` if it cannot be fitted."""


def _labels(learner: Learner, *arrays: Array) -> np.ndarray:
    """Every argument has the leading axes of all enclosing ``vmap`` calls, of length 1 where it does not vary."""
    X, y, weights, seed, x, _ = map(np.asarray, arrays)
    axes = seed.ndim
    fits = np.broadcast_shapes(*(each.shape[:axes] for each in (X, y, weights, seed)))
    labels = np.full(np.broadcast_shapes(fits, x.shape[:axes]), -1, np.int32)
    training = [np.broadcast_to(each, fits + each.shape[axes:]) for each in (X, y, weights, seed)]
    x = np.broadcast_to(x, labels.shape + x.shape[axes:])
    for index in np.ndindex(fits):
        served: Any = (
            *(slice(None) if size == 1 else slice(i, i + 1) for i, size in zip(index, fits, strict=True)),
            ...,
        )
        points, own = x[served].reshape(labels[served].size, -1), [each[index] for each in training]
        usable, found = np.isfinite(points).all(1), np.full(len(points), -1)
        if usable.any() and not np.isnan(own[2]).any():
            with contextlib.suppress(ValueError):
                found[usable] = learner(own[0], own[1], own[2], int(own[3]), points[usable])
        labels[served] = found.reshape(labels[served].shape)
    return labels


@pytree
class HostClassifier(Classifier):
    """Holds its training sample, and is fitted anew for each batch of points."""

    sample: Sample
    seed: Array
    learner: Learner = static()
    on_host = True

    @property
    def classes(self) -> int:
        return self.sample.classes

    @property
    def space(self) -> Space:
        return self.sample.space

    def is_batch(self) -> bool:
        return self.seed.ndim > 0

    def decide(self, x: Tensor, observed: Tensor | None = None) -> Array:
        refuse_missing(self, observed)
        x, sample = tx.pack(x), self.sample
        stamp = np.uint32(zlib.crc32(str(self.learner).encode()))  # tells learners apart in a traced program
        arguments = *jax.lax.stop_gradient((sample.X, sample.y, sample.weights, self.seed, x)), stamp
        label = jax.ShapeDtypeStruct((), jnp.int32)
        label = jax.pure_callback(
            functools.partial(_labels, self.learner), label, *arguments, vmap_method="expand_dims"
        )
        return jnp.where((label < self.classes) & (self.space.bins is None or x >= 0), label, -1)

    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        label = self.decide(x, observed)
        return tx.poison(2 * label.astype(self.dtype) - 1, label >= 0)

    def scores(self, x: Tensor) -> None:
        return None

    def check(self) -> None:
        super().check()
        X, y, weights = jax.device_get((self.sample.X, self.sample.y, self.sample.weights))
        self.learner(X, y, weights, int(self.seed), X.reshape(len(X), -1))

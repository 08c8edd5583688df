"""Training data, as models and rules get them."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxobc.base.spaces import Space
from jaxobc.base.types import Sampling, pytree, static


@pytree
class Sample:
    """Checked training data, as a model or a rule receives them.

    Attributes:
        X: Finite points, (n, D); or bins, (n,).
        y: Labels from 0 to K - 1, (n,).
        weights: How many times each row counts, (n,). It may be 0 or a fraction, and is NaN if a check failed.
        classes: K.
        bins: The number of bins, or None if the points have features.
        sampling: "random" if the class counts are evidence about the class probabilities, else "stratified" or None.
        observed: Which entries of X are known, (n, D); the others are 0. None if all are.
        exposure: Each row's size factor, (n,). None if all are 1.
        source: In a study of transfer, the sample of a related population.
        labelled: Which rows have a label, (n,); the others' y is 0. None if all have.
        recording: P(y | true label), at [y, true], if labels may be wrong.
    """

    X: Array
    y: Array
    weights: Array
    classes: int = static()
    bins: int | None = static()
    sampling: Sampling | None = static(default=None)
    observed: Array | None = None
    exposure: Array | None = None
    source: "Sample | None" = None
    labelled: Array | None = None
    recording: Array | None = None

    @property
    def rows(self) -> dict[str, Array]:
        """The fields that have an entry for each row."""
        fields = {name: getattr(self, name) for name in ("X", "y", "weights", "observed", "exposure", "labelled")}
        return {name: each for name, each in fields.items() if each is not None}

    @property
    def space(self) -> Space:
        return Space(self.X.shape[1:], self.bins)

    @property
    def has_uncertain_labels(self) -> bool:
        return self.labelled is not None or self.recording is not None

    def with_labels(self, y: Array, weights: Array) -> "Sample":
        """The same points, with labels that are certain."""
        return dataclasses.replace(self, y=y, weights=weights, labelled=None, recording=None)

    def label_likelihoods(self) -> Array:
        """(n, K): the probability of what each row records, given each true label."""
        recording = jnp.eye(self.classes, dtype=self.weights.dtype) if self.recording is None else self.recording
        return recording[self.y] if self.labelled is None else jnp.where(self.labelled[:, None], recording[self.y], 1)

    def with_sampling(self, sampling: Sampling | None) -> "Sample":
        return dataclasses.replace(self, sampling=sampling)

    def columns(self, features: Array) -> "Sample":
        """The sample of some of the features."""
        observed = None if self.observed is None else self.observed[:, features]
        source = None if self.source is None else self.source.columns(features)
        return dataclasses.replace(self, X=self.X[:, features], observed=observed, source=source)

    def class_weights(self) -> Array:
        """(K, n): each row's weight in its own class, and 0 in the others."""
        member = self.y[None] == jnp.arange(self.classes, dtype=self.y.dtype)[:, None]
        return member.astype(self.weights.dtype) * self.weights[None]


class Needs(NamedTuple):
    """Which Gaussian sufficient statistics a consumer reads, beyond counts, means and pooled variances."""

    matrix: bool = False
    by_class: bool = False

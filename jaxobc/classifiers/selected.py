"""A classifier that reads only some features."""

from functools import singledispatch

import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxobc.base.checks import diagnose
from jaxobc.base.expect import expect, is_batch
from jaxobc.base.protocols import Classifier
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import static
from jaxobc.classifiers.base import decision_at, discriminant_at, scores_at
from jaxobc.classifiers.thresholded import ThresholdedClassifier
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.classifiers.wrapping import Wrapping


class SelectedClassifier(Wrapping):
    """Decides as `base` does on the `selected` ones of so many `features`."""

    base: Classifier
    selected: Array
    features: int = static()

    @property
    def classes(self) -> int:
        return self.base.classes

    @property
    def space(self) -> Space:
        return self.base.space.resized(self.features)

    def base_point(self, x: Array) -> Array:
        return x[self.selected]

    def _kept(self, x: Array, observed: Array | None) -> tuple[Array, Array | None]:
        return self.base_point(x), None if observed is None else jnp.asarray(observed)[self.selected]

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        return discriminant_at(self.base, *self._kept(x, observed))

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        return decision_at(self.base, *self._kept(x, observed))

    def scores(self, x: Array) -> Array:
        return scores_at(self.base, self.base_point(x))


@is_batch.register
def _(classifier: SelectedClassifier) -> bool:
    return classifier.selected.ndim > 1


@diagnose.register
def _(classifier: SelectedClassifier) -> None:
    diagnose(classifier.base)


def selected_features(classifier: Classifier) -> Int[Array, " count"]:
    """The indices of the features that a classifier from `rules.filtered` reads, in rising order; or else of all.

    Raises:
        ValueError: If the classifier reads bins.

    Examples:
        >>> X = [[0, 5, 1], [1, 1, 0], [0, 2, 3], [9, 4, 2], [8, 0, 1], [9, 3, 1]]
        >>> classifier = obc.rules.filtered(1, obc.rules.lda())(None, X, [0, 0, 0, 1, 1, 1])
        >>> obc.selected_features(classifier).tolist()
        [0]
    """
    if not expect("classifier", classifier, Classifier).space.shape:
        raise ValueError(f"classifier has {classifier.space}, and so no features.")
    return features_read(classifier)


@singledispatch
def features_read(classifier: Classifier) -> Array:
    return jnp.arange(classifier.space.shape[0], dtype=jnp.int32)


@features_read.register
def _(classifier: SelectedClassifier) -> Array:
    return classifier.selected[features_read(classifier.base)]


@features_read.register
def _(classifier: ThresholdedClassifier) -> Array:
    return features_read(classifier.base)


@features_read.register
def _(classifier: TransformedClassifier) -> Array:
    return (
        features_read(classifier.base)
        if classifier.bijector.elementwise
        else features_read.dispatch(Classifier)(classifier)
    )


def on_selected(classifier: Classifier, sample: Sample) -> tuple[Classifier, Sample]:
    """The classifier that follows any selection, and the columns of the sample that it reads."""
    while isinstance(classifier, SelectedClassifier):
        sample = sample.columns(classifier.selected)
        classifier = classifier.base
    return classifier, sample

"""A classifier that reads only some features."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxobc.base.expect import expect
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.things import wrapped
from jaxobc.base.types import static
from jaxobc.protocols import Classifier
from jaxobc.protocols.wrappers import ClassifierWrapper


class SelectedClassifier(ClassifierWrapper):
    """Decides as `base` does on the `selected` columns of a point that has `features` columns."""

    base: Classifier
    selected: Array
    features: int = static()

    @property
    def space(self) -> Space:
        return self.base.space.resized(self.features)

    def base_point(self, x: Array, observed: Array | None = None) -> tuple[Array, Array | None]:
        return x[..., self.selected], None if observed is None else jnp.asarray(observed)[..., self.selected]

    def features_read(self) -> Array:
        return self.selected[self.base.features_read()]

    def for_space(self, classes: int | None, space: Space, decisions: int | None = None) -> Self:
        return self.with_base(self.base.for_space(classes, self.base.space, decisions))

    def is_batch(self) -> bool:
        return self.selected.ndim > 1

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        self.base.diagnose_points(*self.base_point(x, observed))


def selected_features(classifier: Classifier) -> Int[Array, " count"]:
    """The indices of the features that a classifier reads.

    They are in rising order: those that `rules.filtered` chose, or all of them if there was no selection.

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
    return wrapped(classifier).features_read()


def on_selected(classifier: Classifier, sample: Sample) -> tuple[Classifier, Sample]:
    """The classifier that follows any selection, and the columns of the sample that it reads."""
    while isinstance(classifier, SelectedClassifier):
        sample = sample.columns(classifier.selected)
        classifier = classifier.base
    return classifier, sample

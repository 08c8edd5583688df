"""A classifier carried through an invertible map."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.spaces import Space
from jaxobc.classifiers.base import adapted, cast_to, decision_at, discriminant_at, scores_at
from jaxobc.classifiers.wrapping import Wrapping
from jaxobc.populations.bijectors.base import Transformed, check_domain
from jaxobc.populations.densities import diagnose_points


class TransformedClassifier(Transformed, Wrapping):
    """Decides at x as `base` does at the bijector's inverse of x."""

    def base_point(self, x: Array, observed: Array | None = None) -> Array:
        z, _, inside = self.bijector.pull(x, 0, observed)
        return z + jnp.where(inside, 0.0, np.nan)

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        return discriminant_at(self.base, self.base_point(x, observed), observed)

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        return decision_at(self.base, self.base_point(x, observed), observed)

    def scores(self, x: Array) -> Array:
        return scores_at(self.base, self.base_point(x))


@diagnose_points.register
def _(classifier: TransformedClassifier, x: Array, observed: Array | None) -> None:
    check_domain("x", x, jax.vmap(classifier.bijector.pull, (0, None, 0))(x, 0, observed)[2])


@adapted.register
def _(classifier: TransformedClassifier, classes: int | None, space: Space) -> TransformedClassifier:
    base = adapted(classifier.base, classes, space)
    return dataclasses.replace(classifier, base=base, bijector=classifier.bijector.on(base.space))


@cast_to.register
def _(classifier: TransformedClassifier, dtype: np.dtype) -> TransformedClassifier:
    bijector = jax.tree.map(lambda leaf: leaf.astype(dtype), classifier.bijector)
    return dataclasses.replace(classifier, base=cast_to(classifier.base, dtype), bijector=bijector)

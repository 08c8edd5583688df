"""The laws of a classifier."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.spaces import Space
from jaxobc.base.things import wrapped
from jaxobc.protocols import Classifier
from jaxobc.testing._gradients import require_gradient
from jaxobc.testing._laws import for_rows, require, require_transformable

_POINTS = 256


def _points(space: Space, key: Array, dtype: np.dtype) -> Array:
    """Half the real points are between 0 and 1, where a classifier of a bounded or positive feature is defined."""
    if space.bins is not None:
        return jax.random.randint(key, (_POINTS,), 0, space.bins, jnp.int32)
    z = jax.random.normal(key, (_POINTS, *space.shape), dtype)
    return jnp.floor(3 * z * z) if space.is_discrete else z.at[::2].set(jax.nn.sigmoid(z[::2]))


def _scores(classifier: Classifier, x: Array) -> Array:
    return wrapped(classifier).scores(x)


def _decision(classifier: Classifier, x: Array) -> Array:
    return wrapped(classifier).decide(x)


def check_classifier_laws(classifier: Classifier, key: Array) -> None:
    X = _points(classifier.space, key, classifier.dtype)
    scores = for_rows(_scores, classifier, X)
    decisions = for_rows(_decision, classifier, X)
    defined = ~np.isnan(scores).any(1) & (decisions >= 0)
    require(defined.any(), "scores is NaN at every point that was tried.")
    require(scores.shape[1] == wrapped(classifier).decisions, "scores does not give one score for each decision.")
    require(scores.argmax(1)[defined] == decisions[defined], "The class decided is not that of the highest score.")
    require_transformable("scores", type(classifier).scores, classifier, X[defined.argmax()])
    if not wrapped(classifier).only_votes():
        X = np.asarray(X)[defined]
        with jax.enable_x64():
            require_gradient("scores", _scores, classifier, X if classifier.space.bins else X.astype(float))

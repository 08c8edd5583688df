"""What a release stored under a tag whose meaning has since changed, rebuilt to behave as it did."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.classifiers.thresholded import ThresholdedClassifier
from jaxobc.protocols.wrappers import ClassifierWrapper
from jaxobc.storage.tags import RETIRED


def _loss_with_threshold(loss: np.ndarray, threshold: np.ndarray, positive: int) -> np.ndarray:
    """A loss whose weighted odds pass 1 where the others' mean expected regret passes exp(threshold) times its own.

    Both tests are linear in the class probabilities. The other decisions keep their losses, and so their order.
    """
    regrets = loss - loss.min(-2, keepdims=True)
    others = np.delete(regrets, positive, -2)
    mean = others.mean(-2)
    least = others.min(-2)
    gains = mean - np.exp(threshold)[..., None] * regrets[..., positive, :]
    is_gain = gains > 0
    gains *= np.maximum((mean - least) / np.where(is_gain, gains, np.inf), 1).max(-1, keepdims=True)
    regrets[..., positive, :] = np.where(is_gain, np.minimum(mean - gains, least), least - gains)
    return regrets


def _with_loss(classifier: Any, loss: Any) -> Any:
    if isinstance(classifier, BayesClassifier):
        return dataclasses.replace(classifier, loss=loss)
    return dataclasses.replace(classifier, base=_with_loss(classifier.base, loss))


def _thresholded(base: Any, threshold: Any, positive: int) -> ThresholdedClassifier:
    """In 0.2.0, a Bayes classifier with a loss scored one of three or more classes by a ratio of expected regrets."""
    inner = base
    while isinstance(inner, ClassifierWrapper):
        inner = inner.base
    if not isinstance(inner, BayesClassifier) or inner.loss is None or inner.loss.shape[-1] == 2:
        return ThresholdedClassifier(base, threshold, positive)
    is_finite = np.isfinite(threshold)
    level = np.where(is_finite, threshold, 0).astype(float)
    loss = _loss_with_threshold(np.asarray(inner.loss, float), level, positive)
    base = _with_loss(base, jnp.asarray(loss, inner.loss.dtype))
    return ThresholdedClassifier(base, jnp.where(is_finite, 0, threshold), positive)


RETIRED.update({"ThresholdedClassifier": _thresholded, "thresholded classifier": _thresholded})

"""Loss matrices, class probabilities and other numbers for each class, from what users pass."""

from typing import Any

import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.frames import in_decision_order, in_label_order
from jaxobc.base.types import Data


def as_loss(loss: Data, classes: int, dtype: np.dtype) -> Array | None:
    """A checked loss matrix, (M, K) with M >= K, or None for the 0-1 loss."""
    if loss is None:
        return None
    loss = checks.numbers("loss", in_decision_order(loss))
    if loss.ndim != 2 or not len(loss) >= loss.shape[1] == classes:
        raise ValueError(
            f"loss must have shape {classes, classes}, as loss[decision, true class], or more rows for further "
            f"decisions, but has shape {loss.shape}."
        )
    return checks.cast(loss, dtype, checks.finite("loss", loss, dtype))


def decisions_in(loss: Data) -> int | None:
    """The rows of a loss that is yet to be checked."""
    return None if loss is None else next(iter(checks.numbers("loss", loss).shape), None)


def classes_in(c: Array | None, loss: Data) -> int | None:
    """The number of classes that known probabilities imply, or else a loss that is yet to be checked."""
    known = loss if c is None else c
    return None if known is None else next(reversed(checks.numbers("loss", known).shape), None)


def as_class_probabilities(c: Data, classes: int, dtype: np.dtype) -> Array:
    """Checked class probabilities, equal by default."""
    c = np.full(classes, 1 / classes) if c is None else checks.numbers("c", in_label_order(c))
    checks.shaped("c", c, (classes,), "one probability a class")
    return checks.cast(c, dtype, checks.probabilities("c", c, dtype))


def for_each_class(name: str, value: Data, classes: int) -> Any:
    """A number given once or for each class, as (K,)."""
    array = checks.numbers(name, in_label_order(value))
    if array.ndim:
        checks.shaped(name, array, (classes,), "one for each class, unless it is a scalar")
    return checks.namespace(array).broadcast_to(array, (classes,))

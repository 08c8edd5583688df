"""Which class is positive, and how common it is."""

from typing import Any

import numpy as np

from jaxobc.base import checks
from jaxobc.sklearn._inputs import in_class_order


def positive_place(positive: Any, classes: np.ndarray) -> int | None:
    """Its place among the classes. Unless it is named, only labels such as 0 and 1 have one."""
    labels = classes.tolist()
    if positive is None:
        return 1 if labels in ([0, 1], [-1, 1]) else None
    checks.require(
        np.ndim(positive) == 0 and positive in labels,
        f"positive must be one of the classes {labels}, not {positive!r}.",
    )
    return labels.index(positive)


def required_place(positive: Any, classes: np.ndarray) -> int:
    if (place := positive_place(positive, classes)) is None:
        raise ValueError(
            f"Which of the classes {classes.tolist()} is positive, the one that the test looks for? Name it once, as "
            "in OptimalBayesianClassifier(positive=...), or with set_params(positive=...), which needs no new fit."
        )
    return place


def as_prevalence(prevalence: Any, classes: np.ndarray, positive: Any) -> np.ndarray | None:
    """Class probabilities. One number is that of the positive one of two classes."""
    if prevalence is None:
        return None
    c = checks.numbers("prevalence", in_class_order("prevalence", prevalence, classes)).astype(float)
    if c.ndim == 0 and len(classes) == 2:
        c = np.where(np.arange(2) == required_place(positive, classes), c, 1 - c)
    is_valid = c.shape == classes.shape and (c >= 0).all() and abs(c.sum() - 1) < 1e-6
    checks.require(
        is_valid,
        f"prevalence must be a probability for each of the classes {classes.tolist()}, and sum to 1. "
        "With two classes it may be that of the positive one alone.",
    )
    return c

"""What `regions` draws, from the library's classifiers or scikit-learn's, and labels of any kind."""

from typing import Any

import numpy as np

from jaxobc.base import checks
from jaxobc.base.data import as_feature_sample
from jaxobc.base.expect import expect
from jaxobc.base.frames import gaps_as_nan, require_same_columns, require_same_order
from jaxobc.base.spaces import Space
from jaxobc.base.things import wrapped
from jaxobc.base.types import Data
from jaxobc.classifiers.function import ANY_LABEL
from jaxobc.classifiers.queries import predict
from jaxobc.compiler.calls import jit
from jaxobc.empirical.predictions import class_numbers
from jaxobc.protocols import Classifier

MOST_CLASSES = 1024
_PLANE = Space((2,))


def _is_estimator(classifier: Any) -> bool:
    return hasattr(classifier, "classes_") and hasattr(classifier, "predict")


def on_plane(name: str, classifier: Any) -> Any:
    if _is_estimator(classifier):
        space = Space((getattr(classifier, "n_features_in_", 2),))
    else:
        classifier = expect(f"{name}, unless it is a fitted estimator,", classifier, Classifier).for_space(None, _PLANE)
        space = classifier.space
    if space.shape != _PLANE.shape:
        raise ValueError(f"regions draws two features, but {name} has {space}. Fit it on two.")
    return classifier


def class_labels(classifiers: list[Any], y: Data) -> list[Any] | None:
    """The classes' own labels, if an estimator or a sample of text has any."""
    own = [np.asarray(each.classes_).tolist() for each in classifiers if _is_estimator(each)]
    if any(each != own[0] for each in own):
        raise ValueError("The estimators must have the same classes_.")
    if own or y is None:
        return own[0] if own else None
    return sorted({label for label in np.ravel(np.asarray(gaps_as_nan(y), object)) if isinstance(label, str)}) or None


def stated_classes(classifiers: list[Any]) -> list[int]:
    """The numbers of classes of the classifiers that say."""
    counts = (len(each.classes_) if _is_estimator(each) else each.classes for each in classifiers)
    return [count for count in counts if count != ANY_LABEL]


def _labels_of(estimator: Any) -> list[Any]:
    """Those that it may predict."""
    return [*np.asarray(estimator.classes_).tolist(), *getattr(estimator, "_further", ())]


def stated_decisions(classifiers: list[Any]) -> list[int]:
    """The numbers of decisions of the classifiers that say."""
    counts = (len(_labels_of(each)) if _is_estimator(each) else wrapped(each).decisions for each in classifiers)
    return [count for count in counts if count != ANY_LABEL]


def as_marks(X: Data, y: Data, labels: list[Any] | None, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Checked points and class numbers."""
    require_same_order(X=X, y=y)
    numbers = y if labels is None else class_numbers("y", gaps_as_nan(y), labels)
    sample = as_feature_sample(X, numbers, None, classes)
    return checks.shaped("X", np.asarray(sample.X), (len(sample.y), 2), "two features a row"), np.asarray(sample.y)


def columns_of(classifiers: list[Any], X: Data) -> list[str] | None:
    """The names along the two axes: a frame's, or else those of the first estimator that knows any."""
    known = [each.feature_names_in_.tolist() for each in classifiers if hasattr(each, "feature_names_in_")]
    given = list(getattr(X, "columns", ()))
    for each in classifiers:
        require_same_columns("X", [*map(str, given)], getattr(each, "_other_names", []), "the columns of the fit")
    has_names = given and all(isinstance(name, str) for name in given)
    names = given if has_names else next(iter(known), None)
    if strange := [each for each in known if sorted(each) != sorted(names or ())]:
        raise ValueError(f"An estimator was fitted on the columns {strange[0]}, but the plot's are {names}.")
    return names


def decisions(classifier: Any, grid: np.ndarray, columns: list[str] | None) -> np.ndarray:
    """The decision at each point of a grid, or at the nearest counts; -1 where no point can be."""
    if _is_estimator(classifier):
        rows: Any = grid.reshape(-1, 2)
        if hasattr(classifier, "feature_names_in_"):
            import pandas

            rows = pandas.DataFrame(rows, columns=columns)[classifier.feature_names_in_]
        numbers = class_numbers("What the estimator predicts", classifier.predict(rows), _labels_of(classifier))
        return numbers.reshape(grid.shape[:2])
    grid = grid.round() if classifier.space.is_discrete else grid
    labels = np.asarray(jit()(predict)(classifier, grid))
    if (labels < 0).all():
        predict(classifier, grid)  # which says why
    return labels

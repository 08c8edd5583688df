"""Decision regions and boundaries on two features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxobc.base import checks
from jaxobc.base.types import Data
from jaxobc.plot import _plane
from jaxobc.plot import _style as style
from jaxobc.protocols import Classifier


def _boundaries(ax: Axes, axes: list[np.ndarray], labels: np.ndarray, look: dict[str, Any]) -> None:
    """Each class's border with the later ones, so that no stretch is drawn twice and dashes stay dashes."""
    from scipy.ndimage import gaussian_filter

    for y in np.unique(labels[labels >= 0])[:-1]:
        own, later = (gaussian_filter(mask.astype(float), 1.5) for mask in (labels == y, labels > y))
        margin = np.ma.masked_where((labels < y) | (own + later < 0.5), own - later)
        if margin.count() and margin.min() < 0 < margin.max():
            ax.contour(*axes, margin, [0], colors=look["color"], linestyles=[look["linestyle"]], linewidths=1.5)


def regions(
    classifiers: Classifier | Mapping[str, Any] | Any,
    X: Data = None,
    y: Data = None,
    *,
    limits: Data = None,
    class_names: Sequence[str] | None = None,
    feature_names: Sequence[str] | None = None,
    resolution: int = 400,
    ax: Axes | None = None,
) -> Axes:
    """Draw classifiers' decision boundaries on two features, with the sample.

    The first classifier's regions are tinted. There may be any number of classes.

    Args:
        classifiers: One classifier or fitted scikit-learn estimator, or several by name.
        X: A sample to show, (n, 2).
        y: Its labels, (n,): class numbers, an estimator's labels, or text, whose classes are in sorted order.
        limits: ((left, right), (bottom, top)). By default around the sample.
        class_names: A name for each class, and perhaps for each further decision.
        feature_names: A name for each feature. By default a DataFrame's columns, or an estimator's.
        resolution: Grid points along each side, at most 2,048.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> line = obc.linear_classifier([1, 1], 0)
        >>> obc.plot.regions(line, limits=[[-1, 1], [-1, 1]], ax=Figure().subplots()).get_xlabel()
        'feature 0'
    """
    named = classifiers if isinstance(classifiers, Mapping) else {"boundary": classifiers}
    if not named or (X is None) != (y is None) or (X is None and limits is None):
        raise ValueError("regions needs at least one classifier, and either a sample X and y, or limits=.")
    resolution = checks.whole_number("resolution", resolution, 8, 2048)
    fitted = [_plane.on_plane(repr(name) if named is classifiers else "the classifier", named[name]) for name in named]
    own = _plane.class_labels(fitted, y)
    stated = _plane.stated_classes(fitted)
    columns = _plane.columns_of(fitted, X)
    feature_names = getattr(X, "columns", columns) if feature_names is None else feature_names
    if X is not None:
        X, y = _plane.as_marks(X, y, own, max(stated) if len(stated) == len(fitted) else _plane.MOST_CLASSES)
    box = style.padded(X.min(0), X.max(0)) if limits is None else limits
    box = style.as_limits(box, (2, 2), "((left, right), (bottom, top))")
    axes = [np.linspace(low, high, resolution) for low, high in box]
    labels = [_plane.decisions(each, np.stack(np.meshgrid(*axes), -1), columns) for each in fitted]
    class_names = own if class_names is None else class_names
    highest = np.max(labels) if len(stated) < len(fitted) else 0
    seen = 1 + max(highest, 0 if y is None else y.max(initial=0))
    listed = 0 if class_names is None or stated else len(class_names)
    classes = checks.whole_number("The number of classes to draw", max(*stated, seen, listed), 1, _plane.MOST_CLASSES)
    decisions = max([classes, *_plane.stated_decisions(fitted)])
    names = style.decision_names(class_names, classes, decisions)

    ax = style.axis(ax, *style.names("feature_names", feature_names, 2, "feature"))
    tints = to_rgba_array([*map(style.colour, range(decisions)), "white"], 0.15)
    ax.imshow(tints[labels[0]], extent=tuple(box.ravel()), origin="lower", aspect="auto", interpolation="nearest")
    entries: list[tuple[Any, str]] = []
    for label, name in enumerate(names):
        marks: dict[str, Any] = {
            "color": style.colour(label),
            "marker": style.marker(label),
            "edgecolors": "white",
            "linewidths": 0.5,
        }
        has_points = X is not None and label < classes
        shown = ax.scatter(*X[y == label].T, zorder=3, **marks) if has_points else Patch(color=tints[label])
        entries.append((shown, name))
    for index, (name, decided) in enumerate(zip(named, labels, strict=True)):
        look = {"color": "black" if index == 0 else style.GREY, "linestyle": style.dashes(index)}
        _boundaries(ax, axes, decided, look)
        entries.append((Line2D([], [], **look), name))
    ax.set(xlim=box[0], ylim=box[1])
    return style.legend(ax, entries)

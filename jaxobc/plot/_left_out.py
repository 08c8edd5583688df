"""A fitted estimator's ROC curve and calibration, from its predictions at rows that it did not see."""

from typing import Any

from matplotlib.axes import Axes

from jaxobc.base import checks
from jaxobc.empirical import curves
from jaxobc.empirical.left_out_error import OutOfFoldScores
from jaxobc.plot import _style as style


def _left_out(estimator: Any, positive: Any, level: float) -> tuple[OutOfFoldScores, int]:
    checks.require(
        hasattr(estimator, "_out_of_fold"),
        f"estimator must be a fitted OptimalBayesianClassifier, not a {type(estimator).__name__}.",
    )
    checks.share("level", level)
    place = estimator._place(positive)
    return estimator._out_of_fold(), place


def _scope(estimator: Any, place: int) -> str:
    """A line of a curve's legend, since curves of several classes or fits can share an axis."""
    test = estimator.diagnostics(estimator.classes_[place])
    return f"positive: {test.positive}, prevalence {test.prevalence:.2g}, {test.folds} folds"


def left_out_roc(
    estimator: Any, positive: Any = None, *, level: float = 0.95, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the ROC curve of an estimator's out-of-fold probabilities, in a pointwise band.

    The legend gives the AUC of `diagnostics`, which also draws on the model, and so is not exactly the curve's area.
    The band allows for a kind of case that the sample missed, so with few positives it stays below 1 to the far right.

    Args:
        estimator: A fitted `OptimalBayesianClassifier`.
        positive: The label that counts as positive: by default the estimator's.
        level: Of the band and of the AUC's interval.
        label: The curve's name: by default the positive label.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from sklearn.datasets import load_iris
        >>> estimator = obc.sklearn.OptimalBayesianClassifier().fit(*load_iris(return_X_y=True))
        >>> obc.plot.left_out_roc(estimator, positive=2, ax=Figure().subplots()).get_xlabel()
        'false-positive rate'
    """
    out_of_fold, place = _left_out(estimator, positive, level)
    corners, rates, band = curves.roc_curve(out_of_fold, place, level)
    area = estimator.diagnostics(estimator.classes_[place], level=level).auc
    ax, index = style.unit_square(ax, "false-positive rate", "true-positive rate")
    (curve,) = ax.plot(*corners, gid=style.CURVE, **style.line(index))
    shade = ax.fill_between(rates, *band, color=style.colour(index), alpha=0.2, linewidth=0)
    name = estimator.classes_[place] if label is None else label
    return style.legend(
        ax,
        [(curve, f"{name}, AUC {area:.2f}\n{_scope(estimator, place)}"), (shade, f"{100 * level:g}% pointwise band")],
        "lower right",
    )


def calibration(
    estimator: Any,
    positive: Any = None,
    *,
    bins: int = 5,
    level: float = 0.95,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of positive cases against their out-of-fold probability. Sound ones lie on the diagonal.

    Args:
        estimator: As in `left_out_roc`, and so are the arguments not listed here.
        bins: The number of equal ranges of probability. Each that holds a row gets a point, with an interval.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from sklearn.datasets import load_iris
        >>> estimator = obc.sklearn.OptimalBayesianClassifier().fit(*load_iris(return_X_y=True))
        >>> obc.plot.calibration(estimator, positive=2, ax=Figure().subplots()).get_xlabel()
        'out-of-fold probability'
    """
    out_of_fold, place = _left_out(estimator, positive, level)
    stated, share, low, high = curves.calibration_points(
        out_of_fold, place, checks.whole_number("bins", bins, 1, 1000), level
    )
    ax, index = style.unit_square(ax, "out-of-fold probability", "observed share of positives")
    (curve,) = ax.plot(stated, share, gid=style.CURVE, marker=style.marker(index), clip_on=False, **style.line(index))
    ax.vlines(stated, low, high, color=style.colour(index), linewidth=1, alpha=0.6)
    name = estimator.classes_[place] if label is None else label
    return style.legend(ax, [(curve, f"{name}, with {100 * level:g}% intervals\n{_scope(estimator, place)}")])

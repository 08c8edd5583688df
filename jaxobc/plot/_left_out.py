"""A classifier's ROC curve and calibration, from its predictions at rows that it did not see."""

import textwrap
from typing import Any

from matplotlib.axes import Axes

from jaxobc.base import checks
from jaxobc.empirical import curves
from jaxobc.empirical.calibration import calibration_bins
from jaxobc.empirical.diagnostics import Diagnostics
from jaxobc.plot import _style as style


def _report(estimator: Any, positive: Any, level: float) -> tuple[Diagnostics, int]:
    """The report of an estimator, or the one given, and the place of its positive class."""
    if isinstance(estimator, Diagnostics):
        checks.require(
            positive in (None, estimator.positive) and level in (0.95, estimator.level),
            "A report has its own positive class and level. Give them where it is made.",
        )
        report = estimator
    else:
        checks.require(
            hasattr(estimator, "diagnostics"),
            f"estimator must be a fitted OptimalBayesianClassifier or a report, not a {type(estimator).__name__}.",
        )
        report = estimator.diagnostics(positive, level=level)
    if report._place is None:
        raise ValueError("Which of the classes is positive, the one that the test looks for? Name it with positive=.")
    return report, report._place


def _scope(report: Diagnostics) -> str:
    """A line of a curve's legend, since curves of several classes or fits can share an axis."""
    rows = "new rows" if report.folds is None else f"{report.folds} folds"
    return f"positive: {report.positive}, prevalence {report.prevalence:.2g}, {rows}"


def left_out_roc(
    estimator: Any, positive: Any = None, *, level: float = 0.95, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a fitted estimator's out-of-fold ROC curve, in a pointwise band.

    The legend gives the AUC of `diagnostics`, which also draws on the model, and so is not exactly the curve's area.
    The band allows for a kind of case that the sample missed, so with few positives it stays below 1 to the far right.

    Args:
        estimator: A fitted `OptimalBayesianClassifier`, or a report from its `evaluate` or from `sklearn.report`.
        positive: The label that counts as positive: by default the estimator's.
        level: Of the band and of the AUC's interval. A report has its own.
        label: The curve's name: by default the positive label.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from sklearn.datasets import load_iris
        >>> estimator = obc.sklearn.OptimalBayesianClassifier().fit(*load_iris(return_X_y=True))
        >>> obc.plot.left_out_roc(estimator, positive=2, ax=Figure().subplots()).get_xlabel()
        'false-positive rate'
    """
    report, place = _report(estimator, positive, level)
    corners, rates, band = curves.roc_curve(report._rows(), place, report.level)
    ax, index = style.unit_square(ax, "false-positive rate", "true-positive rate")
    (curve,) = ax.plot(*corners, gid=style.CURVE, **style.line(index))
    shade = ax.fill_between(rates, *band, color=style.colour(index), alpha=0.2, linewidth=0)
    name = report.positive if label is None else label
    entries = [
        (curve, f"{name}, AUC {report.auc:.2f}\n{_scope(report)}"),
        (shade, f"{100 * report.level:g}% pointwise band"),
    ]
    return style.legend(ax, entries, "lower right")


def calibration(
    estimator: Any,
    positive: Any = None,
    *,
    bins: int = 5,
    level: float = 0.95,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of positive cases against their out-of-fold probability.

    Well calibrated probabilities lie on the diagonal.

    Args:
        estimator: As in `left_out_roc`, and so are the arguments not listed here.
        bins: The most bins. They hold about equally many cases, and at least ten. Each gets a point with an interval,
            and the legend counts its positives and its rows.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from sklearn.datasets import load_iris
        >>> estimator = obc.sklearn.OptimalBayesianClassifier().fit(*load_iris(return_X_y=True))
        >>> obc.plot.calibration(estimator, positive=2, ax=Figure().subplots()).get_xlabel()
        'out-of-fold probability'
    """
    report, place = _report(estimator, positive, level)
    predictions = report._rows()
    checks.require(predictions.are_probabilities, "Calibration needs an estimator that has predict_proba.")
    found = calibration_bins(predictions, place, checks.whole_number("bins", bins, 1, 1000), report.level)
    has_room = ax is None
    source = "stated" if report.folds is None else "out-of-fold"
    ax, index = style.unit_square(ax, f"{source} probability", "observed share of positives")
    marks: Any = {"marker": style.marker(index), "color": style.colour(index), "linestyle": "none"}
    (curve,) = ax.plot(found.stated, found.share, gid=style.CURVE, clip_on=False, **marks)
    ax.plot([found.stated] * 2, [found.low, found.high], color=style.colour(index), linewidth=1, alpha=0.6)
    name = report.positive if label is None else label
    counts = ", ".join(f"{hits:.10g}/{rows:.10g}" for hits, rows in zip(found.positives, found.rows, strict=True))
    counted = textwrap.fill(f"positives/rows, from the left: {counts}", 45)
    style.legend(ax, [(curve, f"{name}, with {100 * report.level:g}% intervals\n{counted}\n{_scope(report)}")])
    if has_room and (legend := ax.get_legend()):  # beside the square, where it hides no point
        legend.set(loc="upper left", bbox_to_anchor=(1, 1))
        ax.figure.set(figwidth=7.6, layout_engine="compressed")
    return ax

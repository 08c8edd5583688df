"""An ROC curve with its credible band."""

import numpy as np
from jax import Array
from matplotlib.axes import Axes

from jaxobc.inference.auc import auc
from jaxobc.inference.roc import roc as roc_points
from jaxobc.inference.roc import roc_interval
from jaxobc.inference.spread import DRAWS
from jaxobc.plot import _style as style
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk.routes import SAMPLES

_RATES = (1 - np.cos(np.linspace(0, np.pi, 101))) / 2  # closest where a curve is steepest


def roc(
    source: Model | Population,
    classifier: Classifier | None = None,
    *,
    level: float | None = 0.95,
    label: str | None = None,
    positive: int | None = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    draws: int = DRAWS,
    ax: Axes | None = None,
) -> Axes:
    """Draw an ROC curve, with its AUC in the legend.

    Call it again on the same axis to add another.

    Args:
        source: A population, for the true curve; or a model, for the expected one in the band of `roc_interval`.
        classifier: As in `jaxobc.auc`, and so are the arguments not listed here.
        level: The band's level, or None for no band.
        label: The curve's name.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> population = obc.discrete_population(p=[[0.8, 0.2], [0.3, 0.7]])
        >>> obc.plot.roc(population, ax=Figure().subplots()).get_xlabel()
        'false-positive rate'
    """
    band = None
    points = roc_points(source, classifier, fpr=_RATES, positive=positive, key=key, samples=samples)
    area = auc(source, classifier, positive=positive, key=key, samples=samples, draws=draws).value
    if isinstance(source, Model) and level is not None:
        inner = -(-samples // 4)
        band = roc_interval(
            source, classifier, fpr=_RATES, level=level, positive=positive, key=key, samples=inner, draws=draws
        )
    ax, index = style.unit_square(ax, "false-positive rate", "true-positive rate")
    (curve,) = ax.plot(np.pad(_RATES, (1, 0)), np.pad(points.tpr, (1, 0)), gid=style.CURVE, **style.line(index))
    if label is None:
        label = "expected" if isinstance(source, Model) else "true"
    entries = [(curve, f"{label}, AUC {float(area):.3f}")]
    if band is not None and level is not None:
        shade = ax.fill_between(_RATES, band.low, band.high, color=style.colour(index), alpha=0.2, linewidth=0)
        entries.append((shade, f"{100 * level:g}% pointwise band"))  # type: ignore[arg-type]
    return style.legend(ax, entries, "lower right")

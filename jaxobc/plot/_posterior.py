"""The posterior distribution of a classifier's true error."""

from typing import Any

import numpy as np
from jax import Array
from matplotlib.axes import Axes

from jaxobc.base import checks
from jaxobc.base.types import Data, Estimate
from jaxobc.inference.estimation import estimate_error
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES
from jaxobc.inference.trust import error_distribution
from jaxobc.plot import _style as style
from jaxobc.protocols import Classifier, Model


def error_posterior(
    model: Model,
    classifier: Classifier | None = None,
    *,
    level: float = 0.95,
    true_error: Estimate | Data = None,
    loss: Data = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    ax: Axes | None = None,
) -> Axes:
    """Draw the posterior distribution of a classifier's true error.

    The histogram is marked with its mean, which is the BEE, and with its credible interval. For the `posterior_` of a
    scikit-learn estimator with a learned prior, that BEE is not the estimator's `error_`.

    Args:
        model: As in `error_interval`, and so are the other arguments.
        true_error: The true error, to mark if it is known.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> obc.plot.error_posterior(model, key=jax.random.key(0), ax=Figure().subplots()).get_xlabel()
        'true error'
    """
    if true_error is not None:
        true_error = checks.numbers("true_error", getattr(true_error, "value", true_error))
        checks.shaped("true_error", true_error, (), "a number")
    values, weights, interval = error_distribution(model, classifier, level, loss, key, samples, draws)
    estimate = float(estimate_error(model, classifier, loss=loss, key=key, samples=samples).value)
    low = float(interval.low)
    high = float(interval.high)
    ax = style.axis(ax, "true error", "posterior density")
    bins = max(20, min(60, round(len(values) ** 0.5)))
    ax.hist(np.asarray(values, float), bins, weights=np.asarray(weights, float), density=True, color=style.colour(5))
    span = ax.axvspan(low, high, color=style.GREY, alpha=0.15, linewidth=0, zorder=0)
    entries: list[tuple[Any, str]] = [
        (ax.axvline(estimate, color="black"), f"BEE {estimate:.3g}"),
        (span, f"{100 * level:g}% interval {low:.3g} to {high:.3g}"),
    ]
    if true_error is not None:
        entries.append((ax.axvline(float(true_error), **style.line(1)), f"true error {float(true_error):.3g}"))
    return style.legend(ax, entries)

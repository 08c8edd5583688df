"""The forecast error and RMS against the number of further points."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jax import Array
from matplotlib.axes import Axes

from jaxobc.base.types import Data, Sampling
from jaxobc.inference.forecast import as_outlook, forecasts
from jaxobc.inference.mocu import expected_bayes_error
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES
from jaxobc.plot import _style as style
from jaxobc.populations.sampling import as_size, total_of
from jaxobc.protocols import Model


def forecast(
    model: Model,
    sizes: Iterable[int | Sequence[int]] = (0, 5, 10, 20, 40, 70, 100),
    *,
    key: Array,
    loss: Data = None,
    sampling: Sampling = "stratified",
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    ax: Axes | None = None,
) -> Axes:
    """Draw the forecast error and RMS against the number of further points.

    A line marks the expected Bayes error.

    Args:
        model: As in `jaxobc.forecast`, and so are the arguments not listed here.
        sizes: Numbers of further points, each a total or a count for each class.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> obc.plot.forecast(model, [4], key=jax.random.key(0), ax=Figure().subplots()).get_xlabel()
        'further points'
    """
    outlook = as_outlook(model, loss, key, sampling, samples, draws)
    listed = sizes if np.iterable(sizes) else ()
    given = sorted((as_size("sizes", n, model.classes) for n in listed), key=total_of)
    if not given:
        raise ValueError("sizes must be a list of at least one number of further points, such as [0, 10, 20].")
    results = forecasts(outlook, given)
    totals = [*map(total_of, given)]
    limit = float(expected_bayes_error(model, outlook.loss, outlook.key, outlook.route, outlook.draws).value)
    ax = style.axis(ax, "further points", "forecast ± 2 standard errors")
    entries: list[tuple[Any, str]] = []
    for index, (field, name) in enumerate({"error": "error of the OBC", "rms": "RMS of its estimate"}.items()):
        estimates = [getattr(result, field) for result in results]
        values, widths = np.array([(each.value, 2 * each.stderr) for each in estimates]).T
        (curve,) = ax.plot(totals, values, marker=style.marker(index), markersize=4, **style.line(index))
        entries.append((curve, name))
        ax.fill_between(totals, values - widths, values + widths, color=style.colour(index), alpha=0.2, linewidth=0)
    entries.append((ax.axhline(limit, color=style.GREY, linewidth=1), f"expected Bayes error {limit:.3g}"))
    style.from_zero(ax)
    ax.grid(alpha=0.3)
    return style.legend(ax, entries)

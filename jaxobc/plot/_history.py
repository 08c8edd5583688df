"""The course of a tuning run."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from jaxobc.plot import _style as style
from jaxobc.tuning.loop import Tuned


def history(runs: Tuned | Mapping[str, Tuned], *, ax: Axes | None = None) -> Axes:
    """Draw the objective at each step of tuning.

    A thin line marks its value for the model that was returned.

    Args:
        runs: The result of `tune`, or several by name.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import optax
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> tuned = obc.tune(model, obc.objectives.evidence([0, 1], [0, 1]), steps=3, optimizer=optax.sgd(0.1))
        >>> obc.plot.history(tuned, ax=Figure().subplots()).get_xlabel()
        'step'
    """
    named = runs if isinstance(runs, Mapping) else {"objective": runs}
    if not named or not all(isinstance(run, Tuned) for run in named.values()):
        raise ValueError("runs must be the result of jaxobc.tune, or a dict of such results.")
    ax = style.axis(ax, "step", "objective")
    entries = []
    for index, (name, run) in enumerate(named.items()):
        mark = style.marker(index) if len(run.history) <= 40 else None
        (curve,) = ax.plot(np.asarray(run.history), marker=mark, markersize=3, **style.line(index))
        ax.axhline(float(run.value), color=style.colour(index), linewidth=0.6)
        entries.append((curve, f"{name}: {float(run.value):.5g}"))
    ax.locator_params("x", integer=True)
    ax.grid(alpha=0.3)
    return style.legend(ax, entries)

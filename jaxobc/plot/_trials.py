"""How error estimates stray from the true error, over a sweep's kept trials."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxobc.base import checks
from jaxobc.plot import _style as style
from jaxobc.plot._results import only_along
from jaxobc.studies.sweeps.results import skipped_in

if TYPE_CHECKING:
    import xarray

_MOST_MARKS = 2000  # for each estimator


def _pairs(results: Any, ax: Axes | None, x: str, y: str) -> tuple[Axes, list[tuple[str, np.ndarray, np.ndarray]]]:
    """A titled axis, and each estimator's name, true errors and estimates in the trials that did not fail."""
    if "estimate" not in getattr(results, "data_vars", ()):
        raise ValueError("results must be the Dataset from a sweep with keep_trials=, of a study with estimators.")
    estimates = only_along(results["estimate"], "estimator", "trial")
    errors = only_along(results["error"], "trial").values.astype(float)
    found = []
    for name, values in zip(estimates["estimator"].values, estimates.values.astype(float), strict=True):
        if (estimates["rule"].item(), name) in skipped_in(results):
            continue
        kept = np.isfinite(values + errors)
        failures = "" if kept.all() else f" ({(~kept).sum():,} failed)"
        found.append((f"{name}{failures}", errors[kept], values[kept]))
    checks.require(any(len(each[1]) for each in found), "No kept trial has an estimate, so there is nothing to draw.")
    ax = style.axis(ax, x, y)
    style.title(ax, estimates)
    return ax, found


def deviations(results: "xarray.Dataset", *, bins: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw a histogram of each error estimate less the true error.

    This is the estimator's deviation distribution. The legend gives its mean, which is the bias, and its root mean
    square, over the kept trials.

    Args:
        results: From `sweep` with ``keep_trials=``, for one rule, size and grid point: choose with ``results.sel``.
        bins: The number of bins, which all estimators share. By default from 15 to 60, by the number of trials.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> rules, estimators = {"obc": obc.rules.optimal(model)}, {"bee": obc.estimators.bayesian(model)}
        >>> study = obc.Study(truth=model, rules=rules, estimators=estimators, sizes=[4, 8])
        >>> results = obc.sweep(jax.random.key(0), study, 100, progress=False, keep_trials=True)
        >>> obc.plot.deviations(results.sel(n=8), ax=Figure().subplots()).get_xlabel()
        'estimate less true error'
    """
    bins = None if bins is None else checks.whole_number("bins", bins, 1, 10_000)
    ax, pairs = _pairs(results, ax, "estimate less true error", "density")
    differences = [estimates - errors for _, errors, estimates in pairs]
    entries = []
    bins = bins or int(np.clip(max(map(len, differences)) ** 0.5, 15, 60))
    edges = np.histogram_bin_edges(np.concatenate(differences), bins)
    for index, ((name, _, _), own) in enumerate(zip(pairs, differences, strict=True)):
        heights = np.histogram(own, edges)[0] / np.diff(edges) / max(len(own), 1)
        summary = f": bias {own.mean():+.2g}, RMS {np.sqrt(np.mean(own**2)):.2g}" if len(own) else ""
        entries.append((ax.stairs(heights, edges, linewidth=1.5, **style.line(index)), name + summary))
    ax.axvline(0, color=style.GREY, linewidth=1, zorder=1)
    ax.set_ylim(0, ax.dataLim.ymax * (1.1 + 0.09 * min(len(entries), 8)))  # room for the legend
    return style.legend(ax, entries)


def scatter(results: "xarray.Dataset", *, ax: Axes | None = None) -> Axes:
    """Draw each error estimate against the true error, trial by trial.

    The first 2,000 trials are marked, with the line on which the two are equal. The legend gives the correlation over
    all that were kept.

    Args:
        results: As in `deviations`.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> rules, estimators = {"obc": obc.rules.optimal(model)}, {"bee": obc.estimators.bayesian(model)}
        >>> study = obc.Study(truth=model, rules=rules, estimators=estimators, sizes=[4, 8])
        >>> results = obc.sweep(jax.random.key(0), study, 100, progress=False, keep_trials=True)
        >>> obc.plot.scatter(results.sel(n=8), ax=Figure().subplots()).get_xlabel()
        'true error'
    """
    ax, pairs = _pairs(results, ax, "true error", "estimate")
    entries: list[tuple[Any, str]] = []
    for index, (name, errors, estimates) in enumerate(pairs):
        look: dict[str, Any] = {"color": style.colour(index), "marker": style.marker(index), "linestyle": "none"}
        ax.plot(errors[:_MOST_MARKS], estimates[:_MOST_MARKS], markersize=3, alpha=0.35, markeredgewidth=0, **look)
        varies = len(errors) > 1 and np.ptp(errors) > 0 and np.ptp(estimates) > 0
        summary = f": correlation {np.corrcoef(errors, estimates)[0, 1]:.2f}" if varies else ""
        entries.append((Line2D([], [], markersize=5, **look), name + summary))
    middle = float(ax.dataLim.intervalx.mean())
    entries.append((ax.axline((middle, middle), slope=1, color="black", linewidth=1), "estimate = true error"))
    return style.legend(ax, entries)

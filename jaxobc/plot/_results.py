"""A sweep's errors and error estimates against the sample size."""

import json
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, ScalarFormatter

from jaxobc.base import checks
from jaxobc.base.types import Data, Estimate
from jaxobc.plot import _style as style
from jaxobc.studies.tags import BAYES_ERROR

if TYPE_CHECKING:
    import xarray


def _table(results: Any, name: str, series: str) -> Any:
    """One variable as (series, n), in order of n."""
    if name not in getattr(results, "data_vars", ()):
        needs = " of a study with estimators" if name.startswith("estimate") else ""
        raise ValueError(f"results must be the Dataset from a sweep{needs}, which holds {name}.")
    return only_along(results[name], series, "n").sortby("n")


def only_along(table: Any, *dimensions: str) -> Any:
    """A variable with just these dimensions. Any other must have one value."""
    table = table.expand_dims([each for each in dimensions if each not in table.dims])
    others = [each for each in table.dims if each not in dimensions]
    if several := [each for each in others if table.sizes[each] > 1]:
        example = table[several[0]].values.tolist()[0]
        raise ValueError(
            f"results vary over {several}. Choose one of each, as in results.sel({several[0]}={example!r})."
        )
    return table.squeeze(others).transpose(*dimensions)


def _curves(ax: Axes, means: Any, widths: Any, failed: Any) -> list[tuple[Any, Any]]:
    """A line for each series, in a band of the given half widths. A hollow mark has failed trials left out."""
    style.title(ax, means)
    sizes = means["n"].values
    entries = []
    for index, name in enumerate(means[means.dims[0]].values):
        mean = means.values[index]
        (curve,) = ax.plot(sizes, mean, marker=style.marker(index), markersize=4, **style.line(index))
        if widths is not None and len(sizes) > 1:
            low = mean - widths.values[index]
            high = mean + widths.values[index]
            ax.fill_between(sizes, low, high, color=style.colour(index), alpha=0.2, linewidth=0)
        elif widths is not None:
            ax.errorbar(sizes, mean, widths.values[index], color=style.colour(index), capsize=3)
        lost = failed.values[index] > 0
        if lost.any():
            ax.plot(sizes[lost], mean[lost], style.marker(index), color=style.colour(index), markerfacecolor="white")
            name = f"{name} ({int(failed[index].max()):,} failed at n = {sizes[failed.values[index].argmax()]})"
        entries.append((curve, name))
    if sizes[0] > 0 and sizes[-1] >= 16 * sizes[0] and len(set(np.diff(sizes))) > 1:
        ax.set_xscale("log")
        ax.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    if len(sizes) <= 8:
        ax.set_xticks(sizes)
    elif ax.get_xscale() == "linear":
        ax.locator_params("x", integer=True)
    ax.grid(alpha=0.3)
    return entries


def _measured_bayes_error(results: Any) -> Any:
    """The mean Bayes error, if the study has it as a metric."""
    metrics = json.loads(results.attrs.get("study", "{}")).get("metrics", {})
    for name, part in metrics.items():
        if part.get("type") == BAYES_ERROR and name in np.atleast_1d(results.coords.get("metric", ())):
            own = results.sel(metric=name) if "metric" in results.dims else results
            means, failed = (_table(own, each, "rule").values for each in ("metric_mean", "metric_failed"))
            return means.flat[failed.argmin()]  # all sizes and rules of a trial share its population
    return None


def errors(
    results: "xarray.Dataset",
    *,
    band: Literal["stderr", "sd"] | None = "stderr",
    bayes_error: Estimate | Data = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each rule's mean true error against the sample size.

    A hollow mark is a mean that leaves failed trials out, and the legend gives the size at which most failed.

    Args:
        results: From `sweep`, at one point of any grid.
        band: "stderr" shades two standard errors of the mean each way; "sd", one standard deviation of the error.
        bayes_error: A level to mark. By default the study's `metrics.bayes_error`, if it has one.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> rules, estimators = {"obc": obc.rules.optimal(model)}, {"bee": obc.estimators.bayesian(model)}
        >>> study = obc.Study(truth=model, rules=rules, estimators=estimators, sizes=[4, 8])
        >>> results = obc.sweep(jax.random.key(0), study, 100, progress=False, keep_trials=True)
        >>> obc.plot.errors(results, ax=Figure().subplots()).get_xlabel()
        'sample size n'
    """
    checks.one_of("band", band, ("stderr", "sd", None))
    means = _table(results, "error_mean", "rule")
    widths = band and _table(results, f"error_{band}", "rule") * (2 if band == "stderr" else 1)
    level = _measured_bayes_error(results) if bayes_error is None else getattr(bayes_error, "value", bayes_error)
    level = (
        level if level is None else checks.shaped("bayes_error", checks.numbers("bayes_error", level), (), "a number")
    )
    spread = {"stderr": " ± 2 standard errors", "sd": " ± standard deviation", None: ""}[band]
    ax = style.axis(ax, "sample size n", f"mean true error{spread}")
    entries = _curves(ax, means, widths, _table(results, "failed", "rule"))
    if level is not None:
        entries.append((ax.axhline(float(level), color=style.GREY, linewidth=1), "Bayes error"))
    return style.legend(ax, entries)


def estimates(results: "xarray.Dataset", quantity: Literal["rms", "bias"] = "rms", *, ax: Axes | None = None) -> Axes:
    """Draw each error estimator's RMS or bias against the sample size.

    Args:
        results: From `sweep`, for one rule and one point of any grid: choose them with ``results.sel``.
        quantity: "rms", or "bias" with a band of two standard errors.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> rules, estimators = {"obc": obc.rules.optimal(model)}, {"bee": obc.estimators.bayesian(model)}
        >>> study = obc.Study(truth=model, rules=rules, estimators=estimators, sizes=[4, 8])
        >>> results = obc.sweep(jax.random.key(0), study, 100, progress=False, keep_trials=True)
        >>> obc.plot.estimates(results, "bias", ax=Figure().subplots()).get_xlabel()
        'sample size n'
    """
    biased = checks.one_of("quantity", quantity, ("rms", "bias")) == "bias"
    values = _table(results, f"estimate_{quantity}", "estimator")
    widths = 2 * _table(results, "estimate_bias_stderr", "estimator") if biased else None
    ax = style.axis(ax, "sample size n", "bias ± 2 standard errors" if biased else "RMS of estimate less true error")
    entries = _curves(ax, values, widths, _table(results, "estimate_failed", "estimator"))
    if biased:
        ax.axhline(0, color=style.GREY, linewidth=1, zorder=1)
    else:
        style.from_zero(ax)
    return style.legend(ax, entries)

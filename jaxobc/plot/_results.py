"""A sweep's errors and error estimates, along the sample size or any other dimension."""

import json
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes

from jaxobc.base import checks
from jaxobc.base.types import Data, Estimate
from jaxobc.plot import _style as style
from jaxobc.plot._curves import curves, positions
from jaxobc.studies.sweeps.measures import MEASURES
from jaxobc.studies.sweeps.tables import measured
from jaxobc.studies.tags import BAYES_ERROR

if TYPE_CHECKING:
    import xarray

_STDERRS = " ± 2 standard errors"


def _table(results: Any, measure: str, series: str, x: str, versus: str | None = None) -> Any:
    """A measure as (series, x), with numbers in rising order. If the series are along x, the sizes take their place."""
    table = measured(results, MEASURES[measure])
    if versus is not None:
        rival = next(each for each in MEASURES[measure].dimensions if each.startswith("versus"))
        checks.one_of("versus", versus, np.atleast_1d(table[rival]).tolist())
        table = (table.sel({rival: versus}) if rival in table.dims else table).drop_vars(rival)
        table["skipped"] = table["skipped"] | (table[series] == versus)
    checks.one_of("x", x, [name for name, labels in table.coords.items() if labels.dims in ((), (name,))])
    table = only_along(table, "n" if x == series else series, x)
    return table.sortby(x) if table[x].dtype.kind in "iuf" else table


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


def _axis(ax: Axes | None, x: str, y: str) -> Axes:
    return style.axis(ax, "sample size n" if x == "n" else x, y)


def _measured_bayes_error(results: Any, x: str) -> Any:
    """The mean Bayes error, if the study has it as a metric: one number, or one at each x of a grid."""
    metrics = json.loads(results.attrs.get("study", "{}")).get("metrics", {})
    for name, part in metrics.items():
        if part.get("type") == BAYES_ERROR and name in np.atleast_1d(results.coords.get("metric", ())):
            own = _table(results.sel(metric=name) if "metric" in results.dims else results, "metric", "rule", x)
            shared = [each for each in own["value"].dims if each in ("rule", "n")]  # these have one population
            return own["value"].isel(own["failed"].argmin(shared))
    return None


def _bayes_line(ax: Axes, level: Any) -> Any:
    if np.ndim(level):
        return ax.plot(positions(level[level.dims[0]].values), level.values, color=style.GREY, linewidth=1)[0]
    return ax.axhline(float(level), color=style.GREY, linewidth=1)


def _zero_line(ax: Axes, versus: str | None) -> list[tuple[Any, str]]:
    line = ax.axhline(0, color=style.GREY, linewidth=1, zorder=1)
    return [] if versus is None else [(line, versus)]


def errors(
    results: "xarray.Dataset",
    *,
    x: str = "n",
    versus: str | None = None,
    band: Literal["stderr", "sd"] | None = "stderr",
    bayes_error: Estimate | Data = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each rule's mean true error from a sweep.

    Up to three rules have shaded bands. More have bars, and stand slightly apart so that those do not overlap. A
    hollow mark is a mean that leaves failed trials out, and the legend says where most failed.

    Args:
        results: From `sweep`, with one value of every dimension but `x` and rule: choose them with ``results.sel``.
        x: The dimension along the horizontal axis: "n", one of the grid's, or "rule".
        versus: A rule to subtract from the others, trial by trial. That usually leaves far smaller standard errors.
        band: "stderr" shows two standard errors of the mean each way; "sd", one standard deviation of the error.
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
    if versus is not None and (band == "sd" or bayes_error is not None):
        raise ValueError(
            "versus draws differences with their standard errors, so it takes no band='sd' or bayes_error."
        )
    table = _table(results, "error" if versus is None else "error_difference", "rule", x, versus)
    widths = _table(results, "error_sd", "rule", x)["value"] if band == "sd" else 2 * table["stderr"]
    if bayes_error is None:
        level = _measured_bayes_error(results, x) if versus is None else None
    else:
        level = checks.numbers("bayes_error", getattr(bayes_error, "value", bayes_error))
        checks.shaped("bayes_error", level, (), "a number")
    what = "mean true error" if versus is None else f"error less that of {versus}"
    ax = _axis(ax, x, what + {"stderr": _STDERRS, "sd": " ± standard deviation", None: ""}[band])
    entries = curves(ax, table, widths.values if band else None)
    if versus is not None:
        entries += _zero_line(ax, versus)
    if level is not None:
        entries.append((_bayes_line(ax, level), "Bayes error"))
    return style.legend(ax, entries)


def estimates(
    results: "xarray.Dataset",
    quantity: Literal["rms", "bias"] = "rms",
    *,
    x: str = "n",
    versus: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each error estimator's RMS or bias from a sweep.

    Bands or bars reach two standard errors each way, as in `errors`.

    Args:
        results: From `sweep`, with one value of every dimension but `x` and estimator: choose with ``results.sel``.
        quantity: "rms" or "bias".
        x: The dimension along the horizontal axis: "n", one of the grid's, "rule" or "estimator".
        versus: An estimator. Then each other's mean square error is drawn less that one's, trial by trial.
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
    is_bias = checks.one_of("quantity", quantity, ("rms", "bias")) == "bias"
    if versus is not None and is_bias:
        raise ValueError("versus compares mean square errors, so quantity must be 'rms'.")
    table = _table(
        results, f"estimate_{quantity}" if versus is None else "estimate_mse_difference", "estimator", x, versus
    )
    what = f"MSE less that of {versus}" if versus is not None else "bias" if is_bias else "RMS of the estimate"
    ax = _axis(ax, x, what + _STDERRS * bool(table["stderr"].notnull().any()))
    entries = curves(ax, table, 2 * table["stderr"].values)
    if is_bias or versus is not None:
        entries += _zero_line(ax, versus)
    else:
        style.from_zero(ax)
    return style.legend(ax, entries)

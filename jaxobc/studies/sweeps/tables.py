"""A sweep's results as a table for a paper."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxobc.base import checks
from jaxobc.base.display import decimal_places
from jaxobc.studies.sweeps.measures import Measure, as_measure, needed_for
from jaxobc.studies.sweeps.results import skipped_in

if TYPE_CHECKING:
    import pandas
    import xarray

_MOST_PLACES = 9  # past this a number has an exponent


def _failed(results: Any, measure: Measure) -> Any:
    """The trials that a mean leaves out. A difference leaves out at least those of either side."""
    kind = measure.name.partition("_")[0]
    failed = results["failed" if kind == "error" else f"{kind}_failed"]
    for own, rival in (("rule", "versus"), ("estimator", "versus_estimator")):
        if rival in measure.dimensions and own in failed.dims:
            of_rivals = failed.drop_vars(rival, errors="ignore").rename({own: rival})
            of_rivals = of_rivals.reindex({rival: np.atleast_1d(results[rival])}, fill_value=0)
            failed = np.maximum(failed, of_rivals if rival in results.dims else of_rivals.squeeze(rival))
    return failed


def measured(results: Any, measure: Measure) -> "xarray.Dataset":
    """A measure's `value`, `stderr` and `failed` trials, and whether it was `skipped`, in any selection of results."""
    if measure.variable not in getattr(results, "data_vars", ()):
        older = " A file of an earlier release may lack it." if hasattr(results, "data_vars") else ""
        raise ValueError(
            f"results must be the Dataset from a sweep of {needed_for(measure)}, which holds {measure.variable}.{older}"
        )
    value = results[measure.variable]
    skipped = value.copy(data=np.zeros(value.shape, bool))
    for rule, estimator in skipped_in(results):
        for dimension in {"estimator", "versus_estimator"}.intersection(measure.dimensions):
            skipped |= (value["rule"] == rule) & (value[dimension] == estimator)
    stderr = results.get(measure.stderr_variable, value * np.nan)
    failed = _failed(results, measure).broadcast_like(value)
    return value.to_dataset(name="value").assign(stderr=stderr, failed=failed, skipped=skipped).transpose(*value.dims)


def rounded(value: float, stderr: float, digits: int) -> str:
    """A value and its standard error, both rounded where the standard error has `digits` significant digits."""
    if not 0 < stderr < math.inf:
        return f"{value:.4g} ({0 if stderr == 0 else '?'})"
    places = decimal_places(stderr, digits)
    if places > _MOST_PLACES:
        exponent = math.floor(math.log10(max(abs(value), stderr)))
        return f"{value:.{max(exponent + places, 0)}e} ({stderr:.{digits - 1}e})"
    shown = (round(each, places) + 0.0 for each in (value, stderr))  # adding 0 drops the sign of a zero
    return "{:.{places}f} ({:.{places}f})".format(*shown, places=max(places, 0))


def _cell(value: float, stderr: float, failed: int, is_skipped: bool, digits: int) -> str:
    if math.isnan(value):
        return "failed" if failed and not is_skipped else ""
    return rounded(float(value), float(stderr), digits) + "*" * bool(failed)


def _columns(columns: Any, dimensions: Sequence[Any]) -> list[Any]:
    if columns is None:
        return [each for each in ("estimator", "rule", "metric", "n") if each in dimensions][:1]
    listed = [*columns] if np.iterable(columns) and not isinstance(columns, str) else [columns]
    return [*dict.fromkeys(checks.one_of("columns", each, dimensions) for each in listed)]


def to_table(
    results: "xarray.Dataset", measure: str = "error", *, columns: str | Sequence[str] | None = None, digits: int = 1
) -> "pandas.DataFrame":
    """Tabulate a sweep's results with their standard errors, for a paper.

    The cells are text such as "0.1592 (0.0003)", and each value is rounded where its standard error is. A star marks
    one that leaves out failed trials, "?" a standard error that is not known, and an empty cell what was not run. The
    frame's ``to_latex`` and ``to_markdown`` escape names, so that they show as typed. Pandas needs jinja2 for the first
    and tabulate for the second.

    Args:
        results: From `sweep` or `merge`, or any selection of them by ``results.sel``.
        measure: "error", "error_sd" or "error_difference"; "estimate", "estimate_bias", "estimate_rms" or
            "estimate_mse_difference"; "metric", "metric_sd" or "metric_difference".
        columns: The dimensions to put across. By default the estimators, or else the rules. The others go down.
        digits: The significant digits of each standard error.

    Raises:
        ValueError: If the results lack that measure, or those dimensions.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, sizes=[4, 8])
        >>> obc.to_table(obc.sweep(jax.random.key(0), study, 100, progress=False), "error").loc[4, "obc"]
        '0.243 (0.009)'
    """
    import pandas

    from jaxobc.studies.sweeps.text_frames import TextFrame

    chosen = as_measure("measure", measure)
    digits = checks.whole_number("digits", digits, 1, 6)
    found = measured(results, chosen)
    dimensions = found["value"].dims
    across = _columns(columns, dimensions)
    down = [each for each in dimensions if each not in across]
    fields = (found[name].transpose(*down, *across).values.ravel() for name in ("value", "stderr", "failed", "skipped"))
    cells = np.array([*map(functools.partial(_cell, digits=digits), *fields)])

    def labels(names: list[Any], otherwise: str) -> Any:
        levels = [pandas.Index(found[name].values, name=name) for name in names] or [pandas.Index([otherwise])]
        return levels[0] if len(levels) == 1 else pandas.MultiIndex.from_product(levels)

    index = labels(down, "")
    return TextFrame(cells.reshape(len(index), -1), index, labels(across, chosen.name))

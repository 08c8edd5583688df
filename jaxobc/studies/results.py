"""A sweep's moments as a labelled xarray Dataset."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxobc.studies.moments import series
from jaxobc.studies.study import Study, totals

if TYPE_CHECKING:
    import xarray


def labelled(table: np.ndarray, study: Study, trials: int, attributes: dict[str, Any]) -> "xarray.Dataset":
    import xarray  # slow to import

    error, estimate, deviation = series(table)
    by_rule = {
        "error_mean": (error.average(), "mean true error"),
        "error_sd": (error.sd(), "standard deviation of the true error"),
        "error_stderr": (error.stderr(), "standard error of error_mean"),
        "failed": (trials - error.count.astype(np.int64), "trials left out because they failed"),
    }
    by_estimator = {
        "estimate_mean": (estimate.average(), "mean error estimate"),
        "estimate_stderr": (estimate.stderr(), "standard error of estimate_mean"),
        "estimate_bias": (deviation.average(), "mean of estimate less true error"),
        "estimate_bias_stderr": (deviation.stderr(), "standard error of estimate_bias"),
        "estimate_rms": (deviation.rms(), "root mean square of estimate less true error"),
        "estimate_failed": (trials - estimate.count.astype(np.int64), "trials without an estimate and its error"),
    }
    coordinates: dict[str, Any] = {"rule": np.array(list(study.rules), object), "n": totals(study)}
    groups: dict[tuple[str, ...], Any] = {("rule", "n"): by_rule}
    if study.estimators:
        coordinates["estimator"] = np.array(list(study.estimators), object)
        groups["rule", "estimator", "n"] = by_estimator
    variables = {
        name: (dimensions, values, {"long_name": meaning})
        for dimensions, group in groups.items()
        for name, (values, meaning) in group.items()
    }
    return xarray.Dataset(variables, coordinates, {"trials": trials} | attributes)

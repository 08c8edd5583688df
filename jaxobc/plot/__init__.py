"""Plots in matplotlib. Each draws on the axis `ax`, or on a new figure's, and returns it."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("jaxobc.plot needs matplotlib: install jaxobc[plot].", name="matplotlib") from error

from jaxobc.plot._densities import densities
from jaxobc.plot._forecast import forecast
from jaxobc.plot._heat_map import heat_map
from jaxobc.plot._history import history
from jaxobc.plot._left_out import calibration, left_out_roc
from jaxobc.plot._posterior import error_posterior
from jaxobc.plot._regions import regions
from jaxobc.plot._results import errors, estimates
from jaxobc.plot._roc import roc
from jaxobc.plot._trials import deviations, scatter

__all__ = [
    "calibration",
    "densities",
    "deviations",
    "error_posterior",
    "errors",
    "estimates",
    "forecast",
    "heat_map",
    "history",
    "left_out_roc",
    "regions",
    "roc",
    "scatter",
]

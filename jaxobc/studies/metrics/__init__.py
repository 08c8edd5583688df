"""Further values of each trial, for a study's ``metrics=``."""

from jaxobc.studies.metrics._posterior import conditional_mse, interval_coverage
from jaxobc.studies.metrics._selection import selected
from jaxobc.studies.metrics._truth import bayes_error

__all__ = ["bayes_error", "conditional_mse", "interval_coverage", "selected"]

"""Further values of each trial, for a study's ``metrics=``."""

from jaxobc.studies.metrics._auc import auc, auc_deviation, bayesian_auc, cross_validated_auc, empirical_auc
from jaxobc.studies.metrics._posterior import conditional_mse, interval_coverage
from jaxobc.studies.metrics._probabilities import brier, log_loss
from jaxobc.studies.metrics._truth import bayes_error, selected

__all__ = [
    "auc",
    "auc_deviation",
    "bayes_error",
    "bayesian_auc",
    "brier",
    "conditional_mse",
    "cross_validated_auc",
    "empirical_auc",
    "interval_coverage",
    "log_loss",
    "selected",
]

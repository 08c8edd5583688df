"""The tags and fields under which the estimator's parts are pickled."""

from jaxobc.empirical.counts import LogCounts
from jaxobc.empirical.folds import LeftOut
from jaxobc.empirical.indicators import Indicators
from jaxobc.empirical.posteriors import ErrorPosterior
from jaxobc.empirical.predictions import Predictions
from jaxobc.storage.tags import pin

pin(ErrorPosterior, "ErrorPosterior", "weights means variances least most counted")
pin(LogCounts, "LogCounts", "means scaled floor")
pin(Indicators, "Indicators", "places common fewest")
pin(Predictions, "Predictions", "y weights scores are_probabilities called decided loss effects reweighting folds")
pin(LeftOut, "LeftOut", "log_densities y weights entries deflated")

"""The tags and fields under which what a fitted estimator holds is pickled."""

from jaxobc.sklearn._classifier import OptimalBayesianClassifier
from jaxobc.sklearn._fits import BlendFit, Fit, Recipe
from jaxobc.sklearn._selector import BayesianFeatureSelector
from jaxobc.sklearn._tables import Table
from jaxobc.storage.tags import pin, pin_with_state

_FIT = "prior posterior selected usable check log_counts limits indicators"

pin(Table, "sklearn.Table", "X y weights classes groups")
pin(
    Recipe,
    "sklearn.Recipe",
    "prior c sampling covariance shared select blends counts ignored preselected categorical",
    dropped=("imputes",),
)
pin(Fit, "sklearn.Fit", _FIT)
pin(BlendFit, "sklearn.BlendFit", _FIT)
pin_with_state(OptimalBayesianClassifier, "sklearn.OptimalBayesianClassifier", "_table _fit _loss _recipe _cache")
pin_with_state(BayesianFeatureSelector, "sklearn.BayesianFeatureSelector")

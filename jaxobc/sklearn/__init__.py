"""scikit-learn estimators. They compute in float64, and leave JAX's settings as they are."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("jaxobc.sklearn needs scikit-learn: install jaxobc[sklearn].", name="sklearn") from error

from jaxobc.sklearn import _tags  # noqa: F401 (it says how the estimators are pickled)
from jaxobc.sklearn._checks import ModelCheckWarning
from jaxobc.sklearn._classifier import OptimalBayesianClassifier
from jaxobc.sklearn._pipelines import report
from jaxobc.sklearn._selector import BayesianFeatureSelector

__all__ = ["BayesianFeatureSelector", "ModelCheckWarning", "OptimalBayesianClassifier", "report"]

"""Optimal Bayesian classification in JAX (Dalton and Dougherty, 2013)."""

from jaxobc.base.protocols import Classifier, Model, Population
from jaxobc.base.types import Estimate
from jaxobc.base.version import VERSION as __version__
from jaxobc.classifiers.bayes import bayes_classifier
from jaxobc.classifiers.polynomial import linear_classifier
from jaxobc.classifiers.queries import discriminant, predict
from jaxobc.inference.classification import optimal_classifier, predict_log_proba, predict_proba
from jaxobc.inference.estimation import estimate_error
from jaxobc.models.gaussian.factory import gaussian_model
from jaxobc.models.operations import draw_population, effective, log_evidence, update
from jaxobc.populations.gaussian import gaussian_population
from jaxobc.populations.queries import log_density
from jaxobc.populations.sampling import draw_sample
from jaxobc.risk.errors import bayes_error, true_error
from jaxobc.studies import estimators, rules
from jaxobc.studies.dataset import Dataset
from jaxobc.studies.simulation import simulate
from jaxobc.studies.study import Study
from jaxobc.studies.sweeps import sweep

__all__ = [
    "Classifier",
    "Dataset",
    "Estimate",
    "Model",
    "Population",
    "Study",
    "__version__",
    "bayes_classifier",
    "bayes_error",
    "discriminant",
    "draw_population",
    "draw_sample",
    "effective",
    "estimate_error",
    "estimators",
    "gaussian_model",
    "gaussian_population",
    "linear_classifier",
    "log_density",
    "log_evidence",
    "optimal_classifier",
    "predict",
    "predict_log_proba",
    "predict_proba",
    "rules",
    "simulate",
    "sweep",
    "true_error",
    "update",
]

"""Optimal Bayesian classification in JAX (Dalton and Dougherty, 2013)."""

import importlib as _importlib
import typing as _typing

from jaxobc.base.fields import field
from jaxobc.base.spaces import Bins, Counts, Reals
from jaxobc.base.types import Estimate, Interval
from jaxobc.base.version import VERSION as __version__
from jaxobc.classifiers.bayes import bayes_classifier
from jaxobc.classifiers.function import function_classifier
from jaxobc.classifiers.polynomial import linear_classifier, quadratic_classifier
from jaxobc.classifiers.queries import discriminant, predict
from jaxobc.classifiers.regions import decision_boundary
from jaxobc.classifiers.selected import selected_features
from jaxobc.classifiers.thresholded import with_threshold
from jaxobc.empirical import tags as _empirical_tags  # noqa: F401
from jaxobc.inference.auc import auc, auc_interval, auc_rms
from jaxobc.inference.best_linear import best_linear_classifier
from jaxobc.inference.classification import optimal_classifier, predict_log_proba, predict_proba
from jaxobc.inference.diagnostic import DiagnosticRates, diagnostic_intervals, diagnostic_rates
from jaxobc.inference.estimation import class_errors, confusion_matrix, estimate_error
from jaxobc.inference.features import feature_log_odds
from jaxobc.inference.forecast import Forecast, forecast
from jaxobc.inference.label_gain import label_gain
from jaxobc.inference.mocu import mocu
from jaxobc.inference.model_check import ModelCheck, check_model
from jaxobc.inference.robust import intrinsically_robust_classifier, minimax_classifier, model_constrained_classifier
from jaxobc.inference.roc import ROC, roc, roc_interval
from jaxobc.inference.sample_size import sample_size
from jaxobc.inference.separation import with_bayes_error
from jaxobc.inference.thresholds import neyman_pearson_classifier, threshold
from jaxobc.inference.trust import CollapseWarning, error_interval, estimate_mse, estimate_rms
from jaxobc.models.counts.categorical import categorical_model
from jaxobc.models.counts.lognormal import poisson_lognormal_model
from jaxobc.models.counts.multinomial import multinomial_model
from jaxobc.models.counts.negative_binomial import negative_binomial_model
from jaxobc.models.counts.poisson import poisson_model
from jaxobc.models.discrete import discrete_model
from jaxobc.models.drawn import drawn_model
from jaxobc.models.finite import finite_model
from jaxobc.models.gaussian.calibration import calibrated_model
from jaxobc.models.gaussian.factory import gaussian_model, noninformative_model
from jaxobc.models.mappings import marginal, project, transform
from jaxobc.models.mixture import mixture_model
from jaxobc.models.monte_carlo import MonteCarloWarning
from jaxobc.models.operations import draw_population, effective, log_evidence, update
from jaxobc.models.transfer.factory import transfer_prior
from jaxobc.models.transfer.power import power_prior
from jaxobc.populations.bijectors.affine import affine
from jaxobc.populations.bijectors.base import Bijector
from jaxobc.populations.bijectors.custom import bijector
from jaxobc.populations.bijectors.johnson import johnson, log_scale
from jaxobc.populations.bijectors.johnson_moments import johnson_from_moments
from jaxobc.populations.conditional import conditional_population
from jaxobc.populations.counts.categorical import categorical_population
from jaxobc.populations.counts.lognormal import poisson_lognormal_population
from jaxobc.populations.counts.multinomial import multinomial_population
from jaxobc.populations.counts.poisson import negative_binomial_population, poisson_population
from jaxobc.populations.discrete import discrete_population
from jaxobc.populations.exposed import at_exposure
from jaxobc.populations.gaussian import gaussian_population
from jaxobc.populations.mixture import mixture_population
from jaxobc.populations.queries import log_density
from jaxobc.populations.sampling import draw_sample
from jaxobc.populations.structures import block_diagonal, diagonal, low_rank
from jaxobc.populations.student import student_population
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.protocols.noise import NormalNoise, UniformNoise
from jaxobc.risk.errors import bayes_error, true_error
from jaxobc.storage import moved as _moved
from jaxobc.storage.saving import load, save
from jaxobc.storage.structure import register
from jaxobc.studies import estimators, metrics, policies, rules
from jaxobc.studies.dataset import Dataset
from jaxobc.studies.gaps import with_gaps
from jaxobc.studies.kernel import Trials
from jaxobc.studies.replay import replay
from jaxobc.studies.sequential import SequentialStudy
from jaxobc.studies.shifts import with_label_noise, with_training
from jaxobc.studies.simulation import simulate
from jaxobc.studies.study import Study
from jaxobc.studies.sweeps.driver import sweep
from jaxobc.studies.sweeps.merging import merge
from jaxobc.studies.sweeps.stopping import ToleranceWarning
from jaxobc.studies.sweeps.tables import to_table
from jaxobc.studies.two_domains import two_domains
from jaxobc.tuning import knowledge, objectives
from jaxobc.tuning import tags as _tuning_tags  # noqa: F401 (it says how those types are pickled)
from jaxobc.tuning.constraints import constrain, log_jacobian, unconstrain
from jaxobc.tuning.knowledge._prior import knowledge_prior
from jaxobc.tuning.loop import Tuned, tune

__all__ = [
    "ROC",
    "Bijector",
    "Bins",
    "Classifier",
    "CollapseWarning",
    "Counts",
    "Dataset",
    "DiagnosticRates",
    "Estimate",
    "Forecast",
    "Interval",
    "Model",
    "ModelCheck",
    "MonteCarloWarning",
    "NormalNoise",
    "Population",
    "Reals",
    "SequentialStudy",
    "Study",
    "ToleranceWarning",
    "Trials",
    "Tuned",
    "UniformNoise",
    "__version__",
    "affine",
    "at_exposure",
    "auc",
    "auc_interval",
    "auc_rms",
    "bayes_classifier",
    "bayes_error",
    "best_linear_classifier",
    "bijector",
    "block_diagonal",
    "calibrated_model",
    "categorical_model",
    "categorical_population",
    "check_model",
    "class_errors",
    "conditional_population",
    "confusion_matrix",
    "constrain",
    "decision_boundary",
    "diagnostic_intervals",
    "diagnostic_rates",
    "diagonal",
    "discrete_model",
    "discrete_population",
    "discriminant",
    "draw_population",
    "draw_sample",
    "drawn_model",
    "effective",
    "error_interval",
    "estimate_error",
    "estimate_mse",
    "estimate_rms",
    "estimators",
    "feature_log_odds",
    "field",
    "finite_model",
    "forecast",
    "function_classifier",
    "gaussian_model",
    "gaussian_population",
    "intrinsically_robust_classifier",
    "johnson",
    "johnson_from_moments",
    "knowledge",
    "knowledge_prior",
    "label_gain",
    "linear_classifier",
    "load",
    "log_density",
    "log_evidence",
    "log_jacobian",
    "log_scale",
    "low_rank",
    "marginal",
    "merge",
    "metrics",
    "minimax_classifier",
    "mixture_model",
    "mixture_population",
    "mocu",
    "model_constrained_classifier",
    "multinomial_model",
    "multinomial_population",
    "negative_binomial_model",
    "negative_binomial_population",
    "neyman_pearson_classifier",
    "noninformative_model",
    "objectives",
    "optimal_classifier",
    "poisson_lognormal_model",
    "poisson_lognormal_population",
    "poisson_model",
    "poisson_population",
    "policies",
    "power_prior",
    "predict",
    "predict_log_proba",
    "predict_proba",
    "project",
    "quadratic_classifier",
    "register",
    "replay",
    "roc",
    "roc_interval",
    "rules",
    "sample_size",
    "save",
    "selected_features",
    "simulate",
    "student_population",
    "sweep",
    "threshold",
    "to_table",
    "transfer_prior",
    "transform",
    "true_error",
    "tune",
    "two_domains",
    "unconstrain",
    "update",
    "with_bayes_error",
    "with_gaps",
    "with_label_noise",
    "with_threshold",
    "with_training",
]

_moved.keep_old_paths()

if _typing.TYPE_CHECKING:
    from jaxobc import plot as plot
    from jaxobc import sklearn as sklearn
    from jaxobc import testing as testing
else:

    def __getattr__(name: str) -> object:
        """The fronts need extras, so they are imported on first use."""
        if name in ("plot", "sklearn", "testing"):
            return _importlib.import_module(f"jaxobc.{name}")
        raise AttributeError(f"module 'jaxobc' has no attribute {name!r}")

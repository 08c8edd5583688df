"""Error estimators. Each maps ``(key, rule, classifier, X, y, weights, loss)`` to an `Estimate`."""

from jaxobc.studies.estimators._bayesian import bayesian
from jaxobc.studies.estimators._bolstered import bolstered
from jaxobc.studies.estimators._calibrated import calibrated
from jaxobc.studies.estimators._counting import resubstitution
from jaxobc.studies.estimators._resampling import bootstrap, bootstrap632, cross_validation, leave_one_out

__all__ = [
    "bayesian",
    "bolstered",
    "bootstrap",
    "bootstrap632",
    "calibrated",
    "cross_validation",
    "leave_one_out",
    "resubstitution",
]

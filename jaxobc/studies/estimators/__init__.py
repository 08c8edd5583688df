"""Error estimators. Each maps ``(key, rule, classifier, X, y, weights, loss)`` to an `Estimate`."""

from jaxobc.studies.estimators._bayesian import bayesian

__all__ = ["bayesian"]

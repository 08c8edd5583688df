"""Any scikit-learn classifier as a rule."""

import dataclasses
import hashlib
import inspect
import types
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.functions import lasting_text, outer_values
from jaxobc.base.protocols import Classifier, Sample
from jaxobc.base.types import pytree, static
from jaxobc.classifiers.host import HostClassifier
from jaxobc.studies.protocols import Rule
from jaxobc.studies.rules._sample import SampleRule


def _settings(value: Any) -> Any:
    """An estimator's parameters in full, as plain values. Its own repr is cut short."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        return type(value).__name__, _settings(value.get_params(deep=False))
    if isinstance(value, dict):
        return [(name, _settings(each)) for name, each in value.items()]
    if isinstance(value, list | tuple | np.ndarray):
        return [_settings(each) for each in value]
    if isinstance(value, types.CodeType):
        return hashlib.sha256(value.co_code).hexdigest()[:16], value.co_names, _settings(value.co_consts)
    if isinstance(value, types.FunctionType) and not str(value.__module__).startswith(("sklearn.", "numpy", "scipy.")):
        read = (
            getattr(each, "__name__", each) if callable(each) or inspect.ismodule(each) else each
            for each in outer_values(value)
        )
        return value.__name__, _settings(value.__code__), _settings(list(read))
    return getattr(value, "__name__", value) if callable(value) else value


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """Fits a fresh copy of an estimator, seeded from the rule's key wherever its own seed is None."""

    estimator: Any

    def __str__(self) -> str:
        return lasting_text(_settings(self.estimator))

    def __call__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int, x: np.ndarray) -> np.ndarray:
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        estimator, X = clone(self.estimator), X.reshape(len(X), x.shape[1])
        unseeded = [name for name, value in estimator.get_params().items() if value is None]
        estimator.set_params(**{name: seed for name in unseeded if name.rpartition("__")[2] == "random_state"})
        if (weights % 1 == 0).all():
            rows = np.repeat(np.arange(len(y)), weights.astype(int))
            return estimator.fit(X[rows], y[rows]).predict(x)
        if not has_fit_parameter(estimator, "sample_weight"):
            raise ValueError(f"A {type(estimator).__name__} takes no sample_weight, so the weights must be whole.")
        rows = np.flatnonzero(weights)
        return estimator.fit(X[rows], y[rows], sample_weight=weights[rows]).predict(x)


@pytree
class HostRule(SampleRule):
    learner: Learner = static()
    on_host = True

    def check_truth(self, name: str, truth: Any) -> None:
        """A bin serves as one feature."""

    def requirements(self, sample: Sample) -> str:
        return "finite weights"

    def fit(self, key: Array | None, sample: Sample, loss: Array | None) -> Classifier:
        seed = jnp.uint32(0) if key is None else jax.random.bits(key, (), jnp.uint32)
        return HostClassifier(sample, seed, self.learner)


def sklearn(estimator: Any) -> Rule:
    """Any scikit-learn classifier or pipeline, fitted in Python for each sample: about a millisecond a trial.

    It ignores the loss. A `ValueError` from fitting or predicting fails the trial. Whole weights repeat rows, and
    others are passed as ``sample_weight``. A study also takes the bare estimator in place of this rule.
    """
    from sklearn.base import clone, is_classifier

    checks.require(
        not isinstance(estimator, type) and hasattr(estimator, "get_params") and is_classifier(estimator),
        f"estimator must be a scikit-learn classifier, such as SVC(), not {estimator!r}.",
    )
    learner, X = Learner(clone(estimator)), np.random.default_rng(0).random((20, 2))
    try:
        with warnings.catch_warnings(action="ignore"):
            learner(X, np.arange(20) % 2, np.ones(20), 0, X)
    except Exception as error:
        if isinstance(error, ValueError) and isinstance(error, TypeError):  # a bad parameter, whatever the data
            raise ValueError(str(error)) from None
    return HostRule(None, learner)

"""Any scikit-learn classifier as a rule."""

import contextlib
import dataclasses
import functools
import inspect
import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.functions import is_installed_module, lasting_text
from jaxobc.base.samples import Sample
from jaxobc.base.types import pytree, static
from jaxobc.classifiers.host import HostClassifier
from jaxobc.compiler.programs import array_digest
from jaxobc.protocols import Classifier
from jaxobc.studies.protocols import Rule
from jaxobc.studies.rules._sample import SampleRule

_PROBES = 512  # points at which a learner with a user's code is asked for labels


def _settings(value: Any) -> Any:
    """An estimator's parameters, as every release's digests have them. Only `contents_digest` sees into objects."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        return type(value).__name__, _settings(value.get_params(deep=False))
    if isinstance(value, dict):
        return [(name, _settings(each)) for name, each in value.items()]
    if isinstance(value, list | tuple | np.ndarray):
        return [_settings(each) for each in value]
    return getattr(value, "__name__", value) if callable(value) else value


def _is_users_code(value: Any) -> bool:
    """Whether a parameter is, or is an instance of, something that is neither built in nor installed."""
    if isinstance(value, functools.partial):
        return any(map(_is_users_code, (value.func, *value.args, *value.keywords.values())))
    owner = value if inspect.isroutine(value) or inspect.isclass(value) else type(value)
    return not is_installed_module(getattr(owner, "__module__", None) or "builtins")


def _rounded_digest(value: Any) -> str:
    """The last digits of a double differ between processors."""
    array = np.asarray(value)
    with np.errstate(over="ignore"):
        return array_digest(array.astype(np.float32)) if array.dtype.kind in "biuf" else lasting_text(value)


def probe_values(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Positive numbers of many sizes."""
    return rng.lognormal(0, 2, shape)


@dataclasses.dataclass(frozen=True, eq=False)
class SklearnLearner:
    """Fits a fresh copy of an estimator, seeded from the rule's key wherever its own seed is None."""

    estimator: Any

    def __str__(self) -> str:
        return lasting_text(_settings(self.estimator))

    @property
    def holds_users_code(self) -> bool:
        return any(map(_is_users_code, [self.estimator, *self.estimator.get_params().values()]))

    def fingerprint(self, sample: Sample) -> str:
        """Users' code cannot be traced, so it is known by what it gives on two fixed samples of this one's shape."""
        if not self.holds_users_code:
            return str(self)
        return str(self) + "".join(map(_rounded_digest, jax.tree.leaves(self._probed(sample))))

    def _probed(self, sample: Sample) -> list[Any]:
        """What it, and each of a user's functions among its parameters, gives on those samples."""
        from sklearn.base import clone

        seen: list[Any] = []

        def recorded(function: Any) -> Any:
            @functools.wraps(function)
            def call(*arguments: Any, **options: Any) -> Any:
                seen.append(result := function(*arguments, **options))
                return result

            return call

        parameters = self.estimator.get_params()
        recorders = {
            name: recorded(each) for name, each in parameters.items() if callable(each) and _is_users_code(each)
        }
        learner = SklearnLearner(clone(self.estimator).set_params(**recorders))
        rng = np.random.default_rng(0)
        rows = max(len(sample.y), 4 * sample.classes)
        shape = rows + _PROBES, math.prod(sample.space.shape)
        y = np.arange(rows) % sample.classes
        sizes = probe_values(rng, shape) if sample.bins is None else rng.integers(sample.bins, size=shape)
        for X in (sizes, rng.normal(size=shape) * np.sqrt(sizes)):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                seen.append(learner(X[:rows], y, np.ones(rows), 0, X[rows:]))
        return seen

    def _fitted(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int, features: int) -> Any:
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        estimator = clone(self.estimator)
        X = X.reshape(len(X), features)
        unseeded = [name for name, value in estimator.get_params().items() if value is None]
        estimator.set_params(**{name: seed for name in unseeded if name.rpartition("__")[2] == "random_state"})
        if (weights % 1 == 0).all():
            rows = np.repeat(np.arange(len(y)), weights.astype(int))
            return estimator.fit(X[rows], y[rows])
        if not has_fit_parameter(estimator, "sample_weight"):
            raise ValueError(f"A {type(estimator).__name__} takes no sample_weight, so the weights must be whole.")
        rows = np.flatnonzero(weights)
        return estimator.fit(X[rows], y[rows], sample_weight=weights[rows])

    def __call__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int, x: np.ndarray) -> np.ndarray:
        return self._fitted(X, y, weights, seed, x.shape[1]).predict(x)

    def require_probabilities(self) -> None:
        if not hasattr(self.estimator, "predict_proba"):
            raise ValueError(
                f"This {type(self.estimator).__name__} has no predict_proba, and so no class probabilities. Wrap it in "
                "scikit-learn's CalibratedClassifierCV."
            )

    def log_probabilities(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int, x: np.ndarray, classes: int
    ) -> np.ndarray:
        """A class with no row has probability 0. Features go in float64, or small probabilities would round to 0."""
        X, x = (each.astype(float) if each.dtype.kind == "f" else each for each in (X, x))
        fitted = self._fitted(X, y, weights, seed, x.shape[1])
        logs = np.full((len(x), classes), -np.inf)
        with np.errstate(divide="ignore"):
            has_logs = hasattr(fitted, "predict_log_proba")
            logs[:, fitted.classes_] = fitted.predict_log_proba(x) if has_logs else np.log(fitted.predict_proba(x))
        return logs


Learner = SklearnLearner  # the name under which pickles of 0.1.0 hold it


@pytree
class HostRule(SampleRule):
    learner: SklearnLearner = static()
    on_host = True

    @property
    def holds_users_code(self) -> bool:
        return self.learner.holds_users_code

    def check_truth(self, name: str, truth: Any) -> None:
        """A bin serves as one feature."""

    def require_probabilities(self) -> None:
        self.learner.require_probabilities()

    def requirements(self, sample: Sample) -> str:
        return "finite weights"

    def fit(self, key: Array | None, sample: Sample, loss: Array | None) -> Classifier:
        seed = jnp.uint32(0) if key is None else jax.random.bits(key, (), jnp.uint32)
        return HostClassifier(sample, seed, self.learner)


def sklearn(estimator: Any) -> Rule:
    """Any scikit-learn classifier or pipeline, as a rule.

    A study also takes the bare estimator in place of this rule. It is fitted in Python, on one device, so it is far
    slower than the library's rules. It ignores the loss, and is seeded from the trial unless it has a seed. A
    `ValueError` from fitting or predicting fails the trial. Whole weights repeat rows, and others are passed as
    ``sample_weight``.

    It has probabilities if the estimator has ``predict_proba``. They come from a fit in float64, and a class with no
    training row gets 0.

    Examples:
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = [[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]
        >>> obc.predict(obc.rules.sklearn(GaussianNB())(None, X, y), [[1.5], [2.5]]).tolist()
        [0, 1]
    """
    from sklearn.base import clone, is_classifier

    checks.require(
        not isinstance(estimator, type) and hasattr(estimator, "get_params") and is_classifier(estimator),
        f"estimator must be a scikit-learn classifier, such as SVC(), not {estimator!r}.",
    )
    learner = SklearnLearner(clone(estimator))
    X = np.random.default_rng(0).random((20, 2))
    try:
        with warnings.catch_warnings(action="ignore"):
            learner(X, np.arange(20) % 2, np.ones(20), 0, X)
    except Exception as error:
        if isinstance(error, ValueError) and isinstance(error, TypeError):  # a bad parameter, whatever the data
            raise ValueError(str(error)) from None
    return HostRule(None, learner)

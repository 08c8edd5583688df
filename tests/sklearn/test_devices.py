"""The estimators make arrays on their own device alone."""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.base import clone

import jaxobc as obc
from jaxobc.sklearn import BayesianFeatureSelector, OptimalBayesianClassifier, _fits, _tables
from tests import oracle

X, Y = oracle.random_sample(30, 2, 2)
pytestmark = pytest.mark.filterwarnings("ignore::jaxobc.sklearn.ModelCheckWarning")


def absent_default():
    """Any array that is made on the default device raises, even one that is dropped at once."""
    return jax.default_device("tpu")


def own_prior():
    return obc.gaussian_model(nu=1, m=jnp.zeros((2, 2)), kappa=5, S=2)


def use(estimator):
    if isinstance(estimator, BayesianFeatureSelector):
        return [estimator.transform(X)]
    errors = estimator.error_, estimator.error_rms_, estimator.error_interval()
    models = estimator.prior_, estimator.posterior_
    return [estimator.predict(X), estimator.predict_proba([[np.nan, 1]]), errors, models]


@pytest.mark.parametrize(
    "make",
    [
        BayesianFeatureSelector,
        lambda: OptimalBayesianClassifier(select=1, c=jnp.array([0.4, 0.6])),
        lambda: OptimalBayesianClassifier(own_prior(), loss=1 - jnp.eye(2)),
    ],
    ids=["selector", "learned prior", "own prior"],
)
def test_a_worker_leaves_the_default_device_alone(make):
    sent = pickle.dumps(make())
    with absent_default():
        with pytest.raises(RuntimeError, match="tpu"):
            jax.random.key(0)
        fitted = clone(pickle.loads(sent)).fit(X, Y)
        results = jax.tree.leaves(use(fitted))
        np.testing.assert_equal(jax.tree.leaves(use(pickle.loads(pickle.dumps(fitted)))), results)
    assert not any(isinstance(leaf, jax.Array) for leaf in results)


@pytest.mark.parametrize(("device", "default", "expected"), [(None, 1, 0), ("cpu", 1, 0), ("cpu:1", 0, 1)])
def test_the_device_survives_clone_and_pickle_and_gets_the_arrays(device, default, expected, monkeypatch):
    seen = []

    def watch(module, name):
        def watched(*arguments):
            seen.append((result := function(*arguments)).devices())
            return result

        function = getattr(module, name)
        monkeypatch.setattr(module, name, watched)

    def copied(estimator):
        copy = pickle.loads(pickle.dumps(clone(estimator)))
        assert copy.get_params()["device"] == device
        return copy

    watch(_tables, "log_bayes_factors")
    watch(_fits, "at_points")
    with jax.default_device(jax.devices("cpu")[default]):
        copied(BayesianFeatureSelector(device=device)).fit(X, Y)
        copied(OptimalBayesianClassifier(own_prior(), check_level=None, device=device)).fit(X, Y).predict(X)
    assert seen == [{jax.devices("cpu")[expected]}] * 2


@pytest.mark.parametrize(
    ("device", "message"),
    [("tpu", "no device 'tpu'"), ("cpu:9", "no device"), ("cpu:-1", "must be"), ("", "must be"), (0, "must be")],
)
def test_a_device_that_is_not_there_is_refused(device, message):
    for kind in (BayesianFeatureSelector, OptimalBayesianClassifier):
        with pytest.raises(ValueError, match=message):
            kind(device=device).fit(X, Y)


def test_without_a_cpu_among_jaxs_platforms_the_default_is_its_first_device(monkeypatch):
    def local_devices(backend=None):
        assert backend is None
        return jax.devices("cpu")[1:]

    settings = jax.config.values | {"jax_platforms": "cuda"}
    monkeypatch.setattr(type(jax.config), "values", settings)
    monkeypatch.setattr(jax, "local_devices", local_devices)
    with BayesianFeatureSelector()._computing():
        assert jnp.zeros(1).devices() == {jax.devices("cpu")[1]}


@pytest.mark.parametrize("name", ["estimator", "estimator-select"])
def test_a_released_estimator_has_the_default_device(name):
    with absent_default():
        old = pickle.loads((Path(__file__).parent.parent / "stored" / "0.1.0" / f"{name}.pickle").read_bytes())
        assert clone(old).get_params()["device"] is None and "device" not in repr(old)
        expected = old.predict_proba(points := np.ones((1, old.n_features_in_)))
        np.testing.assert_array_equal(old.set_params(device="cpu").predict_proba(points), expected)

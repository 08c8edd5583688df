"""The library inside a user's mesh with explicit axes, which is what ``jax.make_mesh`` gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray

import jaxobc as obc
from jaxobc.compiler.meshes import with_automatic_axes
from jaxobc.sklearn import OptimalBayesianClassifier
from jaxobc.testing import check
from tests import oracle
from tests.test_derivative_harness import NOT_AT_THE_EDGE, REFUSED, RIGHT

pytestmark = pytest.mark.usefixtures("always_unrolled")

CASES = RIGHT | NOT_AT_THE_EDGE | REFUSED


def mesh():
    return jax.make_mesh((2,), ("sets",), devices=jax.devices("cpu"))


def prior(side=2):
    return obc.gaussian_model(nu=2, m=np.outer([0, 0.5], np.ones(side)), dof=5, S=2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_every_function_traces_over_a_sharded_batch(x64, name):
    with jax.set_mesh(mesh()):
        results = jax.jit(jax.vmap(CASES[name])).trace(jax.device_put(np.array([0.13, 0.2]), jax.P("sets"))).out_info
    assert {leaf.shape[0] for leaf in jax.tree.leaves(results)} == {2}


@pytest.mark.exhaustive
def test_the_gradient_of_a_finite_models_rms_over_a_sharded_batch():
    finite = obc.finite_model([obc.gaussian_population(mean=[[0], [gap]], cov=1) for gap in (1, 2, 3)])

    def rms(X):
        return obc.estimate_rms(obc.update(finite, X, np.arange(2)), obc.linear_classifier([1], -1)).value

    slopes = jax.jit(jax.vmap(jax.grad(rms)))
    sets = np.array([[[0], [1]], [[0], [2]]], "f4")
    plain = slopes(sets)
    with jax.set_mesh(mesh()):
        np.testing.assert_allclose(slopes(jax.device_put(sets, jax.P("sets"))), plain, atol=1e-6)


@pytest.mark.parametrize(("gradient", "is_set"), [(False, True), pytest.param(True, False, marks=pytest.mark.slow)])
def test_a_sampled_error_of_sharded_data_sets(key, gradient, is_set):
    def estimate(model, X, key):
        return obc.estimate_error(obc.update(model, X, np.arange(8) % 2), key=key, samples=32).value

    each = (lambda *given: jax.grad(estimate)(*given).m) if gradient else estimate
    batch = jax.jit(jax.vmap(each, (None, 0, 0)))
    data = np.random.default_rng(0).normal(size=(64, 8, 12)).astype("f4"), jax.random.split(key, 64)
    plain, sharded = batch(prior(12), *data), jax.device_put(data, jax.NamedSharding(mesh(), jax.P("sets")))
    with jax.set_mesh(mesh() if is_set else None):
        results = batch(prior(12), *sharded)
    assert results.sharding.spec[0] == "sets"
    np.testing.assert_allclose(results, plain, atol=1e-5)


@pytest.mark.slow
def test_a_sweep_and_its_file_are_the_same_inside_and_outside(tmp_path):
    def swept(trials, **options):
        model, slope = prior(1), jnp.ones(1)
        rules = {"obc": obc.rules.optimal(model), "own": lambda *_: obc.linear_classifier(slope, -0.2)}
        study = obc.Study(truth=model, rules=rules, sizes=[4], samples=16)
        return obc.sweep(jax.random.key(0), study, trials, **options)

    with jax.set_mesh(mesh()):
        swept(20, out=tmp_path / "a.nc")
    xarray.testing.assert_allclose(swept(40, out=tmp_path / "a.nc"), swept(40), rtol=1e-5)


@pytest.mark.parametrize("name", ["calibrated_model", "marginal"])
def test_a_sharded_batch_of_feature_indices(name):
    X, y = np.random.default_rng(0).normal(size=(8, 9)).astype("f4"), np.arange(8) % 2
    given, indices = ((X, y) if name == "calibrated_model" else (prior(9),)), np.array([[0, 1], [2, 2]])
    with jax.set_mesh(mesh()):
        batch = jax.jit(jax.vmap(lambda each: getattr(obc, name)(*given, each).m))
        good, repeated = jax.device_get(batch(jax.device_put(indices, jax.P("sets"))))
    np.testing.assert_allclose(good, getattr(obc, name)(*given, [0, 1]).m, rtol=1e-5)
    assert np.isnan(repeated).all()


def test_sharded_points_and_a_function_that_reads_an_array_of_the_mesh():
    x = np.random.default_rng(0).normal(size=(6, 2)).astype("f4")
    with jax.set_mesh(mesh()):
        slope, sharded = jnp.array([1.0, -2.0]), jax.device_put(x, jax.P("sets"))
        decided = obc.predict(obc.function_classifier(lambda x: (slope * x).sum()), sharded)
        probabilities = obc.predict_proba(prior(), sharded)
    np.testing.assert_array_equal(decided, x @ [1, -2] > 0)
    np.testing.assert_allclose(probabilities, obc.predict_proba(prior(), x), rtol=1e-5)


@pytest.mark.parametrize("kind", ["scalar", "jitted", "traced", "host"])
def test_axes_stay_explicit_only_if_a_function_reads_an_array_of_the_mesh(kind):
    def call(slope, x):
        def scaled(x):
            return slope * x

        def run(function, x):
            is_explicit.append(bool(jax.sharding.get_abstract_mesh().explicit_axes))
            return function(x)

        return with_automatic_axes(run, jax.tree_util.Partial(jax.jit(scaled) if kind == "jitted" else scaled), x)

    is_explicit = []
    with jax.set_mesh(mesh()):
        slope = {"scalar": jnp.array(2.0), "host": np.full(2, 2, "f4")}.get(kind, jnp.full(2, 2.0))
        x = jax.device_put(np.ones(2, "f4"), jax.P("sets"))
        result = jax.jit(call)(slope, x) if kind == "traced" else call(slope, x)
    np.testing.assert_array_equal(result, [2, 2])
    assert is_explicit[-1] == (kind != "host")


@pytest.mark.parametrize("given", [(), (jax.tree_util.Partial(lambda: 0),)])
def test_an_error_inside_a_mesh_comes_from_one_run(given):
    def refuse(*_):
        runs.append(None)
        raise ValueError("my own")

    runs = []
    with jax.set_mesh(mesh()), pytest.raises(ValueError, match="my own"):
        with_automatic_axes(refuse, jnp.ones(2), *given)
    assert len(runs) == 1


@pytest.mark.slow
def test_the_functions_that_run_on_the_host(tmp_path):
    X, y = oracle.random_sample(12)

    def results():
        obc.save(tmp_path / "a.npz", prior())
        tuned = obc.tune(obc.load(tmp_path / "a.npz"), obc.objectives.evidence(X, y), steps=3, progress=False)
        check(obc.discrete_population(p=[[0.2, 0.8], [0.5, 0.5]]), jax.random.key(0))
        estimator = OptimalBayesianClassifier(prior=prior(), check_level=None).fit(X, y)
        return tuned.model.m, estimator.predict_proba(X), obc.johnson_from_moments(0.5, 4).delta

    outside = results()
    with jax.set_mesh(mesh()):
        for one, other in zip(results(), outside, strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-4)

"""One policy picks the layout, from the device that a computation will run on. Here the host pretends to have a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from jaxobc.compiler import target
from jaxobc.compiler.calls import jit
from jaxobc.numerics import extremes
from jaxobc.numerics.linalg import dense
from jaxobc.studies.kernel import trial_summary


@pytest.fixture(autouse=True)
def _no_plan():
    """These tests choose their own layouts, even under --gpu-layout."""
    with target._planned(None):
        yield


@jit()
def laid_out_for_a_cpu(x):
    return x + int(target.is_cpu())


def test_cpu_devices_on_a_gpu_host_get_a_cpu_layout(key, monkeypatch):
    cpus, seen = jax.devices("cpu"), []
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert not laid_out_for_a_cpu(np.int32(0))
    assert laid_out_for_a_cpu(jax.device_put(np.int32(0), cpus[1]))
    for context in (lambda: jax.default_device(cpus[0]), lambda: jax.set_mesh(jax.sharding.Mesh(cpus, "i"))):
        with context():
            assert laid_out_for_a_cpu(np.int32(0))

    def rule(*_):
        seen.append(target.platform())
        return obc.function_classifier(lambda x: x)

    study = obc.Study(truth=obc.discrete_population(p=np.eye(2)), rules={"own": rule}, sizes=[1])
    seen.clear()
    obc.sweep(key, study, 1, devices=cpus)
    assert set(seen) == {"cpu"}


@pytest.mark.parametrize("host", ["cpu", "gpu"])
def test_a_forced_layout_wins_over_the_device(monkeypatch, host):
    cpu = jax.devices("cpu")[0]
    monkeypatch.setattr(jax, "default_backend", lambda: host)
    with target.planned_for("gpu"):
        assert not laid_out_for_a_cpu(jax.device_put(np.int32(0), cpu))
        for context in (jax.default_device(cpu), target.planned_for("cpu")):
            with context:
                assert not laid_out_for_a_cpu(np.int32(0))
        with target.replanned_for("cpu"):
            assert laid_out_for_a_cpu(np.int32(0))


@pytest.mark.parametrize(("side", "dtype"), [(1, "f4"), (2, "f4"), (5, "f4"), (7, "f8"), (12, "f4"), (20, "f8")])
def test_jacobi_rotations_find_graded_repeated_and_clustered_eigenvalues(x64, side, dtype):
    rng = np.random.default_rng(side)
    turns, values = np.linalg.qr(rng.normal(size=(64, side, side)))[0], rng.normal(size=(4, 16, side))
    values = np.concatenate(
        [values[0] * 10 ** rng.uniform(-8, 0, side), values[1].round(), 1 + values[2] / 1e4, values[3]]
    )
    matrices = ((turns * values[:, None]) @ turns.mT).astype(dtype)
    with target.planned_for("gpu"):
        found, vectors = map(np.asarray, dense.eigh(matrices))
    bound = 32 * np.finfo(dtype).eps
    assert (abs(found - np.sort(values)) <= bound * abs(values).max(1, keepdims=True)).all()
    assert (abs((vectors * found[:, None]) @ vectors.mT - matrices).max(1) <= bound * abs(values).max(1)[:, None]).all()
    assert abs(vectors.mT @ vectors - np.eye(side)).max() <= bound


def test_gram_schmidt_loops_give_the_rows_that_qr_does():
    wide = np.random.default_rng(0).normal(size=(3, 12, 24)).astype("f4")
    with target.planned_for("gpu"):
        looped = dense.orthonormal_rows(wide)
    q, r = np.linalg.qr(wide.mT)
    np.testing.assert_allclose(looped, q.mT * np.sign(r.diagonal(0, 1, 2))[..., None], atol=2e-6)


def test_a_tie_survives_divisions_that_are_two_units_off():
    def off(value, units):
        return (np.float32(value).view("i4") + np.int32(units)).view("f4")

    for count in range(2, 40):
        c, p = [off(1 / 3, -2), off(2 / 3, 2)], [off(2 / (count + 1), -2), off(1 / (count + 1), 2)]
        population = obc.discrete_population(c=c, p=np.stack([p, 1 - np.array(p)], 1))
        classifier = obc.bayes_classifier(population)
        assert obc.predict(classifier, 0) == 0 and obc.discriminant(classifier, 0) == 0


@pytest.mark.parametrize("count", [2, 20])
def test_the_slope_of_a_least_value_does_not_compare_it_with_itself(count):
    values = jnp.linspace(1, 2, count)[::-1]
    np.testing.assert_array_equal(jax.grad(extremes.lowest)(values), np.eye(count)[-1])
    assert jax.grad(lambda t: extremes.lowest(jnp.stack([t, 3 * t])))(0.0) == 2  # a tie takes the mean
    equations = jax.make_jaxpr(jax.grad(extremes.lowest))(values).eqns
    assert not any(each.primitive.name == "eq" and each.invars[0].aval.dtype.kind == "f" for each in equations)


def test_a_study_is_the_same_study_in_any_layout():
    """Or else a checkpoint from a CPU would not resume on a card."""
    truth = obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=1)
    study = obc.Study(truth=truth, rules={"own": lambda *given: obc.rules.lda()(*given)}, sizes=[8])
    usual = trial_summary(study)
    with target.planned_for("gpu"):
        assert trial_summary(study) == usual

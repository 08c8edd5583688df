"""Nothing hangs, working memory is bounded, and so is the compiled code that is kept."""

import gc
import itertools
import os
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from jaxobc.base.memory import spare_maps
from jaxobc.compiler import batching, cache, executables
from jaxobc.numerics import sums
from tests import oracle

pytestmark = pytest.mark.slow

SOLVING = """
import jax, jax.numpy as jnp, numpy as np, jaxobc as obc

def own(key, X, y, weights, loss):
    means = jnp.stack([jnp.average(X, 0, weights * (y == label)) for label in (0, 1)])
    scatter = (weights[:, None] * (X - means[y])).T @ (X - means[y])
    a = jnp.linalg.solve(scatter, means[1] - means[0])
    return obc.linear_classifier(a, -a @ means.mean(0))

truth = obc.gaussian_population(mean=np.outer([0, 0.5], np.ones(20)), cov=1)
study = obc.Study(truth=truth, rules={"own": own, "lda": obc.rules.lda()}, sizes=[60])
X, y = obc.draw_sample(jax.random.key(0), truth, (30, 30))
twice = lambda *each: obc.linear_classifier(own(*each).a + own(each[0], 2 * each[1], *each[2:]).a, 0)
for seed in range(10):
    obc.estimators.bootstrap(1000)(jax.random.key(seed), twice, own(None, X, y, 1.0 + 0 * y, None), X, y)
print(obc.sweep(jax.random.key(0), study, 20_000)["error_difference"].max().item())
"""


def test_a_users_rule_that_calls_lapack_finishes_on_every_core():
    settings = {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", SOLVING], env=os.environ | settings, capture_output=True, timeout=200)
    assert abs(float(done.stdout)) < 1e-5


def test_looped_lapack_gives_the_values_and_gradient_of_batched(key):
    def metric(key, trial):
        scatter = trial.X.T @ trial.X
        return (
            jnp.linalg.solve(scatter, trial.X[0]).sum()
            + jnp.linalg.eigvalsh(scatter)[0]
            + jnp.linalg.qr(trial.X)[1][0, 0]
        )

    def study(t, function):
        truth = obc.gaussian_population(mean=[[0, 0], [t, t]], cov=1)
        return obc.Study(
            truth=truth, rules={"r": lambda *_: obc.linear_classifier([1, 1], 0)}, metrics=function, sizes=[4]
        )

    def plain(t):
        entries = {str(i): lambda key, trial, i=i: trial.X.ravel()[i] for i in range(8)}
        X = obc.simulate(key, study(t, entries), 3).metric.reshape(4, 2, 3)
        return jax.vmap(lambda X: metric(None, type("Trial", (), {"X": X})), -1)(X).sum()

    ours = jax.jit(jax.value_and_grad(lambda t: obc.simulate(key, study(t, {"m": metric}), 3).metric.sum()))(1.0)
    np.testing.assert_allclose(ours, jax.jit(jax.value_and_grad(plain))(1.0), rtol=1e-4)


def shaped(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def many_classes():
    return obc.gaussian_model(nu=1, m=np.zeros((50, 20)), dof=5, S=1)


def many_members(count=10_000, side=20):
    means = np.random.default_rng(0).normal(size=(count, 2, side))
    return obc.finite_model(jax.vmap(lambda mean: obc.gaussian_population(mean=mean, cov=np.eye(side)))(means))


KEY = jax.random.key(0)
LARGE = {
    "predict": lambda: (obc.predict, obc.optimal_classifier(many_classes()), shaped(10**7, 20)),
    "predict_proba with gaps": lambda: (
        lambda model, x: obc.predict_proba(model, x, observed=x > 0),
        many_classes(),
        shaped(10**6, 20),
    ),
    "update": lambda: (obc.update, many_classes(), shaped(5 * 10**6, 20), shaped(5 * 10**6, dtype=np.int32)),
    "automatic shrinkage": lambda: (
        lambda X, y: obc.rules.lda(shrinkage="auto", c=np.full(50, 0.02))(None, X, y),
        shaped(10**6, 20),
        shaped(10**6, dtype=np.int32),
    ),
    "leave_one_out": lambda: (
        lambda model, X, y: obc.objectives.leave_one_out(X, y)(model),
        many_classes(),
        shaped(10**6, 20),
        shaped(10**6, dtype=np.int32),
    ),
    "draw_sample": lambda: (lambda truth: obc.draw_sample(KEY, truth, 3 * 10**6), obc.effective(many_classes())),
    "finite: predict_proba": lambda: (obc.predict_proba, many_members(), shaped(10**5, 20)),
    "finite: update": lambda: (obc.update, many_members(), shaped(10**5, 20), shaped(10**5, dtype=np.int32)),
    "finite: estimate_error": lambda: (lambda model: obc.estimate_error(model, key=KEY), many_members()),
    "finite: estimate_rms": lambda: (lambda model: obc.estimate_rms(model, key=KEY), many_members(side=5)),
    "finite: gradient": lambda: (
        jax.grad(lambda model, x: obc.predict_proba(model, x)[:, 0].sum()),
        many_members(),
        shaped(10**4, 20),
    ),
    "finite: leave_one_out": lambda: (
        lambda model: obc.objectives.leave_one_out(*oracle.random_sample(500, 2, 5))(model),
        many_members(side=5),
    ),
    "finite: robust": lambda: (lambda model: obc.model_constrained_classifier(model, key=KEY), many_members()),
    "knn": lambda: (obc.predict, obc.rules.knn(3)(None, *oracle.random_sample(10**4, 2, 20)), shaped(10**5, 20)),
}


@pytest.mark.parametrize("name", LARGE)
def test_working_memory_stays_under_two_gigabytes(name):
    function, *arguments = LARGE[name]()
    assert jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes < 2e9


def test_chunks_give_the_values_and_gradients_of_the_whole(key, monkeypatch):
    (X, y), finite = oracle.random_sample(23), many_members(5, 2)
    prior = obc.gaussian_model(**oracle.random_prior("general", False))

    def results(X):
        posteriors = [obc.update(each, X, y) for each in (prior, finite)]
        errors = [
            obc.estimate_error(finite, each, key=key, samples=48).value
            for each in (None, obc.optimal_classifier(prior))
        ]
        scores = sum(obc.predict_proba(each, X)[:, 0] @ X[:, 0] for each in posteriors)
        return scores + sum(errors) + obc.log_evidence(finite, X, y)

    whole = jax.jit(jax.value_and_grad(lambda X: results(X)))(X)
    for module, name, value in [(batching, "WORKING_SET", 200), (sums, "_PANEL", 5)]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(cache, "TRACES", cache.Cache(64))
    chex.assert_trees_all_close(jax.jit(jax.value_and_grad(lambda X: results(X)))(X), whole, rtol=1e-4, atol=1e-5)


def memory_maps():
    gc.collect()
    return len(Path("/proc/self/maps").read_text().splitlines())


def new_study(size):
    prior = obc.discrete_model(beta=np.ones((2, 2)))
    metrics = {"own": lambda key, trial: trial.y.sum() + size} if size % 2 else {}
    return obc.Study(truth=prior, rules={"obc": obc.rules.optimal(prior)}, metrics=metrics, sizes=[size])


@pytest.mark.long
@pytest.mark.parametrize(
    "run",
    [
        lambda size: obc.sweep(KEY, new_study(size), 2, progress=False),
        lambda size: obc.simulate(KEY, new_study(size), 2),
        lambda size: obc.predict(obc.function_classifier(lambda x: jnp.sort(x)[0] - size), np.ones((size, 3))),
    ],
    ids=["sweep", "simulate", "call"],
)
def test_memory_maps_reach_a_plateau(run, monkeypatch):
    for each in (cache.CALLS, cache.TRACES, cache.STUDIES, cache.STAGES):
        monkeypatch.setattr(each, "size", 2)
        each.keep(0)
    counts = [(run(size), memory_maps())[1] for size in range(4, 12)]
    with monkeypatch.context() as roomy:
        for each in (cache.CALLS, cache.STUDIES, cache.STAGES):
            roomy.setattr(each, "size", 64)
        run(12), run(13)
        growth = (memory_maps() - counts[-1]) / 2
    assert counts[-1] - counts[3] < growth


def test_caches_give_way_when_maps_run_short(monkeypatch):
    def run(size):
        obc.predict(obc.linear_classifier(np.ones(size), 0), np.ones((size, size)))
        return memory_maps()

    cache.CALLS.keep(0)
    first, _, last = map(run, (2, 3, 4))
    monkeypatch.setattr(cache, "_LEAST_SPARE", spare_maps())
    assert max(map(run, range(5, 11))) < last + 1.5 * (last - first)  # six more would add three times that


def test_a_grid_with_more_programs_than_maps_is_refused(monkeypatch):
    spare = itertools.count(10_000, -2000)
    monkeypatch.setattr(executables, "spare_maps", lambda: next(spare))
    monkeypatch.setattr(executables, "_MEASURED", 1)

    def study(level):
        rules = {"own": lambda *_: obc.function_classifier(lambda x: x > level)}
        return obc.Study(truth=obc.discrete_population(p=np.eye(2)), rules=rules, sizes=[1])

    with pytest.raises(ValueError, match=r"The grid has \d+ different programs"):
        obc.sweep(KEY, study, 1, grid={"level": range(6)})

"""Every pure function under jit, vmap and export, in both precisions and on both sides of the dense switch."""

import re
from operator import itemgetter

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from tests import oracle

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("always_unrolled")]


def inputs(side, seed, dtype):
    arguments, (X, y) = oracle.random_prior("general", False, 2, side, seed), oracle.random_sample(16, 2, side, seed)
    arguments = {name: np.asarray(value, dtype) for name, value in arguments.items() if np.ndim(value)}
    X, model = X.astype(dtype), obc.gaussian_model(**arguments)
    truth = obc.gaussian_population(mean=arguments["m"], cov=arguments["S"])
    loss = np.array([[0, 1 + seed], [1, 0]], dtype)
    things = {"model": model, "truth": truth, "rule": obc.linear_classifier(X[0], X[1, 0]), "key": jax.random.key(seed)}
    return things | {"arguments": arguments, "X": X, "y": y, "loss": loss}


def simulate(key, model, loss, **_):
    rules = {"lda": obc.rules.lda()}
    study = obc.Study(truth=model, rules=rules, sizes=[30], loss=loss)
    return obc.simulate(key, study, trials=3)


def finite(arguments, **_):
    return obc.finite_model([obc.gaussian_population(mean=arguments["m"] * s, cov=arguments["S"][0]) for s in (1, 2)])


FUNCTIONS = {
    "gaussian_model": lambda arguments, **_: obc.gaussian_model(**arguments),
    "gaussian_population": lambda arguments, **_: obc.gaussian_population(mean=arguments["m"], cov=arguments["S"]),
    "update": lambda model, X, y, **_: obc.update(model, X, y, weights=abs(X[:, 0])),
    "log_evidence": lambda model, X, y, **_: obc.log_evidence(model, X, y),
    "draw_population": lambda key, model, **_: obc.draw_population(key, model),
    "draw_sample": lambda key, truth, **_: obc.draw_sample(key, truth, 5),
    "log_density": lambda model, X, **_: obc.log_density(obc.effective(model), X),
    "predict_proba": lambda model, truth, X, **_: (obc.predict_proba(model, X), obc.predict_log_proba(truth, X)),
    "predict": lambda model, X, loss, **_: obc.predict(obc.optimal_classifier(model, loss=loss), X),
    "discriminant": lambda truth, X, **_: obc.discriminant(obc.bayes_classifier(truth), X),
    "true_error": lambda truth, rule, loss, **_: obc.true_error(truth, rule, loss=loss),
    "bayes_error": lambda key, truth, **_: obc.bayes_error(truth, key=key, samples=64, method="sampled"),
    "estimate_error": lambda model, rule, **_: obc.estimate_error(model, rule),
    "lda": lambda key, X, y, loss, **_: obc.rules.lda()(key, X, y, None, loss),
    "simulate": simulate,
}
SMALL_ONLY = {
    "quadratic": lambda truth, X, **_: obc.class_errors(truth, obc.quadratic_classifier(X[:2], X[2], X[3, 0])),
    "boundary": lambda model, **_: obc.decision_boundary(obc.optimal_classifier(obc.marginal(model, [1]))),
    "observed": lambda model, X, **_: obc.predict_proba(model, X, observed=X > 0),
    "rms": lambda model, rule, loss, **_: obc.estimate_rms(model, rule, loss=loss),
    "interval": lambda model, rule, key, **_: obc.error_interval(model, rule, key=key, draws=64),
    "discrete": lambda X, y, **_: obc.estimate_mse(obc.update(obc.discrete_model(beta=abs(X.T)), y + 1, y)),
    "finite": lambda X, y, **values: obc.update(finite(**values), X, y).weights,
    "transform": lambda truth, X, **_: obc.log_density(
        obc.transform(obc.transform(truth, obc.johnson("SU", match=truth)), obc.affine(X[:2], X[2])), X
    ),
    "function": lambda truth, X, key, **_: obc.confusion_matrix(
        truth, obc.function_classifier(lambda w, x: (w * x).sum(), X[0]), key=key, samples=64
    ),
    "robust": lambda **values: [
        choose(finite(**values)) for choose in (obc.minimax_classifier, obc.model_constrained_classifier)
    ],
    "best linear": lambda truth, **_: obc.true_error(truth, obc.best_linear_classifier(truth)),
}


@pytest.mark.parametrize(
    ("name", "side", "dtype"),
    [(name, 2, np.float32) for name in FUNCTIONS | SMALL_ONLY]
    + [pytest.param(name, 11, np.float64, marks=pytest.mark.exhaustive) for name in FUNCTIONS],
)
def test_eager_jit_and_vmap_agree_without_retracing(x64, name, side, dtype):
    function, problems = (FUNCTIONS | SMALL_ONLY)[name], [inputs(side, seed, dtype) for seed in (0, 1)]
    eager = [function(**problem) for problem in problems]
    chex.clear_trace_counter()
    compiled = jax.jit(jax.vmap(chex.assert_max_traces(lambda problem: function(**problem), 1)))
    batched, swapped = (compiled(jax.tree.map(lambda *leaves: jnp.stack(leaves), *problems[::s])) for s in (1, -1))
    tolerance = 2e-4 if dtype == np.float32 else 1e-9
    for i in range(2):
        for result in (jax.tree.map(itemgetter(i), batched), jax.tree.map(itemgetter(1 - i), swapped)):
            chex.assert_trees_all_close(result, eager[i], rtol=tolerance, atol=tolerance / 100)
            chex.assert_trees_all_equal_dtypes(result, eager[i])
    assert all(leaf.dtype in (dtype, np.int32) for leaf in jax.tree.leaves(eager))


@pytest.mark.parametrize("side", [2, 11])
def test_lowers_for_cuda_with_full_precision_and_no_callback(side):
    functions = FUNCTIONS | SMALL_ONLY if side == 2 else FUNCTIONS
    everything = jax.jit(lambda problem: [function(**problem) for function in functions.values()])
    text = jax.export.export(everything, platforms=["cuda"])(inputs(side, 0, np.float32)).mlir_module()
    dots = re.findall(r"stablehlo\.dot_general.*", text)
    assert dots and all("precision = [HIGHEST, HIGHEST]" in dot for dot in dots)
    assert not re.search(r"custom_call @\w*callback", text)


def test_an_improper_posterior_is_a_loop_carry():
    prior, (X, y) = obc.gaussian_model(nu=0, m=np.zeros((2, 2)), kappa=-1, S=0), oracle.random_sample(10)
    stepwise, _ = jax.lax.scan(lambda model, row: (obc.update(model, *row), None), prior, (X[:, None], y[:, None]))
    chex.assert_trees_all_close(stepwise, obc.update(prior, X, y), rtol=1e-5)


def test_every_function_traces_under_shard_map():
    def random_study(key, model, **_):
        study = obc.Study(truth=model, rules={"lda": obc.rules.lda()}, sizes=[200], sampling="random")
        return obc.simulate(key, study, trials=2)

    def mixtures(key, **values):
        return obc.minimax_classifier(finite(**values), among="mixtures", key=key)

    def everything(batch):
        problem = jax.tree.map(lambda leaf: leaf[0], batch)
        functions = [*FUNCTIONS.values(), *SMALL_ONLY.values(), random_study, mixtures]
        return jax.tree.map(lambda leaf: leaf[None], [function(**problem) for function in functions])

    mesh, split = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("i",)), jax.sharding.PartitionSpec("i")
    batch = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), inputs(2, 0, np.float32))
    shapes = jax.eval_shape(jax.shard_map(everything, mesh=mesh, in_specs=split, out_specs=split), batch)
    assert {leaf.shape[0] for leaf in jax.tree.leaves(shapes)} == {2}


@pytest.mark.exhaustive
def test_roc_and_planning_trace_under_shard_map_and_lower_for_cuda():
    def everything(key, model, rule, X, **_):
        few = {"key": key, "samples": 16, "draws": 64}
        policies = {"a": obc.policies.until(obc.policies.best_class(), rms=0.1), "b": obc.policies.uncertainty()}
        return (
            obc.auc(model, **few),
            obc.roc(model, rule),
            obc.roc_interval(model, **few),
            obc.threshold(model, rule, fpr=0.1, confidence=0.9),
            obc.diagnostic_intervals(model, rule, **few),
            obc.mocu(model, **few),
            obc.sample_size(model, rms=0.1, **few),
            obc.label_gain(model, jnp.tile(X, (5, 1)), key=key, samples=64),
            obc.simulate(key, obc.SequentialStudy(truth=model, prior=model, policies=policies, steps=2), 2),
        )

    def on_shard(batch):
        return jax.tree.map(lambda leaf: leaf[None], everything(**jax.tree.map(itemgetter(0), batch)))

    mesh, split = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("i",)), jax.sharding.PartitionSpec("i")
    batch = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), problem := inputs(2, 0, np.float32))
    shapes = jax.eval_shape(jax.shard_map(on_shard, mesh=mesh, in_specs=split, out_specs=split), batch)
    assert {leaf.shape[0] for leaf in jax.tree.leaves(shapes)} == {2}
    text = jax.export.export(jax.jit(lambda each: everything(**each)), platforms=["cuda"])(problem).mlir_module()
    assert all("precision = [HIGHEST, HIGHEST]" in dot for dot in re.findall(r"stablehlo\.dot_general.*", text))

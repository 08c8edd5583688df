"""A user's function is known by what it computes now, wherever it enters."""

import copy
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jaxobc as obc

TRUTH = obc.gaussian_population(mean=[[-1.0], [1.0]], cov=1)
KEY, X, Y = jax.random.key(0), np.array([[-1.0], [0.5], [1.5], [3.0]]), np.array([0, 0, 1, 1])
config = types.ModuleType("config")


def error_at(cut):
    return (stats.norm.sf(cut + 1) + stats.norm.cdf(cut - 1)) / 2


def rule(key, X, y, weights, loss):
    return obc.linear_classifier([1.0], -config.cut)


def study_of(**parts):
    return obc.Study(**{"truth": TRUTH, "rules": {"own": rule}, "sizes": [2]} | parts)


def reads(*_):
    return error_at(config.cut) * jnp.ones(())


def shifted_truth(key):
    return obc.gaussian_population(mean=np.array([[-1.0], [1.0]]) - config.cut, cov=1)


def fixed(key, X, y, weights, loss):
    return obc.linear_classifier([1.0], 0.0)


def of_study(name, **parts):
    study = study_of(**parts)
    return lambda: obc.sweep(KEY, study, 2, progress=False)[name].item()


def of_classifier(classifier):
    return lambda: obc.true_error(TRUTH, classifier, key=KEY, samples=2**14).value


def of_bijector():
    moved = obc.transform(TRUTH, obc.bijector(lambda z: z - config.cut, lambda x: x + config.cut))
    return lambda: obc.true_error(moved, fixed(*[None] * 5), key=KEY, samples=2**14).value


def of_objective(objective, tuned):
    prior = obc.discrete_model(beta=[[1, 1], [1, 1]])
    return lambda: obc.tune(prior, objective, steps=0).value if tuned else objective(prior)


def of_refits():
    """Points of class 1 at 0.5 and 1.5 are both right at a cut of 0, and both wrong at 2."""
    return lambda: error_at(2 * obc.estimators.leave_one_out()(None, rule, fixed(*[None] * 5), X[1:3], [1, 1]).value)


ENTRIES = {
    "rule": lambda: of_study("error_mean"),
    "simulate": lambda: (lambda study: lambda: obc.simulate(KEY, study, 1).error.item())(study_of()),
    "filtered rule": lambda: of_study("error_mean", rules={"own": obc.rules.filtered(1, rule)}),
    "estimator": lambda: of_study("estimate_mean", rules={"own": fixed}, estimators={"own": reads}),
    "metric": lambda: of_study("metric_mean", rules={"own": fixed}, metrics={"own": reads}),
    "truth": lambda: of_study("error_mean", rules={"own": fixed}, truth=shifted_truth),
    "classifier": lambda: of_classifier(obc.function_classifier(lambda x: x[0] - config.cut)),
    "classifier with params": lambda: of_classifier(obc.function_classifier(lambda w, x: w * x[0] - config.cut, 1.0)),
    "bijector": of_bijector,
    "objective": lambda: of_objective(lambda model: reads() + 0 * model.beta.sum(), tuned=True),
    "mean_over": lambda: of_objective(obc.objectives.mean_over(reads, np.ones(2)), tuned=False),
    "refits": of_refits,
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_one_object_follows_a_modules_attribute(entry):
    config.cut = 0.0
    run = ENTRIES[entry]()
    for config.cut in (0.0, 2.0, 0.0):
        assert run() == pytest.approx(error_at(config.cut), abs=5e-4)


def test_a_rebound_variable_and_an_array_changed_in_place():
    cut, cuts = 0.0, np.zeros(1, np.float32)
    classifier = obc.function_classifier(lambda x: (x - cuts).sum() - cut)
    assert obc.discriminant(classifier, [1.0]) == 1
    cut = 2.0
    assert obc.discriminant(classifier, [1.0]) == -1
    cuts[0] = 3
    assert obc.discriminant(classifier, [1.0]) == -4


def test_a_model_does_not_follow_the_array_that_it_was_made_from():
    for a in [np.ones(16, np.float32) for _ in range(16)]:  # some are aligned as JAX wants, and so could be shared
        classifier = obc.linear_classifier(a, 0)
        a[:] = 2
        assert classifier.a.max() == 1


@pytest.mark.parametrize("rule", ["jvp", "gradient"])
@pytest.mark.parametrize("closed_over", [False, True])
def test_a_changed_derivative_rule_is_followed(rule, closed_over):
    passed = jax.custom_gradient(lambda w: (w, lambda g: config.cut * g))
    if rule == "jvp":
        passed = jax.custom_jvp(jnp.positive)
        passed.defjvps(lambda step, *_: config.cut * step)

    def score(w, x):
        return passed(w * x[0])

    def value(w):
        classifier = (
            obc.function_classifier(lambda x: score(w, x)) if closed_over else obc.function_classifier(score, w)
        )
        return obc.discriminant(classifier, [1.0])

    for config.cut in (1.0, 3.0):
        assert jax.grad(value)(1.0) == config.cut


def test_each_point_of_a_grid_sees_what_its_function_set():
    def study(cut):
        config.cut = cut
        return study_of()

    results = obc.sweep(KEY, study, 2, grid={"cut": [0.0, 2.0]}, progress=False)
    np.testing.assert_allclose(results["error_mean"].values.ravel(), error_at(np.array([0, 2])), rtol=1e-5)


def test_a_new_study_is_new_to_a_users_own_jit_only_if_it_computes_something_else():
    run, structures = jax.jit(lambda study: obc.simulate(KEY, study, 1).error), []
    for config.cut in (0.0, 2.0, 0.0):
        study = study_of()
        assert run(study).item() == pytest.approx(error_at(config.cut))
        structures.append(jax.tree.structure(study))
    assert structures[0] == structures[2] == jax.tree.structure(copy.deepcopy(study)) != structures[1]


def test_equal_programs_and_new_parameters_compile_nothing(compilations):
    def score(w, x):
        return jax.nn.relu(w * x[0])

    def run(w):
        bound = jax.tree_util.Partial(lambda w, *_: obc.linear_classifier([1.0], w), w)
        obc.sweep(KEY, study_of(rules={"own": bound}), 2, progress=False)
        obc.predict(obc.function_classifier(score, w), X)
        jax.grad(lambda w: obc.discriminant(obc.function_classifier(score, w), X[0]))(w)

    run(1.0)
    before = len(compilations)
    run(2.0)
    assert 0 < before == len(compilations)


def scaled(X):
    return np.minimum(X, config.cut + 5)


def calling_back(key, X, y, weights, loss):
    cut = jax.pure_callback(lambda x: np.minimum(x, np.float32(config.cut)), X[0, 0], X[0, 0], vmap_method="sequential")
    return obc.linear_classifier([1.0], cut)


CHANGES = {
    "a constant": lambda: {},
    "an axis": lambda: {
        "metrics": {"own": lambda key, trial: jnp.outer(trial.X, trial.weights).sum(int(config.cut > 0))[0]}
    },
    "a callback": lambda: {"rules": {"own": calling_back}},
    "scikit-learn": lambda: {"rules": {"own": make_pipeline(FunctionTransformer(scaled), GaussianNB())}, "samples": 16},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_study_never_resumes_and_an_equal_one_does(change, tmp_path):
    def sweep(trials):
        rules = {} if change == "a constant" else {"rules": {"own": fixed}}
        study = study_of(**rules | CHANGES[change]() | {"sizes": [6]})
        return obc.sweep(KEY, study, trials, out=tmp_path / "out.nc", progress=False)

    config.cut = 0.0
    assert sweep(2).attrs["trials"] == 2 == sweep(2).attrs["trials"]
    config.cut = 0.5
    with pytest.raises(ValueError, match="what its own functions compute"):
        sweep(4)


def test_a_study_is_the_same_with_equal_priors_and_renamed_functions(tmp_path):
    def prior():
        return obc.discrete_model(beta=[[2, 1], [1, 2]])

    def ones(key, trial):
        return trial.y.sum()

    def sweep(first, second, metric, trials):
        parts = {"rules": {"obc": obc.rules.optimal(first)}, "estimators": {"bee": obc.estimators.bayesian(second)}}
        study = obc.Study(truth=first, metrics={"ones": metric}, sizes=[4], **parts)
        return obc.sweep(KEY, study, trials, out=tmp_path / "out.nc", progress=False)

    sweep(*[prior()] * 2, ones, 2)
    assert sweep(prior(), prior(), lambda key, trial: trial.y.sum(), 4).attrs["trials"] == 4

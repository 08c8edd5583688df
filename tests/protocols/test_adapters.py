"""Users never meet an adapter, its guards hold on every path, and their own names do no harm."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from jaxobc.base.things import PUBLIC_HOOKS, holds_adapter
from tests import oracle
from tests.families import MEANS, Means, Net, Normal, Rates
from tests.protocols.test_wrappers import hooks_of

X, Y = oracle.random_sample(8)
C = np.array(MEANS["c"])
NORMAL = {"c": C, "mean": MEANS["m"], "variance": [1.0, 1.0]}
NET = {"W": [[0.0, 0.0], [1.0, 0.5]], "b": [0.0, -0.6]}
TWIN = obc.gaussian_model(**MEANS, covariance="known", Sigma=1)
GAUSSIAN = obc.gaussian_population(c=C, mean=MEANS["m"], cov=1)
LINE = obc.linear_classifier([1.0, 0.5], -0.6)
KEY = jax.random.key(0)


def traced(function):
    """The structure of its result. Nothing is compiled."""
    return jax.eval_shape(function)


def kinds_in(tree):
    assert not holds_adapter(tree)

    def is_own(node):
        return isinstance(node, Means | Normal | Net)

    return {type(node) for node in jax.tree.leaves(tree, is_leaf=is_own) if is_own(node)}


RESULTS = {
    "update": (lambda model: obc.update(model, X, Y), Means),
    "effective": (obc.effective, Normal),
    "draw": (lambda model: obc.draw_population(KEY, model), Normal),
    "obc": (obc.optimal_classifier, Normal),
    "bayes": (lambda model: obc.bayes_classifier(obc.effective(model)), Normal),
    "robust": (lambda model: obc.model_constrained_classifier(model, key=KEY), Normal),
    "rule": (lambda model: obc.rules.optimal(model)(None, X, Y), Normal),
    "filtered": (lambda model: obc.rules.filtered(2, obc.rules.optimal(model))(None, X, Y), Normal),
    "threshold": (lambda model: obc.with_threshold(obc.optimal_classifier(model), 0.5), Normal),
    "mixture": (lambda model: obc.update(obc.mixture_model([model, TWIN]), X, Y), Means),
    "its effective": (lambda model: obc.effective(obc.mixture_model([model, model])), Normal),
    "finite": (lambda model: obc.update(obc.finite_model([obc.effective(model)] * 2), X, Y), Normal),
    "transformed": (lambda model: obc.update(obc.transform(model, obc.affine(2)), X, Y), Means),
    "unconstrain": (obc.unconstrain, Means),
    "constrain": (lambda model: obc.constrain(obc.unconstrain(model)), Means),
}


@pytest.mark.parametrize("name", RESULTS)
def test_what_comes_back_is_of_the_users_own_type(name):
    call, kind = RESULTS[name]
    assert kinds_in(traced(lambda: call(Means(**MEANS)))) == {kind}


def test_the_parts_of_a_study_are_handed_the_users_own_types():
    seen = {}

    def rule(prior, key, X, y, weights, loss):
        seen["bound"] = kinds_in(prior)
        return Net(**NET)

    def estimator(key, rule, classifier, X, y, weights, loss):
        seen.setdefault("estimator", set()).update(kinds_in((rule, classifier, rule(key, X, y, weights, loss))))
        return 0.5

    def metric(key, trial):
        seen.setdefault("metric", set()).update(kinds_in(trial))
        return 0.5

    prior = Means(**MEANS)
    rules = {"own": jax.tree_util.Partial(rule, prior), "obc": obc.rules.optimal(prior)}
    study = obc.Study(truth=prior, rules=rules, estimators={"own": estimator}, metrics={"own": metric}, sizes=[4])
    traced(lambda: obc.simulate(KEY, study, 2))
    assert seen == {"bound": {Means}, "estimator": {Means, Normal, Net}, "metric": {Normal, Net}}


def test_a_policy_is_handed_the_users_own_model():
    seen = []

    def policy(key, posterior, counts):
        seen.append(type(posterior))
        return jnp.argmin(counts)

    study = obc.SequentialStudy(truth=Means(**MEANS), prior=Means(**MEANS), policies={"own": policy}, steps=2, pool=1)
    traced(lambda: obc.simulate(KEY, study, 2))
    assert set(seen) == {Means}


def test_objectives_and_functions_are_handed_the_users_own_types():
    seen = {}

    def objective(model):
        seen["objective"] = kinds_in(model)
        return (model.m**2).sum()

    def of_data_set(model, population):
        seen["data set"] = kinds_in((model, population))
        return (model.m * population.mean).sum()

    def function(params, x):
        seen["params"] = kinds_in(params)
        return params["net"].scores(x)

    assert type(obc.tune(Means(**MEANS), objective, steps=1).model) is Means
    stack = jax.vmap(lambda _: Normal(**NORMAL))(POINT)
    traced(lambda: obc.objectives.mean_over(of_data_set, stack)(Means(**MEANS)))
    classifier = obc.function_classifier(function, {"net": Net(**NET)})
    traced(lambda: obc.true_error(GAUSSIAN, classifier, key=KEY))
    assert seen == {"objective": {Means}, "data set": {Means, Normal}, "params": {Net}}


class Unsummed(Normal):
    def log_density(self, x):
        return x[None] - self.mean


class Nowhere(Normal):
    def log_density(self, x):
        return jnp.full(2, -jnp.inf)


class OneScore(Net):
    def scores(self, x):
        return x[0]


class Forgetful(Means):
    def update(self, sample, key):
        pass

    def effective(self):
        return self


def with_nan(thing):
    return jax.tree.map(lambda leaf: leaf * np.nan, thing)


def mixed(population):
    return obc.mixture_population([population, GAUSSIAN])


POINT = jnp.ones(2)
SHAPE = r"What Unsummed.log_density returns must have shape \(2,\)"
REFUSALS = {
    "density": (lambda: obc.log_density(Unsummed(**NORMAL), X), SHAPE),
    "in a mixture": (lambda: obc.log_density(mixed(Unsummed(**NORMAL)), X), SHAPE),
    "a mixture's method": (lambda: mixed(Unsummed(**NORMAL)).log_density(POINT), SHAPE),
    "a classifier's method": (lambda: obc.bayes_classifier(Unsummed(**NORMAL)).scores(POINT), SHAPE),
    "scores": (lambda: obc.predict(OneScore(**NET), X), "What OneScore.scores returns"),
    "update": (lambda: obc.update(Forgetful(**MEANS), X, Y), "What Forgetful.update returns must be a model"),
    "effective": (lambda: obc.optimal_classifier(Forgetful(**MEANS)), "must be a population .* not a Forgetful"),
    "query with gaps": (lambda: obc.log_density(Normal(**NORMAL), X, observed=[True, False]), "A Normal cannot"),
    "decision with gaps": (lambda: obc.predict(Net(**NET), X, observed=[True, False]), "A Net cannot"),
    "rows with gaps": (lambda: obc.update(Means(**MEANS), X, Y, observed=[True, False]), "A Means cannot learn"),
    "exposure": (lambda: obc.at_exposure(Rates(C, [[1], [2]]), 2), "A Rates has no size factors"),
    "no class": (lambda: obc.predict(obc.bayes_classifier(Nowhere(**NORMAL)), X), "density 0 in every class"),
    "NaN population": (lambda: obc.log_density(with_nan(Normal(**NORMAL)), X), "The Normal holds NaN"),
    "NaN model": (lambda: obc.effective(with_nan(Means(**MEANS))), "The Means holds NaN"),
    "NaN classifier": (lambda: obc.predict(with_nan(Net(**NET)), X), "The Net holds NaN"),
    "batch": (lambda: obc.effective(jax.vmap(lambda _: Means(**MEANS))(POINT)), "model is a batch"),
    "other kind": (lambda: obc.effective(Normal(**NORMAL)), "not a Normal"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_guard_fires_and_names_the_users_class(name):
    call, message = REFUSALS[name]
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert "adapter" not in str(caught.value).lower()


def with_own_names(parent, names, as_fields):
    """A family that uses these names for something else."""

    def method(self):
        raise RuntimeError("This is not what the library takes it for.")

    members = dict.fromkeys(names, 1.0 if as_fields else method)
    annotations = dict.fromkeys(names if as_fields else (), jax.Array)
    return type(parent.__name__, (parent,), members | {"__annotations__": annotations, "__module__": __name__})


def clashing(parent, as_fields):
    names = {*hooks_of(parent)} - PUBLIC_HOOKS | {"marginal", "sample_from", "noise", "draw", "defines"}
    return with_own_names(parent, sorted(names), as_fields)


@pytest.mark.parametrize("as_fields", [False, True])
def test_a_populations_own_names_do_no_harm(as_fields):
    population = clashing(Normal, as_fields)(**NORMAL)
    np.testing.assert_allclose(obc.predict_proba(mixed(population), X), obc.predict_proba(GAUSSIAN, X), 1e-5)
    selected = obc.rules.filtered(1, obc.rules.nearest_mean())(None, X, Y)
    traced(lambda: obc.true_error(population, selected, key=KEY))
    traced(lambda: obc.bayes_error(obc.transform(population, obc.affine(2)), key=KEY))
    traced(lambda: obc.draw_sample(KEY, population, 2))
    traced(lambda: obc.update(obc.finite_model([population] * 2), X, Y))
    with pytest.raises(ValueError, match="marginal"):
        obc.marginal(population, [0])
    with pytest.raises(ValueError, match="The Normal holds NaN"):
        obc.log_density(with_nan(population), X)


@pytest.mark.parametrize("as_fields", [False, True])
def test_a_classifiers_own_names_do_no_harm(as_fields):
    classifier = clashing(Net, as_fields)(**NET)
    assert obc.predict(classifier, X).tolist() == obc.predict(LINE, X).tolist()
    assert obc.selected_features(classifier).tolist() == [0, 1]
    traced(lambda: obc.discriminant(obc.with_threshold(classifier, 0.5), X))
    with pytest.raises(ValueError, match="The Net holds NaN"):
        obc.predict(with_nan(classifier), X)


@pytest.mark.parametrize("as_fields", [False, True])
def test_a_models_own_names_do_no_harm(as_fields):
    model = clashing(Means, as_fields)(**MEANS)
    np.testing.assert_allclose(obc.update(model, X, Y).m, obc.update(Means(**MEANS), X, Y).m, 1e-6)
    traced(lambda: obc.estimate_error(obc.update(obc.mixture_model([model, TWIN]), X, Y), key=KEY))
    traced(lambda: obc.draw_population(KEY, model))
    assert {"c", "m", "nu"} <= {*traced(lambda: obc.unconstrain(model)).free}
    obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, sizes=[4])
    with pytest.raises(ValueError, match="The Means holds NaN"):
        obc.effective(with_nan(model))


def test_a_field_named_like_a_hook_has_no_default():
    class Noisy(Normal):
        marginal: jax.Array
        later: jax.Array

    assert Noisy(**NORMAL, marginal=[1.0], later=2.0).marginal.tolist() == [1]
    with pytest.raises(TypeError, match="marginal"):
        Noisy(**NORMAL, later=2.0)


class ByFunctions(obc.Model):
    inner: obc.Model
    classes = 2
    space = obc.Reals(2)

    def update(self, sample, key):
        return ByFunctions(obc.update(self.inner, sample.X, sample.y, weights=sample.weights))

    def effective(self):
        return obc.effective(self.inner)

    def sample(self, key):
        return obc.draw_population(key, self.inner)

    def log_evidence(self, sample):
        return obc.log_evidence(self.inner, sample.X, sample.y, weights=sample.weights)


class ByMethods(ByFunctions):
    def update(self, sample, key):
        return ByMethods(self.inner.update(sample, key))

    def effective(self):
        return self.inner.effective()

    def sample(self, key):
        return self.inner.sample(key)

    def log_evidence(self, sample):
        return self.inner.log_evidence(sample)


@pytest.mark.parametrize("kind", [ByFunctions, ByMethods])
def test_a_model_may_hold_and_call_one_of_the_librarys(kind):
    posterior = obc.update(kind(TWIN), X, Y)
    exact = obc.update(TWIN, X, Y)
    assert type(posterior) is kind and type(posterior.inner) is type(TWIN)
    np.testing.assert_allclose(obc.log_evidence(kind(TWIN), X, Y), obc.log_evidence(TWIN, X, Y), 1e-5)
    np.testing.assert_allclose(obc.estimate_error(posterior).value, obc.estimate_error(exact).value, 1e-5)
    assert type(traced(lambda: obc.draw_population(KEY, posterior))) is type(GAUSSIAN)


@pytest.mark.parametrize("kind", [ByFunctions, ByMethods])
def test_the_librarys_model_that_it_holds_may_hold_a_users(kind):
    inner = obc.finite_model([Normal(**NORMAL), Normal(**NORMAL | {"variance": [2.0, 2.0]})])
    posterior = obc.update(kind(inner), X, Y)
    assert type(posterior.inner.members) is Normal
    np.testing.assert_allclose(posterior.inner.weights, obc.update(inner, X, Y).weights, 1e-5)
    assert kinds_in(traced(lambda: (obc.effective(posterior), obc.draw_population(KEY, posterior)))) == {Normal}


def test_a_subclass_of_one_of_the_librarys_families_keeps_all_that_it_offers():
    class Named(type(GAUSSIAN)):
        pass

    population = Named(*(getattr(GAUSSIAN, each.name) for each in dataclasses.fields(GAUSSIAN)))
    assert obc.true_error(population, LINE).stderr == 0
    assert obc.log_density(population, X, observed=[True, False]).shape == (8, 2)

"""Two studies are one only if all that they hold is the same. What cannot be seen into equals nothing else."""

import functools
import json
import subprocess
import sys
import threading
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.special
from jax.extend.core import Primitive
from scipy import stats
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import GridSearchCV, PredefinedSplit, RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import jaxobc as obc
from jaxobc.base.contents import OPAQUE, contents_digest
from jaxobc.compiler.programs import traced_afresh
from jaxobc.studies.description import describe

TRUTH = obc.gaussian_population(mean=[[-1.0], [1.0]], cov=1)
config = types.ModuleType("config")


def search(distribution):
    return RandomizedSearchCV(GaussianNB(), {"var_smoothing": distribution}, n_iter=1, cv=2)


def own_class(number):
    class Shifted(GaussianNB):
        @property
        def shift(self):
            return number

        def predict(self, X):
            return super().predict(X + self.shift)

    return Shifted()


def reads_a_module(number):
    config.number = number
    return lambda X: X + config.number


OBJECTS = {
    "a frozen distribution": lambda i: search(stats.loguniform(0.1, 1 + i)),
    "its keywords": lambda i: search(stats.uniform(scale=1 + i)),
    "its family": lambda i: search([stats.expon, stats.halfnorm][i]()),
    "a table of probabilities": lambda i: search(stats.rv_discrete(values=([1, 2 + i], [0.5, 0.5]))),
    "a bound method": lambda i: FunctionTransformer([stats.norm, stats.logistic][i].cdf),
    "functions of one name": lambda i: FunctionTransformer([np, scipy.special][i].log1p),
    "a generator": lambda i: DecisionTreeClassifier(random_state=np.random.RandomState(i)),
    "a long array": lambda i: GridSearchCV(GaussianNB(), {}, cv=PredefinedSplit(np.arange(2000) == 1000 + i)),
    "a late digit": lambda i: functools.partial(np.add, np.array([1 + 1e-12 * i])),
    "a frame": lambda i: pd.DataFrame({"a": np.arange(200) == 100 + i, "b": "text"}),
    "a fitted estimator": lambda i: FrozenEstimator(DecisionTreeClassifier(random_state=0).fit([[0], [1 + i]], [0, 1])),
    "a scorer": lambda i: make_scorer(lambda y, found: fbeta_score(y, found, beta=1 + i)),
    "a function in a list": lambda i: {"func": [[lambda X: X + 1, lambda X: X - 1][i]]},
    "a vectorised function": lambda i: np.vectorize(lambda x: x + i),
    "a jitted function": lambda i: jax.jit(lambda x: x + i),
    "a cached function": lambda i: functools.cache(lambda x: x + i),
    "a class of one's own": own_class,
    "a module's attribute": reads_a_module,
    "a set": lambda i: {"a", "b", "c", str(i)},
}


@pytest.mark.parametrize("name", OBJECTS)
def test_objects_are_known_by_their_contents(name):
    def digest(i):
        np.random.random()  # SciPy's distributions hold this generator
        return contents_digest(clone(OBJECTS[name](i), safe=False))

    assert digest(0) == digest(0) != digest(1)
    assert not digest(0).startswith(OPAQUE)


def digests():
    return [contents_digest(make(0)) for make in OBJECTS.values()]


@pytest.mark.slow
def test_contents_are_the_same_in_another_process():
    program = f"import json, {__name__} as tests; print(json.dumps(tests.digests()))"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert dict(zip(OBJECTS, json.loads(printed), strict=True)) == dict(zip(OBJECTS, digests(), strict=True))


def sweep(rule, trials, **options):
    study = obc.Study(truth=TRUTH, rules={"own": rule}, sizes=[8], samples=16)
    return obc.sweep(jax.random.key(0), study, trials, **options)


def test_a_search_over_another_distribution_is_another_study(tmp_path):
    first = sweep(search(stats.loguniform(0.1, 1)), 1, out=tmp_path / "out.nc")
    assert sweep(search(stats.loguniform(0.1, 1)), 2, out=tmp_path / "out.nc").attrs["trials"] == 2
    with pytest.raises(ValueError, match=r"the study differs, in rules\.own"):
        sweep(search(stats.loguniform(1e3, 1e4)), 2, out=tmp_path / "out.nc")
    with pytest.raises(ValueError, match=r"the study differs, in rules\.own"):
        obc.merge(first, sweep(search(stats.loguniform(1e3, 1e4)), 1, start=1))


def test_an_old_file_that_could_not_tell_distributions_apart_is_refused():
    rule = search(stats.loguniform(0.1, 1))
    old = sweep(rule, 1)
    whole = describe(obc.Study(truth=TRUTH, rules={"own": rule}, sizes=[8], samples=16))
    del whole["contents"], old.attrs["study_parts"]
    with pytest.raises(ValueError, match="an earlier release did not record"):
        obc.merge(old.assign_attrs(study=json.dumps(whole)), sweep(rule, 1, start=1))


def test_what_cannot_be_seen_into_runs_and_never_resumes(tmp_path):
    lock = threading.Lock()
    rule = make_pipeline(FunctionTransformer(lambda X: X + lock.locked()), GaussianNB())
    assert sweep(rule, 2, out=tmp_path / "out.nc")["failed"] == 0
    with pytest.raises(ValueError, match=r"rules\.own holds an object of type lock, and what cannot be seen into"):
        sweep(rule, 4, out=tmp_path / "out.nc")


@pytest.mark.parametrize("kind", ["learner", "callback"])
def test_python_code_that_differs_where_no_probe_lands_is_another_study(kind):
    def described(far):
        def clipped(X):
            return np.minimum(X, np.float32(far))

        def calling_back(key, X, *_):
            return obc.linear_classifier([1.0], jax.pure_callback(clipped, X[0, 0], X[0, 0]))

        rule = calling_back if kind == "callback" else make_pipeline(FunctionTransformer(clipped), GaussianNB())
        return describe(obc.Study(truth=TRUTH, rules={"own": rule}, sizes=[8], samples=16))

    assert described(1e20) == described(1e20) != described(1e21)


def root_at(cut):
    """The cut is a constant of an inner program, which the text of the operation leaves out."""
    shift = jax.jit(lambda z: (z * 0 + np.array([0, cut], np.float32)).sum())
    return jax.lax.custom_root(lambda z: z - shift(z), 0.0, lambda f, z: shift(z), lambda g, y: y / g(1.0))


def test_grid_points_that_differ_inside_custom_root_run_their_own_programs(key):
    def study(cut):
        return obc.Study(truth=TRUTH, rules={"own": lambda *_: obc.linear_classifier([1.0], -root_at(cut))}, sizes=[2])

    cuts = np.array([0.0, 2.0])
    errors = obc.sweep(key, study, 2, grid={"cut": cuts})["error_mean"].values.ravel()
    np.testing.assert_allclose(errors, (stats.norm.sf(cuts + 1) + stats.norm.cdf(cuts - 1)) / 2, rtol=1e-5)
    assert describe(study(0.0)) == describe(study(0.0)) != describe(study(2.0))


def test_a_changed_derivative_of_custom_root_is_followed():
    def score(w, x):
        return jax.lax.custom_root(lambda z: z - w * x[0], 0.0, lambda f, z: w * x[0], lambda g, y: config.number * y)

    for config.number in (1.0, 3.0):
        assert jax.grad(lambda w: obc.discriminant(obc.function_classifier(score, w), [1.0]))(1.0) == config.number


def test_an_object_in_an_equation_is_known_by_its_contents_or_equals_nothing():
    operation = Primitive("own")
    operation.def_abstract_eval(lambda x, setting: x)

    def code(setting):
        return traced_afresh(lambda x: operation.bind(x, setting=setting), jnp.ones(()))[0].code

    assert code(functools.partial(np.add, 1)) == code(functools.partial(np.add, 1))
    assert code(lambda x: x + 1) != code(lambda x: x + 2)
    assert code(threading.Lock()) != code(threading.Lock())

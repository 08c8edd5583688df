"""A family written on the public protocol gets the whole library, and its answers are SciPy's or a built-in twin's."""

import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
import xarray
from scipy import stats

import jaxobc as obc
from tests import oracle
from tests.families import MEANS, Belief, Drawn, Means, Net, Normal, Rates, Table

C, A, B, COUNTS = np.array([0.4, 0.6]), np.array([4.0, 9.0]), np.array([1.5, 1.2]), np.arange(200)
X, Y = oracle.random_sample(8)
LINE = obc.linear_classifier([1.0, 0.5], -0.6)


def belief(a=A):
    return Belief(c=C, a=a[:, None], b=B[:, None])


def twin(**changes):
    return obc.gaussian_model(**MEANS | changes, covariance="known", Sigma=1)


def joint(a=A):
    return C[:, None] * stats.nbinom.pmf(COUNTS[None], a[:, None], (B / (1 + B))[:, None])


def assert_near(estimate, expected):
    assert abs(estimate.value - expected) < 4 * estimate.stderr < 0.25 * expected


def assert_mean_over_keys(function, expected):
    values = np.asarray(jax.jit(jax.vmap(function))(jax.random.split(jax.random.key(0), 64)))
    assert (abs(values.mean(0) - expected) < 4 * values.std(0) / 8 + 1e-6).all()
    assert (values.std(0) / 8 < 0.1 * abs(np.asarray(expected)).max()).all()


def test_counts_get_their_posterior_evidence_and_classifier():
    rows, labels = [[3], [0], [8], [2]], [0, 0, 1, 0]
    posterior = obc.update(belief(), rows, labels)
    np.testing.assert_allclose([posterior.a[:, 0], posterior.b[:, 0]], [[9, 17], [4.5, 2.2]], 1e-6)
    chain = stats.nbinom.logpmf([3, 0, 8, 2], [4, 7, 9, 7], [b / (1 + b) for b in (1.5, 2.5, 1.2, 3.5)]).sum()
    assert obc.log_evidence(belief(), rows, labels) == pytest.approx(chain, rel=1e-5)
    with_labels = obc.log_evidence(belief(), rows, labels, sampling="random")
    assert with_labels == pytest.approx(chain + np.log(C[labels]).sum(), rel=1e-5)
    expected = (joint() / joint().sum(0)).T[:20]
    np.testing.assert_allclose(obc.predict_proba(belief(), COUNTS[:20, None]), expected, 1e-4)
    assert obc.predict(obc.optimal_classifier(belief()), COUNTS[:20, None]).tolist() == expected.argmax(1).tolist()


@pytest.mark.slow
def test_the_error_of_counts_and_its_gradient_are_right_although_draws_are_integers():
    def error(a, key):
        return obc.estimate_error(belief(a), key=key, samples=256).value

    slopes = [(joint(A + step).min(0).sum() - joint(A - step).min(0).sum()) / 2e-5 for step in 1e-5 * np.eye(2)]
    assert_mean_over_keys(
        lambda key: jnp.hstack(jax.value_and_grad(error)(jnp.asarray(A), key)), [joint().min(0).sum(), *slopes]
    )


def exact_mse(a):
    rates, mistaken = (np.arange(20_000) + 0.5) / 500, joint().argmax(0)[None] != np.arange(2)[:, None]
    errors = stats.poisson.pmf(COUNTS[None], rates[:, None]) @ mistaken.T
    weights = stats.gamma.pdf(rates[:, None], a, scale=1 / B) / 500
    return C**2 @ ((weights * errors**2).sum(0) - (weights * errors).sum(0) ** 2)


@pytest.mark.long
def test_the_mse_of_counts_and_its_gradient():
    classifier = obc.optimal_classifier(belief())

    def mse(a, key):
        return obc.estimate_mse(belief(a), classifier, key=key, samples=64, draws=256).value

    slopes = [(exact_mse(A + step) - exact_mse(A - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    assert_mean_over_keys(lambda key: jnp.hstack(jax.value_and_grad(mse)(jnp.asarray(A), key)), [exact_mse(A), *slopes])


def test_a_derivative_through_integer_draws_raises(key):
    def mean_count(rate):
        return obc.draw_sample(key, Rates(C, rate), (2, 2))[0].mean()

    with pytest.raises(NotImplementedError, match=r"Rates.sample is not a continuous function"):
        jax.eval_shape(jax.grad(mean_count), jnp.ones((2, 1)))


def test_a_density_whose_support_moves_refuses_its_derivative(key):
    class Box(Normal):
        def log_density(self, x):
            return jnp.where((abs(x[None] - self.mean) < 1).all(1), -jnp.log(4.0), -jnp.inf)

        def sample(self, key, y):
            return self.mean[y] + jax.random.uniform(key, (2,), minval=-1)

    def error(mean):
        return obc.true_error(Box(C, mean, jnp.ones(2)), LINE, key=key).value

    with pytest.raises(NotImplementedError, match="as where the support moves"):
        jax.eval_shape(jax.grad(error), jnp.eye(2))


def test_a_moving_value_must_be_in_a_field(key):
    class Closed(obc.Classifier):
        function: object = obc.field(static=True)
        classes, space = 2, obc.Reals(2)

        def scores(self, x):
            return self.function(x)

    class Held(Closed):
        function: object

    def scores(b, x):
        return jnp.stack([0.0, x[0] + b])

    def of_classifier(b):
        return obc.true_error(truth, Closed(lambda x: scores(b, x)), key=key).value

    def of_population(rate):
        class Scaled(Rates):
            def sample(self, key, y):
                return jax.random.poisson(key, rate * self.rate[y])

        return obc.draw_sample(key, Scaled(C, [[1], [2]]), (2, 2))[0].mean()

    truth = obc.gaussian_population(c=C, mean=MEANS["m"], cov=1)
    for function, name in ((of_classifier, "Closed.scores"), (of_population, "Scaled.sample")):
        assert jax.eval_shape(jax.vmap(function), jnp.ones(3)).shape == (3,)
        with pytest.raises(NotImplementedError, match=f"{name} reads a value that is being differentiated"):
            jax.eval_shape(jax.grad(function), 1.0)
    found = jax.grad(lambda b: obc.true_error(truth, Held(jax.tree_util.Partial(scores, b)), key=key).value)(0.5)
    assert found == pytest.approx(C @ (stats.norm.pdf([0.5, 1.5]) * [1, -1]), rel=0.02)


@pytest.mark.slow
def test_the_gradient_of_an_error_passes_through_a_mixture_of_users_families():
    def slope(make, key):
        def error(pair):
            mixed = obc.mixture_model([make(nu=pair[0] * jnp.ones(2)), make(m=-np.eye(2))], [pair[1], 1])
            return obc.estimate_error(mixed, LINE, key=key, samples=512).value

        return jax.grad(error)(jnp.ones(2))

    assert_mean_over_keys(lambda key: slope(lambda **changes: Means(**MEANS | changes), key), slope(twin, None))


@pytest.mark.slow
def test_real_points_agree_with_the_built_in_twin(key):
    ours, theirs = obc.update(Means(**MEANS), X, Y), obc.update(twin(), X, Y)
    np.testing.assert_allclose(obc.predict_proba(ours, X), obc.predict_proba(theirs, X), 1e-5)
    np.testing.assert_allclose(obc.log_evidence(Means(**MEANS), X, Y), obc.log_evidence(twin(), X, Y), 1e-5)
    assert_near(obc.estimate_error(ours, LINE, key=key), obc.estimate_error(theirs, LINE).value)
    assert_near(obc.estimate_rms(ours, LINE, key=key), obc.estimate_rms(theirs, LINE).value)


@pytest.mark.slow
def test_intervals_checks_and_robust_classifiers_agree_with_the_twin(key):
    ours, theirs = (obc.error_interval(each, LINE, key=key, draws=4096) for each in (Means(**MEANS), twin()))
    for end in ("low", "high"):
        stderr = np.hypot(getattr(ours, f"{end}_stderr"), getattr(theirs, f"{end}_stderr"))
        assert abs(getattr(ours, end) - getattr(theirs, end)) < 4 * stderr + 0.005
    rows, labels = obc.draw_sample(key, obc.draw_population(key, twin()), (4, 4))
    for scale, fits in ((1, True), (3, False)):
        ours, theirs = (obc.check_model(each, scale * rows, labels, key=key) for each in (Means(**MEANS), twin()))
        assert (ours.p_value > 0.02) == (theirs.p_value > 0.02) == fits
        chex.assert_trees_all_close(ours.scores, theirs.scores, rtol=0.15, atol=0.25)
    gaps = jnp.array([1.0, 2.0, 4.0])
    ours = obc.finite_model(jax.vmap(lambda gap: Normal(C, jnp.array([[0.0], [1]]) * gap, jnp.ones(2)))(gaps))
    theirs = obc.finite_model([obc.gaussian_population(c=C, mean=[[0], [gap]], cov=1) for gap in gaps.tolist()])
    for robust in (obc.intrinsically_robust_classifier, obc.model_constrained_classifier, obc.minimax_classifier):
        options = {} if robust is obc.intrinsically_robust_classifier else {"key": key}
        errors = [
            obc.estimate_error(theirs, robust(each, **options), key=key, samples=2**16) for each in (ours, theirs)
        ]
        assert abs(errors[0].value - errors[1].value) < 0.003


@pytest.mark.slow
def test_gradients_on_real_points_agree_with_the_twin():
    def slope(make, key):
        return jax.grad(lambda nu: obc.estimate_error(obc.update(make(nu), X, Y), LINE, key=key).value)(jnp.ones(2))

    assert_mean_over_keys(
        lambda key: slope(lambda nu: Means(**MEANS | {"nu": nu}), key), slope(lambda nu: twin(nu=nu), None)
    )


def test_an_update_may_use_a_key_and_return_draws(key):
    posterior = obc.update(Drawn(**MEANS), X, Y, key=key)
    assert posterior.effective_members == pytest.approx(256)
    with pytest.raises(TypeError, match=r"Drawn.update was given None for its key"):
        obc.objectives.leave_one_out(X, Y)(Drawn(**MEANS))
    exact = obc.update(twin(), X, Y)
    assert abs(posterior.members.mean.mean(0) - exact.m).max() < 4 / np.sqrt(256 * exact.nu.min())


def test_bins_get_exact_errors():
    table = Table(C, [[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]])
    assert jax.tree.leaves(obc.bayes_error(table)) == [pytest.approx(0.06 + 0.12 + 0.08), 0]


def test_a_classifier_has_its_error_and_the_derivative_of_its_boundary():
    truth = obc.gaussian_population(c=C, mean=MEANS["m"], cov=1)

    def net(b):
        return Net(jnp.array([[0.0, 0.0], [1.0, 0.5]]), jnp.stack([0.0, b]))

    assert obc.predict(net(-0.6), X).tolist() == obc.predict(LINE, X).tolist()
    exact = jax.value_and_grad(lambda b: obc.true_error(truth, obc.linear_classifier([1, 0.5], b)).value)(-1.0)
    sampled = jax.value_and_grad(lambda b, key: obc.true_error(truth, net(b), key=key, samples=256).value)
    assert_mean_over_keys(lambda key: jnp.stack(sampled(-1.0, key)), exact)


def test_an_absent_method_is_named(key):
    class Bare(obc.Model):
        c: jax.Array
        space: obc.Reals = obc.Reals(2)

    for name, call in {
        "update": lambda bare: obc.update(bare, X, Y),
        "log_evidence": lambda bare: obc.log_evidence(bare, X, Y),
        "effective": obc.optimal_classifier,
        "sample": lambda bare: obc.draw_population(key, bare),
    }.items():
        with pytest.raises(NotImplementedError, match=rf"Bare does not define {name}\("):
            call(Bare(C))


def test_fields_are_converted_checked_and_frozen():
    class Named(Means):
        name: str = obc.field(static=True, default="first")

    model = Named(**MEANS)
    assert len(jax.tree.leaves(model)) == 3 and model.m.dtype == np.float32 and model.classes == 2
    assert jax.tree.structure(model) != jax.tree.structure(dataclasses.replace(model, name="second"))
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.m = 0
    for change, message in [({"nu": [-1, 1]}, r"nu\[0\] is -1"), ({"c": [0.5, 0.6]}, "c must sum to 1")]:
        with pytest.raises(ValueError, match=message):
            Means(**MEANS | change)
    for rows in ([[-1]], [[0.5]]):
        with pytest.raises(ValueError, match="count"):
            obc.update(belief(), rows, [0])


def test_fields_take_data_as_people_hold_them():
    class Parabola(obc.Classifier):
        c: jax.Array
        layers: list
        degree: int = obc.field(static=True)

    rows = pandas.DataFrame({"y": [1, 1, 1, 0], "x": [9, 8, 10, 1]})
    rates = Rates(rows.y.value_counts(normalize=True), rows.groupby("y", sort=False).mean())
    assert rates.c.tolist() == [0.25, 0.75] and rates.rate.tolist() == [[1], [9]]
    assert Normal(C, [*np.eye(2)], (1.0, 2.0)).mean.shape == (2, 2)
    assert jax.grad(lambda m: Normal(C, [[0.0], [2 * m]], [1.0, 1.0]).mean.sum())(1.0) == 2
    parabola = Parabola(-3.0, [np.ones((2, 2)), np.ones(2)], np.int64(2))
    assert parabola.c == -3 and type(parabola.layers) is list and type(parabola.degree) is int


def test_a_method_that_returns_the_wrong_shape_is_named():
    class Unsummed(Normal):
        def log_density(self, x):
            return x[None] - self.mean

    with pytest.raises(ValueError, match=r"What Unsummed.log_density returns must have shape \(2,\)"):
        obc.predict_proba(Unsummed(C, np.eye(2), np.ones(2)), X)


def test_a_registered_family_is_saved_and_any_is_pickled(tmp_path):
    class Old(obc.Model):
        c: jax.Array

    class New(Old):
        added: int = obc.field(static=True, default=3)

    path, New.__qualname__ = tmp_path / "thing.nc", Old.__qualname__
    with pytest.raises(ValueError, match=r"call obc.register\(Old"):
        obc.save(path, Old(C))
    obc.save(path, obc.register(Old, "tests.changing")(C))
    obc.register(New, "tests.changing")
    assert obc.load(path).added == 3
    with pytest.raises(ValueError, match="already belongs"):
        obc.register(Means, "tests.changing")
    obc.register(Means, "tests.means"), obc.register(Normal, "tests.normal")
    for thing in (obc.mixture_model([Means(**MEANS), twin()]), obc.optimal_classifier(Means(**MEANS))):
        obc.save(path, thing)
        for copy in (obc.load(path), pickle.loads(pickle.dumps(thing))):
            chex.assert_trees_all_equal(copy, thing, strict=True)


def study_of(prior):
    rules, estimators = {"obc": obc.rules.optimal(prior)}, {"bee": obc.estimators.bayesian(prior)}
    return obc.Study(truth=prior, rules=rules, estimators=estimators, sizes=[4], samples=16)


@pytest.mark.slow
def test_a_sweep_agrees_with_the_twin_and_resumes_in_another_process(key, tmp_path):
    out, program = tmp_path / "out.nc", "import sys, jax; from tests.base.test_protocols import *;"
    program += "obc.sweep(jax.random.key(0), study_of(Means(**MEANS)), 3000, out=sys.argv[1])"
    subprocess.run([sys.executable, "-c", program, out], check=True, cwd=Path(__file__).parents[2])
    ours, theirs = obc.sweep(key, study_of(Means(**MEANS)), 8000, out=out), obc.sweep(key, study_of(twin()), 8000)
    xarray.testing.assert_allclose(ours, obc.sweep(key, study_of(Means(**MEANS)), 8000), rtol=1e-4, atol=1e-6)
    assert abs(ours["error_mean"] - theirs["error_mean"]) < 4 * np.hypot(ours["error_stderr"], theirs["error_stderr"])
    assert abs(ours["estimate_bias"]) < 4 * ours["estimate_bias_stderr"]


@pytest.mark.slow
def test_a_changed_method_changes_the_result_and_is_another_study(key, tmp_path, monkeypatch):
    before = obc.sweep(key, study_of(Means(**MEANS)), 64, out=tmp_path / "out.nc")
    monkeypatch.setattr(Means, "effective", lambda self: Normal(self.c, -self.m, 1 + 1 / self.nu))
    assert obc.sweep(key, study_of(Means(**MEANS)), 64)["error_mean"] > before["error_mean"] + 0.1
    with pytest.raises(ValueError, match="study"):
        obc.sweep(key, study_of(Means(**MEANS)), 128, out=tmp_path / "out.nc")


@pytest.mark.slow
def test_tuning_reaches_the_twins_prior(key):
    keys = jax.random.split(key, (2, 50))
    Xs, ys = jax.vmap(lambda a, b: obc.draw_sample(b, obc.draw_population(a, twin()), (3, 3)))(*keys)
    for objective in (obc.objectives.evidence(Xs, ys), obc.objectives.leave_one_out(Xs, ys)):
        ours = obc.tune(Means(**MEANS), objective, freeze="c").model
        theirs = obc.tune(twin(), objective, freeze=["c", "Sigma"]).model
        chex.assert_trees_all_close((ours.m, ours.nu), (theirs.m, theirs.nu), rtol=0.02, atol=0.02)

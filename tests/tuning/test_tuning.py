"""Constraints, objectives and the tuning loop."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special, stats

import jaxobc as obc
from benchmarks.quality import tuning
from jaxobc.compiler import layout
from jaxobc.models.left_out import left_out_log_posterior
from jaxobc.models.operations import sample_for
from tests import oracle


def gaussian(**options):
    return obc.gaussian_model(**{"nu": 2, "m": [[0, 0], [1, 0.5]], "kappa": 6, "S": 3} | options)


def bins(sets=40, rows=12):
    rng = np.random.default_rng(0)
    p = rng.dirichlet([4, 2, 1], sets)
    return np.array([rng.choice(3, rows, p=each) for each in p]), np.zeros((sets, rows), int)


FLAT = obc.discrete_model(beta=np.ones((2, 3)))


@pytest.mark.parametrize("name", [*oracle.STRUCTURES[1:-1:2], ("general", False), "discrete", "finite"], ids=str)
def test_constrain_undoes_unconstrain_and_any_numbers_are_valid(name):
    if name == "discrete":
        model = obc.discrete_model(beta=[[1, 2, 3], [0.1, 5, 1]], alpha=[2, 3])
    elif name == "finite":
        members = [obc.gaussian_population(mean=[[0], [gap]], cov=1) for gap in (1, 2)]
        model = obc.transform(obc.finite_model(members, [1, 3]), obc.log_scale())
    else:
        model = obc.gaussian_model(**oracle.random_prior(*name))
    free = obc.unconstrain(model)
    chex.assert_trees_all_close(obc.constrain(free), model, rtol=1e-5, atol=1e-6)
    chex.assert_trees_all_equal_shapes_and_dtypes(obc.constrain(free), model)
    rng = np.random.default_rng(0)
    for _ in range(10):
        free.free.update(jax.tree.map(lambda leaf: rng.normal(0, 8, leaf.shape).astype(leaf.dtype), free.free))
        assert abs(np.sum(obc.effective(obc.constrain(free)).c) - 1) < 1e-5


def test_freezing_tying_and_the_form_of_s():
    prior, target = gaussian(nu=[1, 4], kappa=[5, 9], S=[[2, 1], [1, 8]]), np.array([[1, 0.5], [0.5, 3]])

    def distance(model):
        return ((model.S - target[None]) ** 2).sum() + ((model.nu - np.array([2.0, 4])) ** 2).sum() + model.kappa.sum()

    for form, expected in {"full": target, "diagonal": np.diag([1, 3]), "scalar": 2 * np.eye(2)}.items():
        result = obc.tune(prior, distance, freeze=["m", "dof"], tie=["nu", "S"], S=form, optimizer=optax.adam(0.05))
        np.testing.assert_allclose(result.model.S, [expected] * 2, atol=5e-3)
        assert result.model.nu[0] == result.model.nu[1] and abs(result.model.nu[0] - 3) < 5e-3
        chex.assert_trees_all_equal((result.model.m, result.model.kappa), (prior.m, prior.kappa))


@pytest.mark.parametrize(("covariance", "shared"), oracle.STRUCTURES[1:])
def test_leave_one_out_is_a_loop_of_refits(x64, covariance, shared):
    (X, y), weights = oracle.random_sample(8, 3), np.array([1, 1, 2, 0.5, 0, 1, 1, 1])
    prior, alpha = oracle.random_prior(covariance, shared, 3), np.array([1.0, 2, 3])
    losses = []
    for row in range(8):
        rest = weights - np.minimum(weights, 1) * (np.arange(8) == row)
        c = alpha + np.bincount(y, rest)
        losses.append(-np.log(oracle.predict_proba(oracle.update(prior, X, y, rest) | {"c": c}, X[row])[0, y[row]]))
    X[4] = np.nan
    objective = obc.objectives.leave_one_out(X, y, weights=weights, sampling="random")
    value = objective(obc.gaussian_model(**prior | {"c": None, "alpha": alpha}))
    np.testing.assert_allclose(value, np.average(losses, weights=weights), rtol=1e-10)


@pytest.mark.parametrize("covariance", ["general", "diagonal", "spherical"])
def test_leave_one_out_on_some_features(x64, covariance):
    (X, y), prior = oracle.random_sample(5, 2, 11), oracle.random_prior(covariance, False, 2, 11)
    model, observed = obc.gaussian_model(**prior), np.arange(11) % 4 == 0
    ours = jax.jit(left_out_log_posterior)(model, sample_for(model, X, y, None), observed)
    np.testing.assert_allclose(
        np.exp(ours[0]), oracle.predict_proba(oracle.update(prior, X[1:], y[1:]), X[0], observed)[0]
    )


def test_leave_one_out_of_discrete_and_finite_models():
    X, y = np.array([0, 0, 1, 2, 1]), np.array([0, 0, 0, 1, 1])
    members = [
        obc.discrete_population(p=p) for p in ([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]], [[0.5, 0.5, 0], [0, 0.6, 0.4]])
    ]
    for prior in (FLAT, obc.finite_model(members)):
        refits = [obc.predict_proba(obc.update(prior, np.delete(X, i), np.delete(y, i)), X[i])[y[i]] for i in range(5)]
        np.testing.assert_allclose(obc.objectives.leave_one_out(X, y)(prior), -np.log(refits).mean(), rtol=1e-5)


def test_objectives_on_data_sets_of_unequal_sizes(x64):
    prior, samples = oracle.random_prior("general", True), [oracle.random_sample(rows, seed=rows) for rows in (3, 6, 4)]
    (Xs, ys), model = zip(*samples, strict=True), obc.gaussian_model(**prior)
    expected = -np.mean(
        [oracle.log_evidence(prior, *sample) + np.log(prior["c"][sample[1]]).sum() for sample in samples]
    )
    np.testing.assert_allclose(obc.objectives.evidence(Xs, ys, sampling="random")(model), expected, rtol=1e-10)
    losses = [
        -np.log(oracle.predict_proba(oracle.update(prior, *train), x)[np.arange(len(y)), y]).mean()
        for train, (x, y) in zip(samples, samples[::-1], strict=True)
    ]
    np.testing.assert_allclose(obc.objectives.held_out(Xs, ys, Xs[::-1], ys[::-1])(model), np.mean(losses), rtol=1e-10)


@pytest.mark.parametrize("options", [{}, {"batch_size": 10, "steps": 600}], ids=["L-BFGS", "minibatches"])
def test_tuning_finds_scipys_optimum(key, options, capsys):
    X, y = bins()
    counts = np.eye(3, dtype=int)[X].sum(1)
    orders = (special.gammaln(13) - special.gammaln(counts + 1).sum(1)).mean()
    best = optimize.minimize(
        lambda t: orders - stats.dirichlet_multinomial.logpmf(counts, np.exp(t), 12).mean(), [0] * 3
    )
    result = obc.tune(FLAT, obc.objectives.evidence(X, y), key=key, progress=True, **options)
    assert result.converged and "steps" in capsys.readouterr().err
    assert abs(result.value - best.fun) < (2e-3 if options else 1e-5) and result.history.ndim == 1
    np.testing.assert_allclose(obc.objectives.evidence(X, y)(result.model), result.value, rtol=1e-6)
    np.testing.assert_allclose(result.model.beta[0], np.exp(best.x), rtol=0.15 if options else 2e-3)


def test_the_best_finite_iterate_survives_a_divergence(key):
    def cliff(model):
        return jnp.where(model.beta[0, 0] > 5, jnp.nan, abs(model.beta[0, 0] - 2) - 2 * model.beta[0, 0])

    result = obc.tune(FLAT, cliff, optimizer=optax.adam(0.3))
    assert not result.converged and "finite" in result.reason and np.isnan(result.history[-1])
    assert result.value == np.nanmin(result.history) == cliff(result.model)
    own = obc.objectives.mean_over(lambda model, level: (model.beta[0, 0] - level) ** 2, list(np.arange(100.0)))
    assert not obc.tune(FLAT, own, optimizer=optax.adam(1e-3), batch_size=8, key=key).converged


def test_a_rebound_variable_is_seen():
    def objective(model):
        return ((model.beta - target) ** 2).sum()

    for target in (3.0, 7.0):
        np.testing.assert_allclose(obc.tune(FLAT, objective, optimizer=optax.adam(0.1)).model.beta, target, rtol=1e-3)


def test_a_start_in_other_units_tunes_alike():
    def tuned(unit):
        prior = gaussian(m=[[0], [unit]], S=3 * unit**2)
        return (
            obc.tune(prior, lambda p: ((p.m / unit - 2) ** 2).sum(), optimizer=optax.adam(0.05), steps=20).model.m
            / unit
        )

    np.testing.assert_allclose(tuned(1e4), tuned(1.0), rtol=1e-4)


X, Y = oracle.random_sample(6)
BAD = {
    "hyperparameters are nu, m, kappa, S, c": lambda: obc.unconstrain(gaussian(), freeze="beta"),
    "nu is at or past the edge": lambda: obc.unconstrain(gaussian(nu=0)),
    "kappa is at or past the edge": lambda: obc.unconstrain(gaussian(kappa=1)),
    "must come from unconstrain": lambda: obc.constrain(FLAT),
    "nothing to tune": lambda: obc.tune(FLAT, jnp.sum, freeze=["beta", "c"]),
    "made by a call": lambda: obc.tune(FLAT, obc.objectives.evidence),
    "return .value": lambda: obc.tune(FLAT, lambda model: obc.estimate_error(model)),
    "needs a key": lambda: obc.tune(FLAT, lambda model, key: 0.0),
    "need a key": lambda: obc.tune(FLAT, obc.objectives.evidence(*bins()), batch_size=4),
    "objective over data sets": lambda: obc.tune(FLAT, lambda model: 0.0, batch_size=4),
    "must be an optax optimiser": lambda: obc.tune(FLAT, lambda model: 0.0, optimizer=optax.adam),
    "nowhere to start": lambda: obc.tune(FLAT, lambda model: jnp.inf),
    "data set 1: y must hold class labels": lambda: obc.objectives.evidence([X, X], [Y, Y + 1])(gaussian()),
    "2 training sets but 1 test": lambda: obc.objectives.held_out([X, X], [Y, Y], X, Y)(gaussian()),
    "data set 0: The model is improper": lambda: obc.objectives.evidence(X, Y)(gaussian(nu=0)),
    "Leaving out a point": lambda: obc.objectives.leave_one_out(X, Y)(gaussian(nu=0, kappa=3, S=0)),
    "needs sampling=": lambda: obc.objectives.leave_one_out(X, Y)(gaussian(alpha=1)),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_requests(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()


@pytest.mark.long
def test_evidence_recovers_the_prior():
    true, found, stderr, converged = tuning.recovery()
    assert converged and (abs(found - true) < 3.5 * stderr).all() and (stderr < 0.15 * true).all()


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.long
def test_expected_error_closes_the_gap_to_the_true_prior(shared):
    wrong, _, least, closed, stderr = tuning.gap_closed(shared)
    assert wrong > least + 0.1 and closed - 4 * stderr > 0.9


@pytest.mark.long
def test_a_network_trained_through_the_head_beats_raw_features():
    with jax.numpy_dtype_promotion("standard"):  # for optax
        raw, learned = tuning.few_shot()
    assert (raw - learned).mean() > 4 * stats.sem(raw - learned)


def test_the_layout_is_told_how_often_an_objective_will_run(key):
    seen = set()

    def objective(model, key):
        seen.add(layout.repeats.value)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        obc.tune(obc.discrete_model(beta=[[1, 1], [1, 1]]), objective, steps=1024, key=key)
    assert seen == {1024}

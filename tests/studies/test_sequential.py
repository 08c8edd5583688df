"""Sequential studies, against exact forecasts and ordinary studies."""

import pickle
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray

import jaxobc as obc
from jaxobc.numerics.random.noise import fill
from jaxobc.studies import builtin
from jaxobc.studies.design import begun, source
from jaxobc.studies.kernel import traced_trial
from jaxobc.studies.protocols import Run
from tests.families import MEANS, Drawn, Means

policies, PRIOR = obc.policies, obc.discrete_model(beta=[[3, 2, 1], [1, 1.5, 2]])


def study(chosen, **options):
    return obc.SequentialStudy(**{"truth": PRIOR, "prior": PRIOR, "policies": chosen, "steps": 8} | options)


def assert_mean(values, expected):
    assert abs(values.mean() - expected) <= 4 * values.std() / values.size**0.5 + 1e-6


@pytest.mark.slow
def test_policies_that_choose_a_class_reach_the_exact_forecasts(key):
    chosen = {"even": policies.stratified(), "best": policies.best_class(), "0": policies.by_class(lambda *_: 0)}
    trials = obc.simulate(key, study(chosen), 20_000)
    for values in (trials.error, trials.estimate[:, 0]):
        assert_mean(values[:, 0].mean(0), 0.3611111111)
        assert_mean(values[0, 8], 0.3209705327)
        assert_mean(values[1, 1], 0.3409090909)
        assert_mean(values[2, 1], 0.3452380952)
    np.testing.assert_array_equal(trials.metric[:, 0, :, 0], np.tile(np.arange(9), (3, 1)))


@pytest.mark.slow
def test_policies_that_choose_a_point_choose_as_their_definitions_do(key):
    def least_sure(key, posterior, pool):
        return obc.predict_proba(posterior, pool).min(1).argmax()

    def most_gain(key, posterior, pool):
        return obc.label_gain(posterior, pool, sharpness=5).value.argmax()

    chosen = {"u": policies.uncertainty(), "g": policies.label_gain(sharpness=5), "my u": least_sure, "my g": most_gain}
    prior = obc.discrete_model(beta=np.random.default_rng(0).uniform(0.5, 2, (2, 5)), alpha=[2, 3])
    errors = obc.simulate(key, study(chosen, truth=prior, prior=prior, pool=4, initial=3), 64).error
    np.testing.assert_allclose(errors[:2], errors[2:], rtol=1e-6)
    assert abs(errors[0] - errors[1]).max() > 0.01


@pytest.mark.slow
def test_a_policy_stops_when_its_rms_is_met(key):
    chosen = {"all": policies.random(), "until": policies.until(policies.random(), rms=0.08)}
    trials = obc.simulate(key, study(chosen, steps=40), 4000)
    sizes = np.asarray(trials.metric[1, 0, -1], int)
    assert 5 < sizes.mean() < 25 and sizes.std() > 1 and sizes.max() < 40
    np.testing.assert_allclose(trials.error[1, -1], np.asarray(trials.error)[0, sizes, np.arange(4000)], rtol=1e-6)
    assert 0.07 < np.sqrt(np.mean((trials.error[1, -1] - trials.estimate[1, 0, -1]) ** 2)) < 0.083


def unbiased(trials, policy=0):
    """The deviations of the last estimates, whose mean must be 0."""
    deviations = np.asarray(trials.estimate[policy, 0, -1] - trials.error[policy, -1])
    assert_mean(deviations, 0)
    return deviations


@pytest.mark.long
def test_the_estimate_after_uncertainty_sampling_is_unbiased_only_given_the_pools(key):
    prior = obc.gaussian_model(nu=0.5, m=[[0], [2]], dof=5, mean_covariance=1, shared=True)
    options = {"truth": prior, "prior": prior, "pool": 8, "steps": 8}
    deviations = unbiased(obc.simulate(key, study({"unsure": policies.uncertainty()}, **options), 1000))

    def from_labelled_rows(key):
        truth = obc.draw_population(key, prior)

        def step(posterior, key):
            pool, y = obc.draw_sample(key, truth, 8)
            chosen = obc.predict_proba(posterior, pool).min(1).argmax()
            return obc.update(posterior, pool[chosen][None], y[chosen][None]), None

        posterior, _ = jax.lax.scan(step, prior, jax.random.split(key, 8))
        error = obc.true_error(truth, obc.optimal_classifier(posterior), key=key)
        return obc.estimate_error(posterior, key=key).value - error.value

    overlooked = jax.jit(jax.vmap(from_labelled_rows))(jax.random.split(key, 1000))
    assert overlooked.mean() > 12 * deviations.std() / 1000**0.5


@pytest.mark.long
def test_a_policy_of_pools_stops_when_its_true_rms_is_met(key):
    chosen = {"until": policies.until(policies.uncertainty(), rms=0.09)}
    trials = obc.simulate(key, study(chosen, steps=12, pool=4), 1000)
    sizes = np.asarray(trials.metric[0, 0, -1])
    squares = unbiased(trials)[sizes < 12] ** 2
    assert len(squares) > 500 and sizes.std() > 1
    assert 0.07**2 < squares.mean() < 0.09**2 + 3 * squares.std() / len(squares) ** 0.5


@pytest.mark.exhaustive
def test_a_finite_prior_takes_in_the_pools_exactly(key):
    tables = np.random.default_rng(0).dirichlet(np.ones(4), (12, 2))
    prior = obc.finite_model([obc.discrete_population(p=table) for table in tables])
    trials = obc.simulate(key, study({"u": policies.uncertainty()}, truth=prior, prior=prior, steps=3, pool=6), 4000)
    assert unbiased(trials).std() > 0.01 and not trials.estimate_stderr.any()


@pytest.mark.exhaustive
def test_a_policy_without_its_estimate_has_the_same_errors(key):
    chosen = {"random": policies.random(), "unsure": policies.uncertainty()}
    studies = (study(chosen, steps=2, pool=4, estimate_on=each) for each in (None, {"bee": ["random"]}))
    whole, quick = (obc.sweep(key, each, 8, progress=False) for each in studies)
    np.testing.assert_allclose(quick.error_mean, whole.error_mean, rtol=1e-5)
    assert quick.estimate_mean.isnull().any(["estimator", "n"]).values.tolist() == [False, True]
    assert whole.estimate_mean.notnull().all() and not quick.estimate_failed.any()


def test_only_a_choice_among_points_runs_chains():
    def has_chains(policy, pool, estimate_on=None):
        alone = study({"any": policy}, pool=pool, estimate_on=estimate_on)
        return "passed_over=None" not in str(jax.eval_shape(first_states, alone))

    def first_states(study):
        noise = fill(study.trial_noise(), jnp.zeros(2, jnp.uint32), PRIOR.dtype)
        return study._started(Run(), *begun(source(study), noise), noise)

    frugal = policies.until(policies.uncertainty(), rms=0.1)
    cases = [(frugal, 4), (frugal, 1), (policies.until(policies.random(), rms=0.1), 4)]
    cases += [(frugal, 4, {"bee": []}), (policies.uncertainty(), 4, {"bee": []})]
    assert [has_chains(*case) for case in cases] == [True, False, False, True, False]


def test_the_program_does_not_grow_with_the_steps():
    few, many = (str(traced_trial(study({"any": policies.random()}, steps=n)).jaxpr).count(" = ") for n in (2, 2000))
    assert few == many


@pytest.mark.slow
def test_a_sweep_has_grids_checkpoints_merges_and_pickles(key, tmp_path):
    def at(strength, names=("random", "stratified")):
        prior = obc.discrete_model(beta=strength * PRIOR.beta)
        return study({name: getattr(policies, name)() for name in names}, prior=prior, steps=3, initial=(1, 2))

    options = {"grid": {"strength": [1.0, 4.0]}, "keep_trials": True, "progress": False}
    obc.sweep(key, at, 20, out=tmp_path / "run.nc", **options)
    whole = obc.sweep(key, at, 50, out=tmp_path / "run.nc", **options)
    assert whole.n.values.tolist() == [3, 4, 5, 6] and (whole.estimator.item(), whole.metric.item()) == ("bee", "size")
    np.testing.assert_allclose(
        whole.error[1], obc.simulate(key, pickle.loads(pickle.dumps(at(4.0))), 50).error, rtol=1e-6
    )
    parts = [obc.sweep(key, lambda strength, n=n: at(strength, [n]), 50, **options) for n in ("random", "stratified")]
    xarray.testing.assert_allclose(obc.merge(parts).error_mean, whole.error_mean)
    with pytest.raises(ValueError, match="the study differs"):
        obc.sweep(key, lambda strength: at(2 * strength), 60, out=tmp_path / "run.nc", **options)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "user's", "drawn"])
def test_random_steps_learn_what_one_sample_does(key, family):
    truth = obc.gaussian_model(**MEANS, Sigma=1, covariance="known")
    prior = {"gaussian": truth, "user's": Means(**MEANS), "drawn": Drawn(**MEANS)}[family]
    stepwise = study({"any": policies.random()}, truth=truth, prior=prior, steps=3, samples=16)
    at_once = obc.Study(truth=truth, rules={"obc": obc.rules.optimal(truth)}, sizes=[3], sampling="random")
    assert_mean(obc.simulate(key, stepwise, 1000).error[0, -1] - obc.simulate(key, at_once, 1000).error[0, 0], 0)


def test_a_choice_out_of_range_fails_its_trial_from_then_on(key):
    wild = policies.by_class(lambda key, posterior, counts: counts.sum().astype(jnp.int32))
    errors = obc.simulate(key, study({"wild": wild, "past": lambda *_: 64}, steps=3, pool=1), 1).error[..., 0]
    assert np.isnan(errors).tolist() == [[False, False, False, True], [False, True, True, True]]


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "point", "better", "worse"),
    [("next-class", 20, "best class", "stratified"), ("next-label", "discrete", "soft gain", "random")],
)
def test_the_built_in_studies(key, name, point, better, worse):
    results = obc.sweep(key, runpy.run_path(str(builtin.files()[name]))["study"](point), 1000, progress=False)
    gap = results.sel(rule=worse, versus=better, n=10)
    assert gap.error_difference > 4 * gap.error_difference_stderr and not results.failed.any()


WIDE = obc.gaussian_model(nu=1, m=np.eye(2, 8), dof=5, S=obc.diagonal(np.ones(8)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policies": {}}, "at least one policy"),
        ({"policies": {"a": policies.random}}, r"policies\['a'\] must be a function of your own"),
        ({"policies": {"a": obc.rules.lda()}}, r"policies\['a'\] must be a function of your own"),
        ({"policies": {"a": lambda key, posterior, pool: 0.5}}, "must return one integer"),
        ({"steps": 0}, "steps must be from 1"),
        ({"pool": 0}, "pool must be from 1"),
        ({"prior": WIDE}, "prior has 2 classes and 8 features, but the truth has"),
        ({"prior": WIDE, "truth": WIDE}, "changes its kind or shape"),
        ({"truth": obc.Dataset([0, 1], [0, 1], bins=3)}, "cannot be a Dataset"),
    ],
)
def test_bad_input_names_its_cause(key, options, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: obc.simulate(key, study({"any": policies.random()}, **options), 2))

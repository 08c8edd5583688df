"""The plain path defines the answer: every shortcut is held to it, and no result depends on what ran before."""

import functools

import jax
import numpy as np
import pytest
import xarray

import jaxobc as obc
from jaxobc.compiler import layout, shortcuts, target
from jaxobc.studies.kernel import traced_trial
from jaxobc.studies.sweeps.points import point_of
from tests import cases, programs

pytestmark = pytest.mark.slow

TRIALS = 1024
essential = functools.partial(pytest.param, marks=pytest.mark.essential)
long = functools.partial(pytest.param, marks=pytest.mark.long)

# The seed of a study that takes each shortcut.
TAKEN = {
    "unrolling": 0,
    "batch-last": 2,
    "drawn statistics": 0,
    "padding": 3,
    "stages": 3,
    "planes": 1,
    "shared posteriors": 1,
    "shared refits": cases.RESAMPLED,
    "exact routes": 3,
    "lines": cases.QUADRICS,
    "fewer points": 8,
    "tables": cases.COUNTS,
    "coordinates": 4,
    "products": 8,
    "low rank": 8,
    "rank-one updates": cases.SEQUENTIAL,
    "strata": 8,
    "caches": 3,
}


@functools.cache
def swept(seed, *off):
    """With the program of a long sweep."""
    with shortcuts.turned_off(*off), layout.repeats(layout.OFTEN):
        return obc.sweep(jax.random.key(seed), cases.study(seed), TRIALS, keep_trials=True, progress=False)


def assert_alike(fast, plain, paired):
    """Trial by trial where the samples are the same, and always in the mean, to 4.5 standard errors."""
    for results in (fast, plain):  # no trial of these studies should fail, and xarray's means would skip it
        assert [name for name, each in results.items() if "trial" in each.dims and each.isnull().any()] == []
    for name, noise in (("error", "error_noise"), ("estimate", "estimate_noise"), ("metric_value", "metric_noise")):
        if name in fast:
            one, other = fast[name].astype(float), plain[name].astype(float)
            gaps = one - other
            stderr = np.hypot(
                one.std("trial") / one.count("trial") ** 0.5, other.std("trial") / other.count("trial") ** 0.5
            )
            if paired:
                stderr = gaps.std("trial") / gaps.count("trial") ** 0.5
                assert (abs(gaps) > 6 * np.hypot(fast[noise], plain[noise]) + 1e-4).mean() < 0.01, name
            assert (abs(one.mean("trial") - other.mean("trial")) <= 4.5 * stderr + 1e-5).all(), name


@pytest.mark.parametrize("seed", [*map(essential, (0, 1, 2, 3)), *map(long, (4, 5, 6, 7, 8, 10, *cases.NAMED))])
def test_a_study_with_every_shortcut_is_that_with_none(seed):
    fast, plain = swept(seed), swept(seed, *shortcuts.ALL)
    assert_alike(fast, plain, paired=fast.attrs["draw"] == "points")


@pytest.mark.parametrize(
    "seed", [essential(1), *map(long, (0, 2, 3, 4, 7, 8, cases.RESAMPLED, cases.QUADRICS, cases.COUNTS))]
)
def test_a_study_in_the_layout_of_an_accelerator_is_that_with_no_shortcut(seed):
    with target.planned_for("gpu"):
        fast = swept.__wrapped__(seed)
    assert_alike(fast, swept(seed, *shortcuts.ALL), paired=fast.attrs["draw"] == "points")


@pytest.mark.long
@pytest.mark.parametrize("shortcut", shortcuts.ALL)
def test_each_shortcut_alone(shortcut):
    seed = TAKEN[shortcut]
    assert_alike(swept(seed), swept(seed, shortcut), paired=shortcut != "drawn statistics")


@pytest.mark.exhaustive
@pytest.mark.parametrize("shortcut", shortcuts.ALL)
def test_each_switch_changes_the_program_of_its_study(key, shortcut):
    study = cases.study(TAKEN[shortcut])
    trials = TRIALS if shortcut == "stages" else 10**9
    usual = programs.text(study, trials)
    with shortcuts.turned_off(shortcut):
        other = programs.text(study, trials)
        point = point_of(study, tuple(jax.devices()), trials)
        once, again = (point.engine(trials, 1, False).executables for _ in range(2))
    assert (once == again) == (shortcut != "caches")
    assert usual != other or shortcut == "caches"


@pytest.mark.parametrize("seed", [3, *map(long, (0, 1, 2, 4, 5, 8, cases.USERS_FAMILY))])
def test_a_call_with_every_shortcut_is_that_with_none(seed):
    for name, call in cases.calls(seed).items():
        fast = jax.jit(lambda call: call())(call)  # only a call on traced values is unrolled
        with shortcuts.turned_off(*set(shortcuts.ALL) - {"caches"}):
            plain = call()
        slack = 4.5 * np.hypot(fast.stderr, plain.stderr) if isinstance(fast, obc.Estimate) else 0
        fast, plain = (getattr(each, "value", each) for each in (fast, plain))
        assert (abs(fast - plain) <= slack + 1e-4 * abs(plain) + 1e-7).all(), name


@pytest.mark.parametrize("seed", [0, *map(long, (1, 2))])
def test_a_result_is_the_same_whatever_ran_before_it(key, seed):
    """Parts and things of different types but the same fields, in a random order, against runs that keep nothing."""
    rng, truth = np.random.default_rng(seed), obc.gaussian_population(mean=[[0], [1]], cov=1)
    prior = obc.gaussian_model(nu=1, m=[[0], [2]], dof=5, S=2, covariance="diagonal", shared=True)
    wide = obc.gaussian_model(nu=1, m=[[0, 0], [1, 1]], dof=5, S=2, covariance="diagonal")
    independent = obc.effective(wide)
    student = type(obc.effective(prior))(independent.c, independent.mean, independent.factor, independent.dof)

    def sweep(rule, estimator):
        study = obc.Study(truth=truth, rules={"r": rule}, estimators={"e": estimator}, sizes=[(2, 4)], samples=16)
        return obc.sweep(key, study, 8, progress=False)[["error_mean", "estimate_mean"]].to_dataarray().values

    rules, estimators = obc.rules, obc.estimators
    twins = [
        [
            lambda each=each: sweep(rules.knn(1), each())
            for each in (estimators.resubstitution, estimators.leave_one_out)
        ],
        [lambda each=each: sweep(each(prior), estimators.resubstitution()) for each in (rules.optimal, rules.plug_in)],
        [lambda each=each: obc.log_density(each, [1, 2]) for each in (independent, student)],
    ]
    runs = [*twins[seed], *twins[2], *list(cases.calls(seed).values())[:2]]
    with shortcuts.turned_off("caches"):
        alone = [run() for run in runs]
    assert not np.allclose(alone[0], alone[1])
    for place in rng.permutation(2 * len(runs)) % len(runs):
        np.testing.assert_array_equal(runs[place](), alone[place])


def test_a_grid_does_not_carry_a_plane_to_its_next_point(key):
    def study(c):
        prior = obc.gaussian_model(nu=2, m=[[0], [1]], kappa=2, S=1, shared=True, c=[c, 1 - c])
        return obc.Study(truth=prior, rules={"obc": obc.rules.optimal(prior)}, sizes=[(2, 2)])

    results = obc.sweep(key, study, 64, grid={"c": [0.5, 0.8]}, keep_trials=True, progress=False)
    xarray.testing.assert_allclose(
        results["error"].sel(c=0.8),
        results["error"].sel(c=0.8).copy(data=obc.simulate(key, study(0.8), 64).error),
        atol=1e-6,
    )
    assert traced_trial(study(0.5)) == traced_trial(study(0.8))  # so only the plane tells them apart

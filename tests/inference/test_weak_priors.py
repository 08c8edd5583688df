"""The advice of docs/priors.md, by the page's own functions, on truths that are not drawn from the prior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from benchmarks.quality import priors

TRIALS = 40


def assert_near(errors, bias):
    """That the BEE's bias is within this, as far as the trials can tell."""
    gaps = errors[0] - errors[1]
    assert abs(gaps.mean()) < bias + 3 * stats.sem(gaps)


@pytest.mark.parametrize(
    "features", [pytest.param(2, marks=pytest.mark.long), 20, pytest.param(200, marks=pytest.mark.long)]
)
def test_a_right_guess_gives_a_fair_estimate(features):
    assert_near(priors.errors(features, "hard", priors.guessed, 0.25, trials=TRIALS), 0.02)


@pytest.mark.long
@pytest.mark.parametrize("features", [2, 20, 200])
def test_averaged_guesses_give_a_fair_estimate(features):
    assert_near(priors.errors(features, "hard", priors.averaged, trials=TRIALS), 0.04)


@pytest.mark.long
@pytest.mark.parametrize("features", [20, 200])
def test_a_guess_that_is_off_beats_a_small_nu(features):
    estimate, error = priors.errors(features, "hard", priors.stated("general", True), 1, 4, trials=TRIALS).mean(1)
    assert estimate < error - 0.2
    for guess in (0.125, 0.375):
        assert_near(priors.errors(features, "hard", priors.guessed, guess, trials=TRIALS), 0.11)


@pytest.mark.long
@pytest.mark.parametrize("name", ["separate diagonal, as advised", "separate general, as advised"])
def test_separate_covariances_expect_the_bayes_error_that_was_guessed(key, name):
    covariance, shared, nu, dof = priors.structures(20)[name]
    prior = obc.gaussian_model(
        nu=nu, m=jnp.zeros((2, 20)), dof=dof, mean_covariance=1, covariance=covariance, shared=shared
    )
    drawn = jax.vmap(obc.draw_population, (0, None))(jax.random.split(key, 100), prior)
    errors = np.asarray(jax.vmap(obc.bayes_error)(drawn).value)
    assert abs(errors.mean() - 0.25) < 0.01 + 3 * stats.sem(errors)

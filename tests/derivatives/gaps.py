"""Derivatives through rows with gaps, in the form of `test_derivative_harness`."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxobc as obc
from tests import oracle

(X, Y), KEY = oracle.random_sample(10, 2, 2), jax.random.PRNGKey(0)
MOVE = np.random.default_rng(3).normal(size=X.shape)
NESTED, CROSSED = (~np.isin(np.arange(20).reshape(10, 2), hidden) for hidden in ([0, 4, 6], [0, 5, 6]))


def weights(t):
    return jnp.linspace(0.6, 2.2, 10).at[2].set(t)


def prior(t, covariance):
    scale = {"Sigma": 2 - t} if covariance == "known" else {"dof": 4 + t, "S": 2 - t}
    return obc.gaussian_model(nu=jnp.array([2 + t, 1.5]), m=X[:2] + t, covariance=covariance, **scale)


def learned(covariance, mask):
    def case(t):
        given, options = (prior(t, covariance), X + t * MOVE, Y), {"weights": weights(t), "observed": mask}
        posterior = obc.update(*given, **options)
        return obc.log_evidence(*given, **options), obc.predict_proba(posterior, X[:2], observed=CROSSED[:2])

    return case


def wrapped(wrapper):
    def case(t):
        points = jnp.where(CROSSED, X + t * MOVE, jnp.nan)
        return obc.discriminant(wrapper(obc.rules.lda(c=[0.5, 0.5]))(KEY, points, Y, weights(t)), X[:3])

    return case


def simulated(t, rate):
    rules = {"obc": obc.rules.optimal(prior(t, "known"))}
    study = obc.Study(truth=obc.with_gaps(prior(t, "known"), rate), rules=rules, sizes=[6], samples=32)
    return obc.simulate(KEY, study, trials=2).error


RIGHT = {
    "update, log_evidence, with gaps, diagonal": learned("diagonal", CROSSED),
    "update, log_evidence, with gaps, spherical": learned("spherical", CROSSED),
    "update, log_evidence, with gaps, known": learned("known", CROSSED),
    "update, log_evidence, with gaps, nested": learned("general", NESTED),
    "rules.imputed": wrapped(obc.rules.imputed),
    "rules.complete_rows": wrapped(obc.rules.complete_rows),
    "with_gaps": lambda t: simulated(t, 0.3),
}
REFUSED = {
    "update, by Gibbs": lambda t: obc.update(prior(t, "general"), X, Y, observed=CROSSED, key=KEY).members.m,
    "with_gaps, in the rate": lambda t: simulated(0.1, t),
}

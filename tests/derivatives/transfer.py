"""The derivative harness's cases for learning from a source."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxobc as obc
from tests import oracle

(X, Y), KEY = oracle.random_sample(10, 2, 2), jax.random.PRNGKey(0)
MOVE = np.random.default_rng(3).normal(size=X.shape)


def prior(t, side=2, **options):
    S = jnp.array([[2 - t, 0.5], [0.5, 1 + t]])[:side, :side]
    return obc.gaussian_model(nu=jnp.array([2 + t, 1.5]), m=(X + t * MOVE)[:2, :side], kappa=5 + t, S=S, **options)


def joint(t, relatedness, **options):
    source = 2 * MOVE + t * X
    return obc.transfer_prior(prior(t, **options), prior(t, **options), source, Y, relatedness=relatedness, draws=16)


def posterior_density(model, t):
    return obc.log_density(obc.effective(obc.update(model, X + t * MOVE, Y)), X[0])


def simulated(t):
    model = prior(t, 1)
    rules = {"power": obc.rules.power(model, weight=t, tau=2 + t), "pooled": obc.rules.pooled(obc.rules.lda())}
    truth = obc.two_domains(model, model, source_size=(3, 3), relatedness=t)
    return obc.simulate(KEY, obc.Study(truth=truth, rules=rules, sizes=[(2, 2)]), 2).error


def transferred(t):
    rule, truth = obc.rules.transfer(prior(0.0), prior(0.0), relatedness=t, draws=16), obc.effective(prior(0.0))
    study = obc.Study(truth=obc.two_domains(truth, truth, source_size=(2, 2)), rules={"rule": rule}, sizes=[(2, 2)])
    return obc.simulate(KEY, study, 2).error


RIGHT = {
    "power_prior": lambda t: posterior_density(obc.power_prior(prior(t), MOVE + t * X, Y, weight=t, tau=2 + t), t),
    "transfer_prior, diagonal": lambda t: posterior_density(joint(t, 6 * t, covariance="diagonal"), t),
    "transfer_prior, its general evidence": lambda t: obc.log_evidence(joint(t, 6 * t), X + t * MOVE, Y),
    "two_domains rules.power rules.pooled": simulated,
}

REFUSED = {
    "transfer_prior, its general posterior": lambda t: posterior_density(joint(t, t), t),
    "rules.transfer": transferred,
}

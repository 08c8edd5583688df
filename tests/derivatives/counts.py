"""Derivative cases of the families of counts, in the form of `test_derivative_harness`."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxobc as obc

X, Y, KEY = np.array([[1, 2], [0, 2], [1, 1], [0, 0], [1, 0], [0, 1]]), np.arange(6) % 2, jax.random.PRNGKey(0)


def table(t):
    return jnp.array([[2 + t, 1.0], [0.5, 3 - t]])


def shares(t):
    return table(t) / table(t).sum(1, keepdims=True)


def depths(t):
    return jnp.linspace(0.5, 2 + t, 6)


def learned(prior, t, **options):
    options |= {"weights": jnp.linspace(0.6, 2.2, 6).at[2].set(t)}
    return obc.log_evidence(prior, X, Y, **options), obc.predict_proba(obc.update(prior, X, Y, **options), X[:2])


def negative_binomial(t):
    return obc.negative_binomial_model(a=table(t), b=1 + t, size=jnp.array([1 + t, 6]), size_weights=shares(t)[0])


def lognormal(t):
    return obc.poisson_lognormal_population(mean=table(t) / 2, cov=0.5 + t, points=16)


RIGHT = {
    "poisson_model": lambda t: learned(obc.poisson_model(a=table(t), b=1 + t), t, exposure=depths(t)),
    "negative_binomial_model": lambda t: learned(negative_binomial(t), t),
    "negative_binomial_model, with exposures": lambda t: learned(negative_binomial(t), t, exposure=depths(t)),
    "multinomial_model": lambda t: learned(obc.multinomial_model(beta=table(t)), t),
    "categorical_model": lambda t: learned(obc.categorical_model(beta=[table(t), jnp.full((2, 3), 1 + t)]), t),
    "poisson_population at_exposure": lambda t: obc.log_density(
        obc.at_exposure(obc.poisson_population(rate=table(t)), 2 + t), X
    ),
    "negative_binomial_population": lambda t: obc.log_density(
        obc.negative_binomial_population(rate=table(t), size=2 + t), X, exposure=depths(t)
    ),
    "multinomial_population": lambda t: obc.log_density(obc.multinomial_population(p=shares(t)), X),
    "categorical_population": lambda t: obc.log_density(obc.categorical_population(p=[shares(t)]), X[:, :1]),
    "poisson_lognormal_population": lambda t: obc.log_density(lognormal(t), X[:2], exposure=1 + t),
    "feature_log_odds, of counts": lambda t: obc.feature_log_odds(X, Y, family="poisson", exposure=depths(t)),
}

REFUSED = {
    "poisson_lognormal_model": lambda t: obc.update(
        obc.poisson_lognormal_model(obc.gaussian_model(nu=1, m=table(t), kappa=5, S=1)), X, Y, key=KEY
    ),
    "draw_sample, of counts": lambda t: obc.draw_sample(KEY, obc.poisson_population(rate=table(t)), (1, 1)),
    "draw_population, of a grid of sizes": lambda t: obc.draw_population(KEY, negative_binomial(t)),
}

"""Derivatives through samples that differ from the truth, in the form of `test_derivative_harness`."""

import jax
import jax.numpy as jnp

import jaxobc as obc

KEY = jax.random.PRNGKey(0)


def truth(t):
    return obc.gaussian_population(mean=jnp.array([[0.0], [1.0]]) * (1 + t), cov=1)


def simulated(shifted):
    return obc.simulate(KEY, obc.Study(truth=shifted, rules={"mean": obc.rules.nearest_mean()}, sizes=[8]), 2).error


def moved(t, key, population):
    return obc.gaussian_population(mean=population.mean + t, cov=1)


RIGHT = {
    "with_label_noise": lambda t: simulated(obc.with_label_noise(truth(t), 0.2)),
    "with_training": lambda t: simulated(obc.with_training(truth(t), jax.tree_util.Partial(moved, t))),
}
REFUSED = {"with_label_noise, in the rate": lambda t: simulated(obc.with_label_noise(truth(0.1), t))}

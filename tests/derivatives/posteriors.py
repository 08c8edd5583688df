"""Derivatives of conditional populations and of a user's draws, in the form of `test_derivative_harness`."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxobc as obc
from tests import oracle

X, Y = oracle.random_sample(10, 2, 2)
KEY = jax.random.PRNGKey(0)
MOVE = np.random.default_rng(3).normal(size=X.shape)
DRAWS = np.random.default_rng(4).normal(size=(2, 4, 2))


def logits(weights, x):
    return weights @ jnp.tanh(x)


def conditional(t, weights=DRAWS[0, 0]):
    return obc.conditional_population(logits, weights + t, X + t * MOVE)


def drawn(t):
    return obc.drawn_model(jax.vmap(jax.vmap(lambda weights: conditional(t, weights)))(DRAWS))


def line(t):
    return obc.linear_classifier(jnp.array([1, t - 1]), 0.1)


def one(t):
    population = conditional(t)
    errors = obc.bayes_error(population), obc.true_error(population, line(t)), obc.auc(population, line(t))
    return population.c, [each.value for each in errors], obc.roc(population, line(t), fpr=0.3).tpr


def closure(t):
    ensemble = obc.finite_model(
        jax.vmap(lambda own: obc.conditional_population(lambda w, x: (1 + t) * logits(w, x), own, X))(DRAWS[0])
    )
    posterior = obc.update(ensemble, X + t * MOVE, Y, sampling="random")
    return obc.estimate_rms(posterior).value, obc.predict_proba(posterior, MOVE[:2])


def many(t):
    model = drawn(t)
    errors = obc.estimate_error(model), obc.estimate_rms(model), obc.class_errors(model, line(t))
    return [each.value for each in errors]


RIGHT = {
    "conditional_population": one,
    "conditional_population, in what logits closes over": closure,
    "drawn_model": many,
}
REFUSED = {
    "conditional_population, drawn from": lambda t: obc.draw_sample(KEY, conditional(t), (2, 2))[0],
    "conditional_population, sampled, in the classifier": lambda t: obc.true_error(
        conditional(0.0), line(t), method="sampled", key=KEY, samples=32
    ),
}

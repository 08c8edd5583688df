"""Derivatives through projections, in the form of `test_derivative_harness`."""

import jax.numpy as jnp
import numpy as np

import jaxobc as obc

START, MOVE, MEANS, POINTS = np.random.default_rng(5).normal(size=(4, 2, 4))


def density(population):
    return obc.log_density(population, POINTS[:, :2])


def of_population(cov):
    def case(t):
        return density(obc.project(obc.gaussian_population(mean=MEANS * (1 + t), cov=cov(t)), START + t * MOVE))

    return case


def of_model(options):
    def case(t):
        posterior = obc.update(obc.gaussian_model(nu=1 + t, m=MEANS * (1 + t), **options(t)), POINTS[:1], [0])
        return density(obc.effective(obc.project(posterior, START + t * MOVE)))

    return case


def matrix(t, side=4):
    return jnp.eye(side) + (0.3 + t)


def plane_error(t):
    prior = obc.gaussian_model(nu=2, m=MEANS, dof=5, S=matrix(t), shared=True)
    return obc.estimate_error(obc.project(prior, START + t * MOVE), obc.linear_classifier([1.0, -0.5], 0.2)).value


RIGHT = {
    "project": of_population(matrix),
    "project, of a diagonal": of_population(lambda t: obc.diagonal(t + np.arange(1.0, 5))),
    "project, of blocks": of_population(lambda t: obc.block_diagonal(jnp.stack([matrix(t, 2), matrix(2 * t, 2)]))),
    "project, of a low rank": of_population(lambda t: obc.low_rank(1 + t, (MOVE + t).T)),
    "project, of a general model": of_model(lambda t: {"dof": 3 + t, "S": matrix(t)}),
    "project, of a low-rank model": of_model(lambda t: {"dof": 3 + t, "S": obc.diagonal(t + np.arange(1.0, 5))}),
    "project, of a spherical model": of_model(lambda t: {"covariance": "spherical", "dof": 3 + t, "S": 1 + t}),
    "project, of a known covariance": of_model(lambda t: {"covariance": "known", "Sigma": matrix(t)}),
    "project, to an error": plane_error,
}
REFUSED = {}

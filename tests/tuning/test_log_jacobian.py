"""The log-Jacobian of `constrain` against automatic differentiation, and in a sampler against quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import special, stats

import jaxobc as obc
from tests import oracle

ROWS, COLUMNS = np.tril_indices(3)


def log_determinant(params, entries):
    flat, unravel = ravel_pytree(params.free)
    jacobian = jax.jit(jax.jacfwd(lambda flat: ravel_pytree(entries(params.with_free(unravel(flat))))[0]))(flat)
    return np.linalg.slogdet(jacobian)[1]


@pytest.mark.parametrize(
    ("structure", "options", "of_scale"),
    [
        (("general", False), {}, lambda S: S[..., ROWS, COLUMNS]),
        (("general", False), {"tie": "S"}, lambda S: S[0, ROWS, COLUMNS]),
        (("general", True), {"S": "diagonal"}, jnp.diagonal),
        (("general", True), {"S": "scalar", "freeze": ["c", "kappa"]}, lambda S: S[0, 0]),
        (("diagonal", False), {}, lambda S: S),
        (("spherical", True), {}, lambda S: S),
    ],
)
def test_gaussian_models(x64, structure, options, of_scale):
    params = obc.unconstrain(obc.gaussian_model(**oracle.random_prior(*structure, side=3)), **{"freeze": "c"} | options)

    def entries(params):
        model = obc.constrain(params)
        degrees = () if "kappa" in options.get("freeze", ()) else model.dof if model.kappa is None else model.kappa
        return model.nu, model.m, degrees, of_scale(model.S)

    assert obc.log_jacobian(params) == pytest.approx(log_determinant(params, entries), abs=1e-9)


def test_every_constraint_of_a_users_model(x64):
    class Everything(obc.Model):
        c: jax.Array
        a: jax.Array = obc.field(constraint="positive")
        u: jax.Array = obc.field(constraint="unit_interval")
        S: jax.Array = obc.field(constraint="positive_definite")

    model = Everything([0.2, 0.3, 0.5], 3, [0.1, 0.8], oracle.random_matrix(np.random.default_rng(0), 3))
    params = obc.unconstrain(model)

    def entries(params):
        model = obc.constrain(params)
        return model.c[:-1], jax.nn.logsumexp(params.free["c"]), model.a, model.u, model.S[ROWS, COLUMNS]

    np.testing.assert_allclose(ravel_pytree(obc.constrain(params))[0], ravel_pytree(model)[0], 1e-12)
    assert obc.log_jacobian(params) == pytest.approx(log_determinant(params, entries) + stats.norm.logpdf(0))


@pytest.mark.slow
def test_blackjax_draws_the_hyperposterior(key):
    import blackjax

    (X, y), prior = oracle.random_sample(6), oracle.random_prior("general", True)
    params = obc.unconstrain(obc.gaussian_model(**prior), freeze=["c", "m", "kappa", "S"], tie="nu")

    def log_density(free):
        model = obc.constrain(at := params.with_free(free))
        return obc.log_evidence(model, X, y) - model.nu[0] / 3 + obc.log_jacobian(at)

    nuts = blackjax.nuts(log_density, step_size=0.7, inverse_mass_matrix=jnp.ones(1))

    def chain(key):
        steps = jax.random.split(key, 30)
        return jax.lax.scan(lambda state, key: (nuts.step(key, state)[0], None), nuts.init(params.free), steps)[0]

    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        draws = np.exp(jax.vmap(chain)(jax.random.split(key, 2000)).position["nu"])
    nus = np.arange(0.05, 40, 0.1)
    weights = special.softmax([oracle.log_evidence(prior | {"nu": nu}, X, y) - nu / 3 for nu in nus])
    assert abs(draws.mean() - weights @ nus) < 4 * draws.std() / 2000**0.5

"""Which samplers may be differentiated through."""

import jax
import jax.numpy as jnp
import pytest
from jax import random

import jaxobc as obc
from jaxobc.compiler.continuity import if_continuous

CONTINUOUS = {
    "location and scale": lambda a, key: a + a * random.normal(key),
    "gamma": lambda a, key: random.gamma(key, a),
    "beta": lambda a, key: random.beta(key, a, 2.0),
    "dirichlet": lambda a, key: random.dirichlet(key, jnp.stack([a, 1.0]))[0],
    "student": lambda a, key: random.t(key, a),
    "a kink": lambda a, key: jnp.maximum(abs(a + random.normal(key)), 0.1),
    "the least": lambda a, key: jnp.stack([a, random.normal(key)]).sort()[0],
    "a fixed choice": lambda a, key: jnp.where(random.bernoulli(key), a, -a),
    "a checked factory": lambda a, key: obc.linear_classifier(a * random.normal(key, (1,)), 0).a[0],
    "a test of the parameter alone": lambda a, key: jnp.where(a > 1, a, 1) * random.exponential(key),
}
JUMPING = {
    "poisson": lambda a, key: random.poisson(key, a).astype(float),
    "binomial": lambda a, key: random.binomial(key, 5, a),
    "bernoulli": lambda a, key: jnp.where(random.bernoulli(key, a), 1.0, 0.0),
    "categorical": lambda a, key: jnp.arange(2.0)[random.categorical(key, jnp.stack([a, 0.0]))],
    "rounding": lambda a, key: jnp.floor(a * random.exponential(key)),
    "a hurdle": lambda a, key: jnp.where(jnp.maximum(a + random.normal(key), 0) == 0, 0.0, 1.0),
    "a hurdle of relu": lambda a, key: jnp.where(jax.nn.relu(a + random.normal(key)) != 0, 0.0, 1.0),
    "a sort": lambda a, key: jax.lax.sort_key_val(jnp.stack([a, random.normal(key)]), jnp.arange(2.0))[1][0],
    "rejection": lambda a, key: jax.lax.while_loop(
        lambda state: state[0] < a, lambda state: (random.normal(state[1]), random.fold_in(state[1], 1)), (0.0, key)
    )[0],
}


@pytest.mark.parametrize("name", CONTINUOUS | JUMPING)
def test_only_continuous_draws_have_a_derivative(key, name):
    draw = (CONTINUOUS | JUMPING)[name]
    slope = jax.grad(lambda a: draw(if_continuous(draw, a, key, "It jumps."), key))
    if name in CONTINUOUS:
        assert jax.eval_shape(slope, 0.5).shape == ()
    else:
        with pytest.raises(NotImplementedError, match="It jumps"):
            jax.eval_shape(slope, 0.5)


def test_a_parameter_that_does_not_move_may_jump(key):
    def draw(pair, key):
        return pair[0] * random.bernoulli(key, pair[1]).astype(float)

    assert jax.grad(lambda a: draw(if_continuous(draw, (a, 1.0), key, "It jumps."), key))(0.5) == 1

"""The library's pytrees in the hands of optax and of users' own loops."""

import jax
import numpy as np
import optax
import optax.contrib
import pytest

import jaxobc as obc
from tests import everything

FILLERS = {
    "None": lambda leaf: None,
    "flags": lambda leaf: True,
    "text": lambda leaf: "free",
    "norms": lambda leaf: np.zeros(()),
    "shapes": np.shape,
    "types": lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), np.float32),
    "masks": lambda leaf: np.ones(np.shape(leaf), bool),
    "flat": lambda leaf: np.ones(np.size(leaf)),
    "masked nodes": lambda leaf: optax.MaskedNode(),
}


def test_everything_prints_whatever_its_leaves_hold():
    for value in everything.values():
        leaves, structure = jax.tree.flatten(value)
        for filler in FILLERS.values():
            for kept in (0, 1, 2):
                filled = [leaf if place % 2 == kept else filler(leaf) for place, leaf in enumerate(leaves)]
                assert repr(structure.unflatten(filled)).startswith(type(value).__name__)


PRIOR = obc.discrete_model(beta=[[1, 1], [1, 1]], c=[0.3, 0.7])


def loss(model):
    return ((model.beta - 3) ** 2).sum()


@jax.numpy_dtype_promotion("standard")  # for optax
def trained(optimizer, params, steps=20):
    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(jax.grad(lambda p: loss(obc.constrain(p)))(params), state, params)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for _ in range(steps):
        params, state = step(params, state)
    return params


def test_the_mask_keeps_weight_decay_off_what_is_frozen():
    params = obc.unconstrain(PRIOR, freeze="c")
    model = obc.constrain(trained(optax.adamw(0.1, weight_decay=0.1, mask=params.mask), params))
    assert (model.c == PRIOR.c).all() and loss(model) < loss(PRIOR) / 4


def test_an_invalid_model_is_refused_or_marked():
    decayed = trained(optax.adamw(0.1, weight_decay=0.1), obc.unconstrain(PRIOR, freeze="c"), steps=1)
    with pytest.raises(ValueError, match=r"frozen c no longer sums to 1.*mask=params\.mask"):
        obc.constrain(decayed)
    assert np.isnan(jax.jit(obc.constrain)(decayed).c).all()
    with pytest.raises(ValueError, match="overflows"):
        obc.constrain(jax.tree.map(lambda leaf: leaf + 100, obc.unconstrain(PRIOR)))


OPTIMIZERS = {
    "polyak": lambda: optax.polyak_sgd(0.1),
    "backtracking": lambda: optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20)),
    "plateau": lambda: optax.chain(optax.adam(0.1), optax.contrib.reduce_on_plateau()),
    "sophia": lambda: optax.contrib.sophia(0.05),
    "sam": lambda: optax.contrib.sam(optax.adam(0.1), optax.sgd(-0.001), opaque_mode=True),
    "schedule-free": lambda: optax.contrib.schedule_free_adamw(0.2),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimisers_that_need_more_than_a_gradient_work(name):
    assert obc.tune(PRIOR, loss, optimizer=OPTIMIZERS[name](), freeze="c", steps=80, progress=False).value < 0.1


def test_one_that_cannot_is_refused_by_name():
    with pytest.raises(ValueError, match=r"cannot drive this optimizer \(lookahead\)"):
        obc.tune(PRIOR, loss, optimizer=optax.lookahead(optax.adam(0.1), 3, 0.5), progress=False)

"""How things print."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxobc as obc


def test_estimates_show_the_digits_that_their_standard_error_supports():
    assert repr(obc.Estimate(jnp.array(0.123456), jnp.array(0.00152))) == "Estimate(0.1235 ± 0.0015)"
    assert repr(obc.Estimate(jnp.array(0.123456), jnp.array(0.00999))) == "Estimate(0.123 ± 0.010)"
    assert repr(obc.Estimate(jnp.array(0.123456), jnp.array(0.0))) == "Estimate(0.123456)"
    assert repr(obc.Estimate(jnp.ones(2), jnp.zeros(2))) == "Estimate(value=[1, 1], stderr=[0, 0])"
    assert repr(obc.Interval(*jnp.array([0.1, 0.2, 0, 0.02]))) == "Interval(low=0.1, high=0.200 ± 0.020)"


def test_models_and_populations_show_what_they_were_made_from():
    model = obc.gaussian_model(nu=2, m=[[0], [1]], kappa=3, S=4, shared=True)
    assert "".join(repr(model).split()).replace(",)", ")") == (
        "GaussianModel(covariance='general',shared=True,c=[0.5,0.5],nu=[2,2],m=[[0],[1]],kappa=3,S=[[4]])"
    )
    truth = obc.gaussian_population(mean=[[0], [1]], cov=4)
    assert repr(truth) == "GaussianPopulation(c=[0.5, 0.5], mean=[[0], [1]], cov=[[[4]], [[4]]])"


def test_large_traced_batched_and_placeholder_leaves_print():
    wide = obc.gaussian_model(nu=1, m=np.zeros((2, 5000)), kappa=3, S=1, covariance="diagonal")
    assert "m=<float32[2, 5000]>" in repr(wide) and len(repr(obc.effective(wide))) < 400
    truth, texts = obc.gaussian_population(mean=[[0], [1]], cov=4), []
    jax.eval_shape(lambda traced: texts.extend([repr(traced), repr(truth)]), truth)
    assert "mean=<float32[2, 1]>" in texts[0] and "mean=[[0], [1]]" in texts[1]
    assert "c=[[0.5, 0.5]]" in repr(jax.tree.map(lambda leaf: leaf[None], truth))
    assert "mean=0" in repr(jax.tree.map(lambda _: 0, truth))
    assert "'_a$': DiscriminantRule(" in repr(obc.Study(truth=truth, rules={"_a$": obc.rules.lda()}, sizes=[4]))

"""One of each type for counts, gaps, transfer and blends. The laws of all but blends are tested elsewhere."""

import jax
import numpy as np

import jaxobc as obc
from jaxobc.sklearn import OptimalBayesianClassifier
from tests.models import test_counts, test_gaps, test_monte_carlo, test_poisson_lognormal, test_transfer


def models():
    counts, transfer = test_counts, test_transfer
    yield from (make() for make in counts.PRIORS.values())
    yield obc.update(counts.PRIORS["negative binomial"](), counts.ROWS, counts.LABELS, exposure=counts.DEPTHS)
    yield from map(test_gaps.posterior_by, ("diagonal", "known", "monotone", "gibbs"))
    for covariance in ("diagonal", "general"):
        prior = transfer.two_classes(covariance=covariance)
        yield obc.transfer_prior(prior, prior, transfer.SOURCE, transfer.LABELS, draws=16)
    blend = OptimalBayesianClassifier().fit(test_gaps.X, test_gaps.Y).prior_.base
    yield jax.tree.map(lambda leaf: leaf.astype(np.float32) if leaf.dtype.kind == "f" else leaf, blend)


def things():
    for model in models():
        yield from (model, obc.effective(model), obc.draw_population(jax.random.key(0), model))
    lognormal = test_poisson_lognormal.two_class_prior()
    yield from (lognormal, obc.draw_population(jax.random.key(0), lognormal))
    yield test_monte_carlo.drawn(jax.random.key(0), 16)


def specimens():
    """With made-up numbers, so that nothing compiles."""
    shapes = jax.eval_shape(lambda: list(things()))
    return jax.tree.map(
        lambda leaf: jax.device_put(np.arange(leaf.size).reshape(leaf.shape).astype(leaf.dtype)), shapes
    )

"""Each training point's class probabilities, given the other points."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Model, Sample
from jaxobc.base.types import Sampling
from jaxobc.numerics import tensors as tx
from jaxobc.populations.queries import log_joint


def left_out_log_posterior(
    model: Model, sample: Sample, sampling: Sampling | None, observed: Array | None = None
) -> Array:
    """log P(class | x, the sample less one copy of x), (n, K). A model without a closed form is reweighted."""
    removed = jnp.minimum(sample.weights, 1)

    def reweighted(row: Array) -> Array:
        rest = dataclasses.replace(sample, weights=sample.weights.at[row].add(-removed[row]))
        return tx.pack(log_joint(model.unrolled().condition(rest, sampling).effective(), sample.X[row], observed))

    logs = model.unrolled().left_out(sample, removed, sampling, observed)
    logs = jax.vmap(reweighted)(jnp.arange(len(removed))) if logs is None else logs
    return jax.nn.log_softmax(jnp.where(removed[:, None] == 0, 0, logs))

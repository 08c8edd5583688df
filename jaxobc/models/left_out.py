"""Each training point's class probabilities, given the other points."""

import dataclasses
from functools import singledispatch

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.compiler import shortcuts
from jaxobc.compiler.batching import in_batches
from jaxobc.numerics.special import masked_log
from jaxobc.numerics.sums import log_normalised
from jaxobc.populations.exposed import for_row
from jaxobc.populations.queries import joint
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import posterior_of


def row_joint(population: Population, sample: Sample, row: Array, observed: Array | None = None) -> tuple[Array, Array]:
    """The joint densities at one row of a sample, at its exposure and of those `observed` features that it has."""
    if sample.observed is not None:
        observed = sample.observed[row] & (True if observed is None else observed)
    exposure = None if sample.exposure is None else sample.exposure[row]
    return joint(for_row(population, exposure), sample.X[row], observed)


def left_out_log_posterior(model: Model, sample: Sample, observed: Array | None = None) -> Array:
    """log P(class | x, the sample less one copy of x), (n, K). A model without a closed form is reweighted."""
    removed = jnp.minimum(sample.weights, 1)

    def reweighted(row: Array) -> tuple[Array, Array]:
        rest = dataclasses.replace(sample, weights=sample.weights.at[row].add(-removed[row]))
        return row_joint(posterior_of(model, rest).effective(), sample, row, observed)

    joints = None
    if shortcuts.is_on("exact routes") and sample.observed is None and sample.exposure is None:
        joints = left_out_densities(model, sample, removed, observed)
    if joints is None:
        joints = in_batches(reweighted, jnp.arange(len(removed)))
    return jax.vmap(log_normalised)(*finite_where_unused(joints, sample))


def finite_where_unused(joints: tuple[Array, Array], sample: Sample) -> tuple[Array, Array]:
    """Rows' joint densities, with a stand-in at a row of weight 0 whose own class has none.

    Other such rows keep theirs, which the derivative in their weight needs.
    """
    factors, logs = joints
    own = jnp.take_along_axis(masked_log(factors) + logs, sample.y[:, None], 1)
    void = (sample.weights[:, None] == 0) & ~(jnp.isfinite(own) & ~jnp.isnan(logs).any(1, keepdims=True))
    return jnp.where(void, 1, factors), jnp.where(void, 0, logs)


@singledispatch
def left_out_densities(
    model: Model, sample: Sample, removed: Array, observed: Array | None
) -> tuple[Array, Array] | None:
    """Shortcut: each row's joint densities, (n, K), given the sample less `removed` of that row's weight.

    Each is a factor, which may be 0, and a log. They are of the `observed` features, and may be off by a factor
    common to the classes.
    """
    return None

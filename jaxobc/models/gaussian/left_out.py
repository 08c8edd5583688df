"""Leave-one-out densities of a Gaussian model, from one factorisation."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.compiler.batching import at_each_point
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.left_out import left_out_densities
from jaxobc.numerics.linalg.factors import Factor


@left_out_densities.register
def _(model: GaussianModel, sample: Sample, removed: Array, observed: Array | None) -> tuple[Array, Array]:
    """Removing a point shrinks S* along one direction, which is undone in the posterior's whitened coordinates."""
    posterior = model.update(sample)
    m = posterior.m
    nu, dof, root, proper = posterior.belief()
    counts = sample.class_weights().sum(1)
    root, seen = (root, np.ones(model.features, bool)) if observed is None else (root.masked(observed), observed)
    prior = model
    structure = model.structure
    inverse = root.inverse()
    log_det = jnp.where(seen[None], jnp.log(root.diagonal(model.features)), 0).sum(-1)

    def row(x: Array, y: Array, taken: Array) -> tuple[Array, Array]:
        c = prior.with_counts(counts - taken, sample.sampling).expected_c()
        rest = prior.nu + (counts - taken)
        fewer = None if dof is None else dof - structure.step * model.pooled(taken)
        defined = proper & (rest > 0) & (True if fewer is None else fewer > 0)
        rest = jnp.where(rest > 0, rest, 1)
        u = inverse.times(x[None] - m)
        weight = model.pooled(taken * nu / rest)
        moved, log_shrink = structure.downdated(u * (nu / rest)[:, None], u[y], weight, seen)
        standard = model.predictive(c, moved, Factor(jnp.ones((len(m), 1), m.dtype), full=False), rest, fewer)
        logs = standard.log_density(jnp.zeros_like(x), observed) - log_det - log_shrink
        return c, poison(logs, (defined | (c <= 0)).all())

    taken = dataclasses.replace(sample, weights=removed).class_weights().mT
    return at_each_point(lambda each: row(*each), (sample.X, sample.y, taken), m)

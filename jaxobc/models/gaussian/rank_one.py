"""A Gaussian model's effective densities with one point more or one less, from one factorisation."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.types import Sampling
from jaxobc.compiler.batching import at_each_point
from jaxobc.compiler.layout import FEW
from jaxobc.models.closed_forms import Updated, rank_one_update
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.left_out import left_out_densities
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.special.student import log_normaliser


def _log1p_sum(terms: list[Array]) -> Array:
    """The sum of log1p(term), with one logarithm for every few terms."""
    runs = (terms[start : start + FEW] for start in range(0, len(terms), FEW))
    products = (functools.reduce(lambda total, term: total + term * (1 + total), run) for run in runs)
    return functools.reduce(jnp.add, (jnp.log1p(jnp.fmin(each, jnp.finfo(each.dtype).max)) for each in products))


@rank_one_update.register
def _(model: GaussianModel, points: Array, sampling: Sampling) -> Updated | None:
    """Unless the features are independent, each pair of a new point and one of these costs one dot product."""
    if model.covariance == "diagonal" and model.features > 2 * FEW:  # the plain update factorises nothing either
        return None
    nu, dof, root, _ = model.belief()
    side = model.features
    labels = jnp.arange(model.classes, dtype=jnp.int32)
    offsets = jax.vmap(lambda z: root.whiten(z[None] - model.m), out_axes=2)(points)
    squares = (offsets * offsets).sum(1)
    log_det = jnp.broadcast_to(root.log_det(side, None), len(nu))

    def log_densities(classes: Array, u: Array, ratio: Array, moves: Array, learns: bool) -> Array:
        """The log densities of some classes, after a new point whose whitened offset from its class's mean is u.

        `moves` is 1 for the class whose mean learns from the point. Their covariance `learns` too, or else u is 0.
        """
        size = linalg.square_norm(u)
        later = nu[classes] + moves
        step = (moves / later)[:, None]
        spread = (1 + 1 / later)[:, None]
        square = squares[classes]
        volume = log_det[classes][:, None] + side * jnp.log(spread) / 2
        added_dof = learns * model.structure.dof_per_point
        k = None if dof is None else jnp.broadcast_to(dof, len(nu))[classes][:, None] + added_dof
        if model.covariance == "diagonal" and k is not None:
            own = offsets[classes]
            widths = 1 + u * u / ratio
            kernel = _log1p_sum([(own[:, j] - step * u[j]) ** 2 * (1 / (widths[j] * spread)) for j in range(side)])
            peak = side * (log_normaliser(k, 1) + jnp.log(k) / 2) - jnp.log1p(u * u / ratio).sum() / 2
            return peak - volume - (k + 1) / 2 * kernel
        along = dense.einsum("d,kdn->kn", u, offsets[classes]) - step * size
        square -= step * (2 * along + step * size)
        if model.covariance == "general":
            square = square - along * along / (ratio + size)
            volume = volume + jnp.log1p(size / ratio) / 2
        elif model.covariance == "spherical":
            square = square / (1 + size / ratio)
            volume = volume + side * jnp.log1p(size / ratio) / 2
        square = jnp.maximum(square, 0) / spread
        if k is None:
            return -volume - side * math.log(2 * math.pi) / 2 - square / 2
        return log_normaliser(k, side) + side * jnp.log(k) / 2 - volume - (k + side) / 2 * jnp.log1p(square)

    def after(x: Array, y: Array) -> tuple[Array, Array]:
        u = root.whiten(x[None] - model.m)[y]
        is_own = labels == y
        ratio = 1 + 1 / nu[y]
        moves = is_own.astype(nu.dtype)
        c = model.with_counts(moves, sampling).expected_c()
        if model.shared:
            return c, log_densities(labels, u, ratio, moves, True)
        others = log_densities(labels, jnp.zeros_like(model.m[0]), jnp.ones_like(nu[0]), jnp.zeros_like(nu), False)
        return c, jnp.where(is_own[:, None], log_densities(y[None], u, ratio, jnp.ones_like(nu[:1]), True), others)

    return after


@left_out_densities.register
def _(model: GaussianModel, sample: Sample, removed: Array, observed: Array | None) -> tuple[Array, Array]:
    """Removing a point shrinks S* along one direction, which is undone in the posterior's whitened coordinates."""
    posterior = model.update(sample)
    m = posterior.m
    nu, dof, root, proper = posterior.belief()
    counts = sample.class_weights().sum(1)
    root = root if observed is None else root.masked(observed)
    seen = np.ones(model.features, bool) if observed is None else observed
    structure = model.structure
    inverse = root.inverse()
    log_det = jnp.where(seen[None], jnp.log(root.diagonal(model.features)), 0).sum(-1)

    def row(x: Array, y: Array, taken: Array) -> tuple[Array, Array]:
        c = model.with_counts(counts - taken, sample.sampling).expected_c()
        rest = model.nu + (counts - taken)
        fewer = None if dof is None else dof - structure.dof_per_point * model.pooled(taken)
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

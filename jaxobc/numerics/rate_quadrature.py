"""Integrals over the rate of a negative binomial count, by the trapezoid rule in a stretched log rate.

For one feature, in each class and for each size of a grid, the prior is that rate / (size + rate) is
Beta(a, b size + 1). It is multiplied by the likelihood of some rows.
Axes are the classes K, the sizes G and the nodes Q.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.types import T
from jaxobc.compiler.batching import in_batches
from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.target import is_cpu
from jaxobc.numerics.special import is_double
from jaxobc.numerics.special.counts import log_beta_of_logit, log_negative_binomial
from jaxobc.numerics.special.elementary import bounded_exp, log1p
from jaxobc.numerics.sums import sum_over_rows

_AT_ONCE = 32  # features
_LOWEST = -50.0  # this far below the centre, in the log rate, a likelihood is a power of the rate


class Rows(NamedTuple):
    """Counts, labels, exposures and weights, each (n,)."""

    x: Array
    y: Array
    exposure: Array
    weights: Array


class Nodes(NamedTuple):
    """Rates centre * exp(offsets), (K, G) and (K, G, Q), and their log probabilities."""

    centre: Array
    offsets: Array
    log_weights: Array


def log_tilt(x: Array, mean: Array, size: Array, offsets: Array, up: Array, down: Array) -> Array:
    """How log P(x) changes as the mean is multiplied by exp(offsets); `up` and `down` are expm1 of plus and minus them.

    The count and the size play like parts. Expanding about the side of the smaller keeps large terms from cancelling.
    """
    is_low = mean < size
    share = jnp.where(is_low, mean, size) / (mean + size)
    slope = jnp.where(is_low, x, -size)
    total = x + size
    return slope * offsets - total * log1p(share * jnp.where(is_low, up, down))


def _moves(offsets: Array) -> tuple[Array, Array, Array]:
    up = materialize(jnp.expm1(offsets))
    return offsets, up, -up / jnp.exp(offsets)


def _log_sum(logs: Array) -> Array:
    """``logsumexp`` over the nodes."""
    logs = materialize(logs)
    top = jax.lax.stop_gradient(logs.max(-1, keepdims=True))
    return top[..., 0] + jnp.log(bounded_exp(jnp.maximum(logs - top, _LOWEST)).sum(-1))


def _sum_by_class(rows: Rows, classes: int, width: int, term: Callable[[Array, Array, Array], Array]) -> Array:
    """The weighted sum of ``term(x, y, exposure)``, (n, ...), over each class's rows, as (K, ...)."""

    def panel(x: Array, y: Array, exposure: Array, weights: Array) -> Array:
        own = jnp.where(y[None] == jnp.arange(classes, dtype=y.dtype)[:, None], weights[None], 0)
        return jnp.tensordot(own, term(x[:, None], y, exposure[:, None]), 1, precision="highest")

    return sum_over_rows(panel, *rows, width=width)


def _centre(a: Array, b: Array, size: Array, rows: Rows) -> Array:
    """Near the mode of the log rate after one more count, as a ratio of sums whose weights are refined."""
    rate = (a + 1 + _sum_by_class(rows, len(a), 1, lambda x, y, s: x)) / (
        b + 1 / size + _sum_by_class(rows, len(a), 1, lambda x, y, s: s)
    )
    for _ in range(3):

        def term(x: Array, y: Array, s: Array, rate: Array = rate) -> Array:
            weight = (size + rate[y]) / (size + s * rate[y])
            return jnp.stack([x * weight, s * weight], 1)

        sums = _sum_by_class(rows, len(a), 2 * size.size, term)
        rate = (a + 1 + sums[:, 0]) / (b + 1 / size + sums[:, 1])
    return rate


def nodes_for(a: Array, b: Array, size: Array, rows: Rows) -> tuple[Nodes, Array]:
    """The belief given each size, and the rows' log marginal likelihood, (K, G), for a and b, (K,), and sizes, (G,)."""
    classes = len(a)
    a = a[:, None]
    b = b[:, None]
    size = size[None]
    # Without rows the belief may be far wider than the likelihood of a query, which must be resolved too.
    t, step = np.linspace(-3, 3, (96 if is_double(a) else 40) * (1 if len(rows.x) else 4), retstep=True)
    sinh, cosh, tail = (each.astype(a.dtype)[None, None] for each in (np.sinh(t), np.cosh(t), np.exp(-3 * (t + 3))))

    def placed(a: Array, b: Array, size: Array, rows: Rows) -> tuple[Array, Array, Array]:
        total = a + _sum_by_class(rows, classes, 1, lambda x, y, s: x)
        count = b + _sum_by_class(rows, classes, 1, lambda x, y, s: jnp.ones_like(x))
        width = 2 * jnp.sqrt(1 / (total + 1) + 1 / (size * count + 1))[..., None]
        reach = (24 / total)[..., None] * tail  # towards a rate of 0 the density falls only as rate**total
        return _centre(a, b, size, rows), width * sinh - reach, float(step) * (width * cosh + 3 * reach)

    centre, offsets, lengths = placed(*jax.lax.stop_gradient((a, b, size, rows)))
    held = jnp.maximum(offsets, _LOWEST)
    moves = _moves(held)

    def at_centre(x: Array, y: Array, s: Array) -> Array:
        return log_negative_binomial(x.T, s.T * centre.T[:, y], size.T).T  # the long axis last, where it vectorises

    def change(x: Array, y: Array, s: Array) -> Array:
        return log_tilt(x[..., None], (s * centre[y])[..., None], size[..., None], *(each[y] for each in moves))

    shape = b * size + 1
    peak = log_beta_of_logit(centre / size, a, shape) + _sum_by_class(rows, classes, size.size, at_centre)
    tilt = log_tilt(a[..., None], (shape * centre / size)[..., None], shape[..., None], *moves)
    tilt += _sum_by_class(rows, classes, 4 * held[0].size, change)
    tilt += (a + _sum_by_class(rows, classes, 1, lambda x, y, s: x))[..., None] * (offsets - held)
    logs = tilt + jnp.log(lengths)
    total = _log_sum(logs)
    return Nodes(centre, held, logs - total[..., None]), peak + total


def log_predictive(x: Array, exposure: Array, size: Array, nodes: Nodes) -> Array:
    """log P(x) given each size, (K, G, D), of D features at once, whose nodes have them as a first axis."""
    mean = exposure * nodes.centre
    tilt = log_tilt(x[:, None, None, None], mean[..., None], size[None, None, :, None], *_moves(nodes.offsets))
    mean, change = (each.transpose(1, 2, 0) for each in (mean, _log_sum(nodes.log_weights + tilt)))
    return log_negative_binomial(x[None, None], mean, size[None, :, None]) + change


def over_features(function: Callable[..., T], *by_feature: Any) -> T:
    """A function of each feature, on few enough at a time that their nodes stay in cache."""
    return in_batches(lambda own: function(*own), by_feature, _AT_ONCE if is_cpu() else None)

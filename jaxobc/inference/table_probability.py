"""The probability of a table of counts under a model of discrete points, given the size of each class.

That of the sequence of points will not do as a test statistic: the most lopsided sequences are the likeliest.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from jaxobc.base.samples import Sample
from jaxobc.compiler.batching import each_of
from jaxobc.models.discrete import DiscreteModel
from jaxobc.numerics.special import log_rising, masked_log
from jaxobc.protocols import Model
from jaxobc.protocols.model import evidence_of


def _dirichlet_terms(beta: Array, counts: Array) -> Array:
    """Terms of log Gamma(n + beta) - log Gamma(n + 1) - log Gamma(beta), which stay small if either is large."""
    held = jnp.where(beta > 0, beta, 1)
    large = jnp.maximum(counts + 1, held)
    small = jnp.minimum(counts + 1, held)
    impossible = jnp.where((beta == 0) & (counts > 0), -jnp.inf, 0).astype(counts.dtype)
    return jnp.stack([log_rising(large, small), -jnp.log(counts + held), -gammaln(small), impossible])


def _multinomial_terms(table: Array, counts: Array) -> Array:
    """Terms of the counts' Poisson log probabilities, as a deviance and Stirling's remainder."""
    expected = table * counts.sum(1, keepdims=True)
    n = jnp.maximum(counts, 1)
    remainder = jnp.where(n < 8, gammaln(n + 1) - n * jnp.log(n) + n, jnp.log(2 * math.pi * n) / 2 + 1 / (12 * n))
    log_ratio = jnp.where(2 * expected > n, jnp.log1p((expected - n) / n), masked_log(expected / n))
    return jnp.stack(
        [counts * jnp.where(counts > 0, log_ratio, 0), counts - expected, -jnp.where(counts > 0, remainder, 0)]
    )


def _evidence_terms(model: Model, counts: Array) -> Array:
    """Terms for any model: its evidence for the cells as weighted rows, and the number of orders of their points."""
    y, X = jnp.indices(counts.shape, jnp.int32).reshape(2, -1)
    cells = Sample(X, y, counts.ravel(), len(counts), counts.shape[1], sampling="stratified")
    evidence = evidence_of(model, cells)
    return jnp.stack([jnp.full_like(counts, evidence / counts.size), -gammaln(counts + 1)])


def log_table_probability(model: Model, counts: Array) -> tuple[Array, Array]:
    """The log probability, up to a term in the model and the class sizes alone; and a bound on its rounding error."""
    if isinstance(model, DiscreteModel):
        terms = _dirichlet_terms(model.beta, counts)[None]
        log_weights = jnp.zeros(1, counts.dtype)
    elif (weights := model.member_weights()) is None:
        terms = _evidence_terms(model, counts)[None]
        log_weights = jnp.zeros(1, counts.dtype)
    else:
        tables = each_of(lambda index: model.member_at(index).bin_table(), jnp.arange(len(weights)))
        terms = each_of(lambda table: _multinomial_terms(table, counts), tables)
        log_weights = masked_log(weights)
    logs = log_weights + terms.sum((1, 2, 3))
    size = jnp.nan_to_num(abs(terms[jnp.argmax(logs)]), posinf=0).sum() + counts.size
    return jax.nn.logsumexp(logs), 4 * jnp.finfo(counts.dtype).eps * size

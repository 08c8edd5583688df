"""A classifier's sensitivity, specificity and predictive values in one population."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.numerics.sums import stderr_of_mean
from jaxobc.protocols import Classifier, Population
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route, confusion_replicates
from jaxobc.risk.scores import group_shares


def _rates(table: Array, prevalence: Array) -> Array:
    """From P(call | group) at [call, group], negative first. A call that is never made has no predictive value."""
    joint = table * jnp.stack([1 - prevalence, prevalence])[None]
    calls = joint.sum(1)
    predictive = jnp.where(calls == 0, np.nan, jnp.diagonal(joint) / jnp.where(calls == 0, 1, calls))
    return jnp.concatenate([jnp.diagonal(table)[::-1], predictive[::-1]])


def rates(
    population: Population,
    classifier: Classifier,
    positive: int,
    prevalence: Array | None,
    key: Array | None,
    route: Route,
) -> Integral:
    """The sensitivity, the specificity, and the positive and negative predictive values, (4,)."""
    confusions, floor = confusion_replicates(population.fill_empty_classes(), classifier, key, route)
    calls = jnp.stack([jnp.delete(confusions, positive, 1).sum(1), confusions[:, positive]], 1)
    tables = (calls[:, :, None] * group_shares(population, positive)[None, None]).sum(-1)
    table = tables.mean(0)
    prevalence = population.c[positive] if prevalence is None else prevalence
    if floor is None:
        return Integral.exact(_rates(table, prevalence))
    value = _rates(table, prevalence)
    tables, table, prevalence = jax.lax.stop_gradient((tables, table, prevalence))
    change = jax.vmap(jax.linearize(lambda moved: _rates(moved, prevalence), table)[1])
    one_point = floor * np.array([[[1, 0], [-1, 0]], [[0, 1], [0, -1]]], table.dtype)
    undefined = 0 * jax.lax.stop_gradient(value)
    return Integral(value, stderr_of_mean(change(tables - table[None])) + undefined, abs(change(one_point)).max(0))

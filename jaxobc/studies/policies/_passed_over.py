"""The points of the pools that a policy did not choose, and the posterior that takes them in.

A point that was chosen for where it lies is no draw from its class. But every pool is a sample of the population, and
the choice depends on nothing unseen. So the posterior given all the pools is right whatever the policy.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison_all
from jaxobc.base.samples import Sample
from jaxobc.compiler.batching import each_of
from jaxobc.models.labels.exact import is_summed, summed_over_labels
from jaxobc.models.labels.gibbs import ChainSizes, drawn_over_labels
from jaxobc.models.labels.sweeps import LabelSweep
from jaxobc.numerics.sums import stderr_of_mean
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.protocols.model import drawn_population
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral

_DRAWS = 4  # of each chain at each step


def _sweeps(pool: int, pools: Array) -> Array:
    """The Gibbs sweeps between two draws, after so many pools.

    A large pool slows the chains, and an early one moves the posterior far.
    """
    wanted = min(pool // 2, 64) // jnp.maximum(pools, 1)
    return jnp.where(pools > 0, jnp.maximum(wanted, min(max(pool // 16, 2), 8)), 1)


class PassedOver(NamedTuple):
    """What a policy has seen and not labelled.

    Attributes:
        rows: Room for all the pools. A point that was chosen, or is yet to be offered, has weight 0.
        chains: The population at which each Markov chain stands, or None if the posterior is exact. The chains go on
            from step to step, since one more pool moves the posterior little.
    """

    rows: Sample
    chains: Population | None

    @staticmethod
    def empty(posterior: Model, key: Array, room: int, chains: int) -> "PassedOver":
        """With room for so many points. Its chains are NaN until they start."""
        point = posterior.space.point(posterior.dtype)
        X = jnp.zeros((room, *point.shape), point.dtype)
        weights = jnp.zeros(room, posterior.dtype)
        rows = Sample(X, jnp.zeros(room, jnp.int32), weights, posterior.classes, posterior.space.bins, "random")
        if is_summed(posterior):
            return PassedOver(rows, None)
        form = jax.eval_shape(drawn_population, posterior, key)
        unstarted = jax.tree.map(lambda leaf: jnp.zeros((chains, *leaf.shape), leaf.dtype), form)
        return PassedOver(rows, poison_all(unstarted, np.False_))

    def with_pool(self, pool: Sample, number: Array) -> "PassedOver":
        """With what was left of the pool of this step."""
        start = number.astype(jnp.int32) * len(pool.y)
        X = jax.lax.dynamic_update_slice_in_dim(self.rows.X, pool.X, start, 0)
        weights = jax.lax.dynamic_update_slice_in_dim(self.rows.weights, pool.weights, start, 0)
        return self._replace(rows=dataclasses.replace(self.rows, X=X, weights=weights))

    def posterior(self, labelled: Model, key: Array, pool: int, pools: Array) -> tuple["PassedOver", Model]:
        """Its chains moved on, and the posterior after so many pools of this size, from that of the labelled points."""
        rows = _without_labels(self.rows)
        if self.chains is None:
            return self, summed_over_labels(labelled, rows)
        sweep = LabelSweep(labelled, labelled, rows, has_copies=False)
        sizes = ChainSizes(len(self.chains.c), _DRAWS, _sweeps(pool, pools))
        posterior, ends = drawn_over_labels(sweep, key, sizes, self.chains)
        return self._replace(chains=ends), posterior

    def estimate(
        self, posterior: Any, classifier: Classifier, loss: Array | None, key: Array, route: routes.Route
    ) -> Integral:
        """A classifier's BEE under that posterior. The chains share the points, and their spread is its noise."""
        if self.chains is None:
            return routes.error(posterior.effective(), classifier, loss, key, route)
        count = len(self.chains.c)
        share = route._replace(samples=-(-route.samples // count))

        def of_chain(index: Array, key: Array) -> Integral:
            return routes.error(posterior.run_at(index, count).effective(), classifier, loss, key, share)

        values, _, step = each_of(of_chain, jnp.arange(count, dtype=jnp.int32), jax.random.split(key, count))
        return Integral(values.mean(), stderr_of_mean(values), None if step is None else step.max() / count)


def _without_labels(rows: Sample) -> Sample:
    """The labels are constants, so that no sweep reads them."""
    return dataclasses.replace(rows, y=jnp.zeros_like(rows.y), labelled=jnp.zeros(rows.y.shape, bool))

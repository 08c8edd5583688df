"""Real data as a study's truth."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_sample, count_classes
from jaxobc.base.protocols import Classifier, Needs, Sample, Space
from jaxobc.base.types import Data, Estimate, checked_pytree, static
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.noise import Bits
from jaxobc.populations.sampling import stratified_labels
from jaxobc.risk import routes
from jaxobc.risk.empirical import point_losses
from jaxobc.studies.truths import Order, Score, Truth


@checked_pytree
class Dataset(Truth):
    """Real data as a study's truth.

    Each trial trains on rows drawn without replacement. A classifier's error is its mean loss on the rows left out.

    Args:
        X: Points, (N, D); or bins, (N,).
        y: Labels from 0 to K - 1, (N,). Every class must occur.
        bins: The number of bins, if the points are discrete.
    """

    X: Array
    y: Array
    bins: int | None = static()
    _counts: tuple[int, ...] = static(init=False, repr=False)

    def __init__(self, X: Data, y: Data, *, bins: int | None = None) -> None:
        dtype, X = checks.float_dtype(X), checks.numbers("X", X)
        bins = None if bins is None else checks.whole_number("bins", bins, 1, checks.MAX_ELEMENTS)
        if X.ndim != (2 if bins is None else 1) or 0 in X.shape:
            raise ValueError(f"X must have shape (rows, features), or (rows,) with bins=, but has shape {X.shape}.")
        if checks.is_traced(X, y):
            raise ValueError("A Dataset checks its data, so build it outside jit and pass it in.")
        sample = as_sample(X, y, None, count_classes(y), Space(X.shape[1:], bins), dtype)
        counts = np.bincount(np.asarray(y, int), minlength=sample.classes)
        checks.require(
            counts > 0, lambda label: f"y has no row of class {label}. Number the classes 0, 1, ... without gaps."
        )
        self.__dict__.update(X=sample.X, y=sample.y, bins=bins, _counts=tuple(counts.tolist()))

    @property
    def classes(self) -> int:
        return len(self._counts)

    @property
    def space(self) -> Space:
        return Space(self.X.shape[1:], self.bins)

    def expected_c(self) -> Array:
        return jnp.asarray(np.divide(self._counts, len(self.y)), self.dtype)

    def check_sizes(self, totals: list[int], counts: Array | None) -> None:
        if max(totals) >= len(self.y):
            raise ValueError(f"A sample of {max(totals)} leaves none of the Dataset's {len(self.y)} rows to score on.")
        if counts is not None:
            checks.require(
                counts <= np.array([self._counts]),
                lambda size, y: (
                    f"A sample of {totals[size]} takes {counts[size, y]:.0f} rows of class {y}, but the "
                    f"Dataset has only {self._counts[y]}."
                ),
            )

    def noise(self, rows: int, needs: Needs | None, random: bool) -> Any:
        return {"order": Bits(self.y.shape)}

    def _chosen(self, order: Order, noise: Any) -> Array:
        """The indices of the training rows."""
        if order.counts is None:
            return jnp.argsort(noise["order"])[: order.rows]
        labels, counts = stratified_labels(order.counts, order.rows), order.counts.astype(jnp.int32)
        skipped = jnp.asarray(self._counts, jnp.int32) - counts
        places = jnp.arange(order.rows) + (jnp.cumsum(skipped) - skipped)[labels]
        return jnp.lexsort((noise["order"], self.y))[jnp.minimum(places, len(self.y) - 1)]

    def sample(self, order: Order, noise: Any) -> tuple[Sample, Score]:
        chosen, weights = self._chosen(order, noise), order.weights()
        left_out = jnp.ones(len(self.y), weights.dtype).at[chosen].add(-weights)
        if order.counts is not None:
            weights = tx.poison(weights, jnp.all(order.counts <= np.array(self._counts, weights.dtype)))

        def score(classifier: Classifier, loss: Array | None, key: Array, route: routes.Route) -> Estimate:
            losses = point_losses(classifier, self.X, self.y, loss, weights.dtype)
            return Estimate.exact((left_out * losses).sum() / left_out.sum())

        return Sample(self.X[chosen], self.y[chosen], weights, self.classes, self.bins), score

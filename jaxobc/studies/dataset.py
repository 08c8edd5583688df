"""Real data as a study's truth."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_sample, count_classes, require_aligned
from jaxobc.base.poison import poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.types import Data, static
from jaxobc.models.training import SampleRequest
from jaxobc.numerics.random.noise import Bits
from jaxobc.populations.sampling import stratified_labels
from jaxobc.protocols import Classifier
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import point_losses
from jaxobc.studies.protocols import Run
from jaxobc.studies.truths import Truth


class Dataset(Truth):
    """A real data set, as the truth of a study.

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
    _is_counts: bool = static(init=False, repr=False, default=False)

    def __init__(self, X: Data, y: Data, *, bins: int | None = None) -> None:
        require_aligned(X, y=y)
        dtype = checks.float_dtype(X)
        X = checks.points("X", X)
        bins = None if bins is None else checks.whole_number("bins", bins, 1, checks.MAX_ELEMENTS)
        if X.ndim != (2 if bins is None else 1) or 0 in X.shape:
            raise ValueError(f"X must have shape (rows, features), or (rows,) with bins=, but has shape {X.shape}.")
        if checks.is_traced(X, y):
            raise ValueError("A Dataset checks its data, so build it outside jit and pass it in.")
        sample = as_sample(X, y, None, count_classes(y), Space(X.shape[1:], bins), dtype)
        counts = np.bincount(np.asarray(sample.y), minlength=sample.classes)
        checks.require(
            counts > 0, lambda label: f"y has no row of class {label}. Number the classes 0, 1, ... without gaps."
        )
        is_counts = bins is None and bool(X.min() >= 0 and (np.floor(X) == X).all())
        self.__dict__.update(X=sample.X, y=sample.y, bins=bins, _counts=tuple(counts.tolist()), _is_counts=is_counts)

    @property
    def classes(self) -> int:
        return len(self._counts)

    @property
    def space(self) -> Space:
        return Counts(self.X.shape[1]) if self._is_counts else Space(self.X.shape[1:], self.bins)

    def expected_c(self) -> Array:
        return jnp.asarray(np.divide(self._counts, len(self.y)), self.dtype)

    def check_sizes(self, totals: list[int], counts: Array | None) -> None:
        if max(totals) >= len(self.y):
            raise ValueError(f"A sample of {max(totals)} leaves none of the Dataset's {len(self.y)} rows to score on.")
        if counts is not None:
            checks.require(
                counts <= np.array([self._counts], counts.dtype),
                lambda size, y: (
                    f"A sample of {totals[size]} takes {counts[size, y]:.0f} rows of class {y}, but the "
                    f"Dataset has only {self._counts[y]}."
                ),
            )

    def noise(self, rows: int, needs: Needs | None, random: bool) -> Any:
        return {"order": Bits(self.y.shape)}

    def _chosen(self, request: SampleRequest, noise: Any) -> Array:
        """The indices of the training rows."""
        if request.counts is None:
            return jnp.argsort(noise["order"])[np.arange(request.rows).clip(max=len(self.y) - 1)]
        labels = stratified_labels(request.counts, request.rows)
        counts = request.counts.astype(jnp.int32)
        skipped = jnp.asarray(self._counts, jnp.int32) - counts
        places = jnp.arange(request.rows, dtype=jnp.int32) + (jnp.cumsum(skipped) - skipped)[labels]
        return jnp.lexsort((noise["order"], self.y))[jnp.minimum(places, len(self.y) - 1)]

    def sample(self, request: SampleRequest, noise: Any) -> Sample:
        chosen = self._chosen(request, noise)
        weights = request.weights()
        if request.counts is not None:
            weights = poison(weights, jnp.all(request.counts <= np.array(self._counts, weights.dtype)))
        return Sample(self.X[chosen], self.y[chosen], weights, self.classes, self.bins)

    def left_out(self, request: SampleRequest, noise: Any) -> Sample:
        weights = jnp.ones(len(self.y), self.dtype).at[self._chosen(request, noise)].add(-request.weights())
        return Sample(self.X, self.y, weights, self.classes, self.bins)

    def score(
        self,
        run: Run,
        request: SampleRequest,
        noise: Any,
        classifier: Classifier,
        loss: Array | None,
        key: Array,
        route: routes.Route,
    ) -> Integral:
        return run(Dataset._mean_loss, self, request, noise, classifier, loss)

    def _mean_loss(self, request: SampleRequest, noise: Any, classifier: Classifier, loss: Array | None) -> Integral:
        left_out = self.left_out(request, noise).weights
        losses = point_losses(classifier, self.X, self.y, loss, self.dtype)
        return Integral.exact((left_out * losses).sum() / left_out.sum())

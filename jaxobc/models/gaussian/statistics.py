"""The sufficient statistics of a Gaussian sample, computed from its points."""

import jax
import jax.numpy as jnp

from jaxobc.base.protocols import Needs, Sample
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import dense, linalg
from jaxobc.numerics import tensors as tx


@pytree
class Statistics:
    """Weighted moments of each class about a centre near its mean.

    Attributes:
        count: Sums of weights, (K,).
        rows: Numbers of rows with weight, (K,). They bound the rank of the scatter.
        centre: (K, D). 0 for an empty class.
        residual: Weighted sums of x - centre, (K, D). They mend the centre's rounding and carry the
            derivatives, which stay right for an empty class.
        pooled: The scatter about the centres, summed over classes: matrices (1, D, D) or diagonals (1, D).
        scatter: The same for each class, if anything needs it.
    """

    count: Tensor
    rows: Tensor
    centre: Tensor
    residual: Tensor
    pooled: Tensor
    scatter: Tensor | None

    def scatter_for(self, needs: Needs) -> Tensor:
        held = self.scatter if needs.by_class and self.scatter is not None else self.pooled
        return linalg.diagonal(held) if held.ndim == 3 and not needs.matrix else held


def statistics_of(sample: Sample | Statistics, needs: Needs) -> Statistics:
    """The statistics of a sample, unless they are what was drawn."""
    if isinstance(sample, Statistics):
        return sample
    X, y, weights = sample.X, sample.y, sample.class_weights()
    count = weights.sum(1)
    # Averaging offsets from a class's own row makes a constant column's scatter exactly zero.
    padded = jnp.pad(X, ((0, 1), (0, 0)))
    first = padded[jnp.argmax(jnp.pad(weights > 0, ((0, 0), (0, 1)), constant_values=True), axis=1)]
    shift = tx.divide(dense.einsum("kn,nd->kd", weights, X - first[y]), count[:, None])
    centre = jax.lax.stop_gradient(first + shift)
    offsets = X - centre[y]
    weighted = (weights if needs.by_class else sample.weights[None])[:, :, None] * offsets[None]
    scatter = dense.einsum("kni,nj->kij" if needs.matrix else "kni,ni->ki", weighted, offsets)
    statistics = Statistics(
        count=count,
        rows=jnp.sum(weights > 0, axis=1, dtype=count.dtype),
        centre=centre,
        residual=dense.einsum("kn,nd->kd", weights, offsets),
        pooled=tx.pooled(scatter),
        scatter=scatter if needs.by_class else None,
    )
    return tx.unroll(statistics) if tx.is_small(*centre.shape) else statistics

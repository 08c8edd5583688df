"""How well Markov chains have mixed: split R-hat and the effective sample size (Gelman et al., 2013, chapter 11)."""

import jax
import jax.numpy as jnp
from jax import Array


def mixing(traces: Array) -> tuple[Array, Array]:
    """The largest split R-hat and the least effective sample size of (chains, draws, quantities).

    Ranks stand for the values, so that heavy tails hide nothing. A quantity that is constant counts as well mixed.
    """
    chains, draws, count = traces.shape
    traces = jax.lax.stop_gradient(traces)
    length = draws // 2
    total = chains * (draws // 2) * 2
    values = traces[:, draws % 2 :].reshape(total, count).T
    ranks = jax.scipy.stats.rankdata(values, axis=1).astype(traces.dtype)
    scores = jax.scipy.special.ndtri((ranks - 0.5) / total).reshape(count, 2 * chains, length)
    spectra = jnp.fft.rfft(scores - scores.mean(2, keepdims=True), 2 * length)
    covariances = jnp.fft.irfft(spectra.real**2 + spectra.imag**2)[..., :length].mean(1) / (length - 1)
    within = covariances[:, :1]
    varies = (values != values[:, :1]).any(1)
    pooled = within * (length - 1) / length + scores.mean(2).var(1, ddof=1)[:, None]
    # Geyer's initial monotone sequence of the sums of neighbouring autocorrelations.
    pairs = (1 - (within - covariances) / pooled)[:, : length - length % 2].reshape(count, -1, 2).sum(2)
    time = jnp.maximum(2 * jnp.maximum(jax.lax.cummin(pairs, axis=1), 0).sum(1) - 1, 1)
    return jnp.where(varies, jnp.sqrt(pooled / within)[:, 0], 1).max(), jnp.where(varies, total / time, total).min()

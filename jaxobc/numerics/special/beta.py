"""The beta distribution by quadrature over its logit, whose density is log-concave for any parameters.

JAX's ``betainc`` has no derivative in the parameters, and loses its digits in float32 once they are large.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.numerics.special import is_double, trigamma


def _log_growth(a: Array, b: Array, offset: Array) -> Array:
    """log(x / mean), where logit x is `offset` past the logit of the mean a / (a + b)."""
    near = abs(offset) < 1
    series = jnp.log1p(b / (a + b) * jnp.expm1(-jnp.where(near, offset, 0)))
    return -jnp.where(near, series, jnp.logaddexp(-jnp.log1p(b / a), -jnp.log1p(a / b) - offset))


def _log_kernel(a: Array, b: Array, offset: Array) -> Array:
    """The log density of the logit, less that at its mode."""
    return a * _log_growth(a, b, offset) + b * _log_growth(b, a, -offset)


def beta_nodes(a: Array, b: Array) -> tuple[Array, Array]:
    """A rule for means under Beta(a, b): log(x / E[x]) and the same of 1 - x, (2, node), and weights that sum to 1."""
    t = np.linspace(-3, 3, 97, dtype=a.dtype)
    spread = jax.lax.stop_gradient(jnp.sqrt(trigamma(jnp.stack([a, b])).sum()))
    offsets = 2 * spread * np.sinh(t)
    weights = jax.nn.softmax(np.log(np.cosh(t)) + _log_kernel(a, b, offsets))
    return jnp.stack([_log_growth(a, b, offsets), _log_growth(b, a, -offsets)]), weights


def _outward_mass(a: Array, b: Array, offset: Array, sign: Array | float) -> Array:
    """The kernel's integral from an offset away from the mode, by a double exponential rule."""
    t, step = np.linspace(-3.5, 12, 187 if is_double(a) else 63, retstep=True)
    lengths = np.exp(t - np.exp(-t))
    x = jnp.exp(_log_growth(a, b, offset)) * a / (a + b)
    rest = jnp.exp(_log_growth(b, a, -offset)) * b / (a + b)
    scale = jax.lax.stop_gradient(1 / (1 + abs(a * rest - b * x) + jnp.sqrt((a + b) * x * rest)))
    heights = jnp.exp(_log_kernel(a, b, offset + sign * scale * lengths.astype(a.dtype)))
    return scale * ((step * lengths * (1 + np.exp(-t))).astype(a.dtype) * heights).sum()


@jax.jit
def beta_cdf(a: Array, b: Array, logit: Array) -> Array:
    """P(logit X <= logit) for scalars, to relative accuracy in the lower tail. a = 0 puts X at 0, and b = 0 at 1."""
    is_atom = (a <= 0) | (b <= 0)
    is_end = jnp.isinf(logit)
    above_all = (logit == np.inf) | (a <= 0)
    a = jnp.where(is_atom, 1, a)
    b = jnp.where(is_atom, 1, b)
    offset = jnp.where(is_end, 0, logit) - jnp.log(a / b)
    total = _outward_mass(a, b, jnp.zeros_like(a), 1.0) + _outward_mass(a, b, jnp.zeros_like(a), -1.0)
    tail = _outward_mass(a, b, offset, jnp.where(offset > 0, 1, -1).astype(a.dtype)) / total
    return jnp.where(is_atom | is_end, above_all.astype(a.dtype), jnp.where(offset > 0, 1 - tail, tail))


def beta_binomial(n: Array, a: Array, b: Array, most: int) -> Array:
    """The probabilities of 0 to `most` successes in n trials whose chance is Beta(a, b), from their ratios."""
    u = jnp.arange(most, dtype=a.dtype)
    tiny = jnp.finfo(a.dtype).tiny ** 0.5
    left = jnp.maximum(n - u, 1)
    steps = jnp.log(left / (u + 1)) + jnp.log(jnp.maximum(a + u, tiny) / jnp.maximum(b + (left - 1), tiny))
    logs = jnp.cumsum(jnp.where(u < n, steps, 0))
    return jax.nn.softmax(jnp.pad(jnp.where(u < n, logs, -np.inf), (1, 0)))

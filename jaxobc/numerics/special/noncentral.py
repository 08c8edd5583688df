"""The upper tail of the noncentral t distribution."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammainc, gammaincc, ndtr

from jaxobc.numerics.special.bivariate import scale_nodes


def noncentral_t_tail(t: Array, dof: Array, shift: Array) -> Array:
    """P(Z + shift > t S) for scalars, where Z is normal and dof S**2 is chi-square.

    It integrates over S, unless the step that Z leaves in the integrand is too sharp for the nodes: then over Z.
    """
    is_sharp = abs(shift) > 16 * jnp.sqrt(2 * dof + 2)
    log_s, weights = scale_nodes(dof, 1024)
    over_scale = (weights * ndtr(shift - t * jnp.exp(log_s))).sum()
    z, heights = (each.astype(t.dtype) for each in np.polynomial.hermite_e.hermegauss(12))
    crosses = is_sharp & (t * shift > 0)
    square = jnp.minimum(abs((z + shift) / jnp.where(crosses, t, 1)), 1e9) ** 2 * dof / 2
    below = jnp.where(shift > 0, gammainc(dof / 2, square), gammaincc(dof / 2, square))
    over_normal = jnp.where(crosses, (heights * below).sum() / heights.sum(), (shift > 0).astype(t.dtype))
    return jnp.where(is_sharp, over_normal, over_scale)

"""What more points would gain under a Gaussian model of one known covariance."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.classifiers.bayes import stakes
from jaxobc.models.closed_forms import ClosedForm, exact_forecast, exact_mocu
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.numerics import linalg
from jaxobc.numerics.special import is_double


def _craig_rule(like: Array) -> tuple[np.ndarray, np.ndarray]:
    """Nodes s and weights w with Phi(-x) = sum of w exp(-x**2 / (2 s)): Craig's formula, in its angle's log tangent."""
    logs = np.arange(-240, 241) / 8 if is_double(like) else np.arange(-56, 73) / 4  # or the derivatives overflow
    weights = (logs[1] - logs[0]) / (2 * math.pi * np.cosh(logs))
    return (1 / (1 + np.exp(-2 * logs))).astype(like.dtype), weights.astype(like.dtype)


def _symmetric_problem(model: GaussianModel, loss: Array) -> tuple[Array, ...] | None:
    """The means' squared distance, nu, the total stake, the unavoidable loss, and whether the classes are alike.

    The forms below need equal covariances, stakes and nu. By symmetry their first derivatives are right in all three,
    but not their second, which `mocu` and `forecast` refuse.
    """
    if not (model.covariance == "known" and loss.shape == (2, 2)):
        return None
    nu, _, root, _ = model.belief()
    c = model.effective().c
    distance = linalg.square_norm(root.solve(model.m[1:] - model.m[:1])).mean()
    zero, one = stakes(c, loss)
    alike = (zero == one) & (model.shared or (model.Sigma[0] == model.Sigma[1]).all())
    return distance, nu, abs(zero + one), (c * loss.min(0)).sum(), alike


@exact_forecast.register
def _(model: GaussianModel, counts: Array, bounds: tuple[int, ...], loss: Array) -> ClosedForm | None:
    """The future squared distance is a multiple of a noncentral chi-square, whose Laplace transform is known."""
    if (problem := _symmetric_problem(model, loss)) is None:
        return None
    distance, nu, stake, floor, alike = problem
    sines, weights = _craig_rule(loss)
    later = nu + counts
    spread = (counts / nu / later).sum()
    width = 4 * sines * (1 + (1 / later).mean())
    logs = -distance / (2 * (width + spread)) - model.features / 2 * jnp.log1p(spread / width)
    value = floor + stake * (weights * jnp.exp(logs)).sum()
    return ClosedForm(value, (later[0] == later[1]) & alike)


@exact_mocu.register
def _(model: GaussianModel, loss: Array) -> ClosedForm | None:
    """That forecast with no more points, less that with infinitely many, angle by angle so that little cancels."""
    if (problem := _symmetric_problem(model, loss)) is None:
        return None
    distance, nu, stake, _, alike = problem
    sines, weights = _craig_rule(loss)
    width = 4 * sines
    spread = (1 / nu).sum()
    volume = model.features / 2 * jnp.log1p(spread / width)
    now = -distance / (2 + spread) / width
    limit = -distance / (2 * (width + spread)) - volume
    gap = volume + now * spread * (1 - width / 2) / (width + spread)
    falls = jnp.where(gap > 0, -jnp.exp(now), jnp.exp(limit)) * jnp.expm1(jnp.where(gap > 0, -gap, gap))
    value = stake * (weights * falls).sum()
    return ClosedForm(value, (nu[0] == nu[1]) & alike)

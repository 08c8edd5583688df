"""What more points would gain under a discrete model, bin by bin."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.classifiers.bayes import stakes
from jaxobc.compiler.batching import in_batches
from jaxobc.models.closed_forms import ClosedForm, exact_forecast, exact_mocu
from jaxobc.models.discrete.model import DiscreteModel
from jaxobc.numerics import extremes
from jaxobc.numerics.special import divide, is_double
from jaxobc.numerics.special.beta import beta_binomial, beta_cdf

_MOST_TERMS = 2**26  # of a forecast's sum; past this, drawing is quicker


def _bin_regret(a: Array, b: Array, stake: Array) -> Array:
    """E[max(0, X - Y)] for two multiples of beta variables, of which X has the lesser mean.

    It is the integral of P(X > t) P(Y < t), by the tanh-sinh rule between the places where those bend.
    """
    means = stake * divide(a, a + b)
    a, b, stake, means = (jnp.where(means[0] > means[1], each[::-1], each) for each in (a, b, stake, means))
    ends = jax.lax.stop_gradient(jnp.pad(jnp.minimum(jnp.concatenate([means, stake[::-1]]), stake[0]), (1, 0)))
    u, step = np.linspace(-3, 3, 97 if is_double(a) else 49, retstep=True)
    shares = 1 / (1 + np.exp(-np.pi * np.sinh(u)))
    weights = (step * np.pi * np.cosh(u) * shares * shares[::-1]).astype(a.dtype)
    widths = jnp.diff(ends)[:, None]
    t = ends[:-1, None] + widths * shares[None].astype(a.dtype)
    back = widths * shares[None, ::-1].astype(a.dtype)

    def logit(top: Array) -> Array:
        room = top - ends[1:, None] + back
        inside = (t > 0) & (room > 0)
        value = jnp.log(jnp.where(inside, t, 1)) - jnp.log(jnp.where(inside, room, 1))
        return jnp.where(inside, value, jnp.where(t > 0, np.inf, -np.inf)).ravel()

    cdf = jax.vmap(beta_cdf, (None, None, 0))
    x_above = cdf(b[0], a[0], -logit(stake[0]))
    y_below = cdf(a[1], b[1], logit(stake[1]))
    return ((widths * weights[None]).ravel() * x_above * y_below).sum()


def _rest_of(beta: Array) -> Array:
    """The total of all other bins, without the cancellation of a difference."""
    before = jnp.cumsum(beta[:, :-1], 1)
    after = jnp.cumsum(beta[:, :0:-1], 1)[:, ::-1]
    return jnp.pad(before, ((0, 0), (1, 0))) + jnp.pad(after, ((0, 0), (0, 1)))


@exact_mocu.register
def _(model: DiscreteModel, loss: Array) -> ClosedForm | None:
    if loss.shape != (2, 2) or model.alpha is not None:
        return None
    model = model.guard_boundary_gradient()
    stake = jnp.stack(stakes(model.effective().c, loss))
    contested = jnp.sign(stake[0]) * jnp.sign(stake[1]) > 0  # or one decision is best in every population
    sizes = jnp.where(contested, abs(stake), 1)
    regrets = in_batches(lambda own: _bin_regret(own[0], own[1], sizes), (model.beta.T, _rest_of(model.beta).T), 16)
    return ClosedForm(poison(jnp.where(contested, regrets.sum(), 0), ~jnp.isnan(stake.sum())))


@exact_forecast.register
def _(model: DiscreteModel, counts: Array, bounds: tuple[int, ...], loss: Array) -> ClosedForm | None:
    """Each class's new count in a bin is beta-binomial, and independent of the other classes'."""
    if model.beta.size * math.prod(bound + 1 for bound in bounds) > _MOST_TERMS:
        return None
    model = model.guard_boundary_gradient()
    costs = divide(loss * model.effective().c[None], (model.beta.sum(1) + counts)[None])

    def of_bin(a: Array, b: Array) -> Array:
        risks = jnp.zeros((len(loss), 1), a.dtype)
        chances = jnp.ones(1, a.dtype)
        for y, bound in enumerate(bounds):
            own = costs[:, y, None] * (a[y] + jnp.arange(bound + 1, dtype=a.dtype))[None]
            risks = (risks[:, :, None] + own[:, None]).reshape(len(loss), -1)
            chances = (chances[:, None] * beta_binomial(counts[y], a[y], b[y], bound)[None]).ravel()
        return (chances * jax.vmap(extremes.lowest, 1)(risks)).sum()

    return ClosedForm(in_batches(lambda own: of_bin(*own), (model.beta.T, _rest_of(model.beta).T)).sum())

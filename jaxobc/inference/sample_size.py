"""The number of further points whose forecast meets a target."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.display import with_stderr
from jaxobc.base.poison import poison
from jaxobc.base.types import Data, Estimate, Sampling
from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.calls import jit
from jaxobc.inference.forecast import Outlook, as_outlook, forecast_of
from jaxobc.inference.mocu import expected_bayes_error
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.populations.sampling import MAX_POINTS
from jaxobc.protocols import Model

_NO_GRADIENT = "A sample size is a whole number, whose zero derivative says nothing. Differentiate forecast."


@jit(1)
def _search(outlook: Outlook, quantity: str, target: Array) -> tuple[Estimate, Estimate]:
    """The size, by bisection with one key; and the last forecast, which is of the most points if none will do."""
    outlook, target = no_derivative((outlook, target), _NO_GRADIENT)

    def halve(bracket: tuple[Array, Array], _: None) -> tuple[Any, tuple[Array, Estimate]]:
        fails, meets = bracket
        size = jnp.clip((fails + meets + 1) // 2, 0, outlook.rows)
        found = getattr(forecast_of(outlook, size.astype(target.dtype)), quantity)
        is_met = found.value <= target
        bracket = jnp.where(is_met, fails, size), jnp.where(is_met, size, meets)
        return bracket, (size.astype(target.dtype), found)

    start = varying_as((jnp.int32(-1), jnp.int32(outlook.rows + 1)), (outlook, target))
    (_, size), (sizes, found) = jax.lax.scan(halve, start, length=(outlook.rows + 1).bit_length())
    size = size.astype(target.dtype)
    distances = abs(jnp.log((sizes + 1) / (size + 1)))
    # The forecast's noise over its slope, which is measured to the size nearest to twice or half as many.
    at = jnp.argmin(distances)
    other = jnp.argmin(jnp.where(sizes == size, math.inf, abs(distances - math.log(2))))
    rise = abs(found.value[other] - found.value[at])
    noise = found.stderr[at]
    stderr = jnp.where((noise == 0) | (size == 0), 0, noise * (size + 1) * distances[other] / rise)
    ok = (size <= outlook.rows) & ~jnp.isnan(found.value.sum() + target)
    return Estimate(poison(size, ok), poison(stderr, ok)), jax.tree.map(lambda each: each[-1], found)


def _shown(estimate: Estimate) -> str:
    return with_stderr(estimate.value, estimate.stderr) or ""


def _limit(outlook: Outlook, quantity: str, target: Array) -> str:
    """What unlimited data would leave, as text. It raises if that is too much."""
    if quantity == "rms":
        limit = Estimate.exact(jnp.zeros_like(target))
        meaning = ""
    else:
        limit = expected_bayes_error(outlook.model, outlook.loss, outlook.key, outlook.route, outlook.draws)
        checks.explained(limit, outlook.model)
        meaning = ", the expected Bayes error"
    text = f"The limit, with unlimited data, is {_shown(limit)}{meaning}."
    checks.require(target > limit.value, f"No sample reaches {quantity}={checks.shown(target)}. {text}")
    if outlook.model.learns_c() and outlook.sampling == "stratified":
        return f"{text} To come near it, learn the class probabilities too, with sampling='random'."
    return text


def sample_size(
    model: Model,
    *,
    key: Array,
    rms: Data = None,
    error: Data = None,
    most: int | None = None,
    loss: Data = None,
    sampling: Sampling = "stratified",
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    exposure: Data = None,
) -> Estimate:
    """How many further points are needed to reach a target error or RMS.

    It is the fewest, in all classes together, whose `forecast` meets the target. The search is a bisection, and so
    assumes that the forecast falls as points are added.

    Args:
        model: As in `forecast`, and so are the arguments not listed here.
        rms: The target for the RMS of the future error estimate.
        error: In its place, the target for the future OBC's expected error.
        most: The most points to consider: by default 100,000 for a Gaussian model, whose cost does not grow with them,
            and 1,000 for any other.

    Returns:
        A whole number, as a float, with the standard error that sampling leaves in it. 0 if the target is met already.

    Raises:
        ValueError: If no sample up to `most` meets the target. The message gives the limit. Under ``jit`` it is NaN.

    Examples:
        >>> model = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], Sigma=1, covariance="known")
        >>> size = obc.sample_size(model, rms=0.05, key=jax.random.key(0))
        >>> 24 <= int(size.value) <= 34
        True
    """
    if (rms is None) == (error is None):
        raise ValueError("Give one target: rms or error.")
    outlook = as_outlook(model, loss, key, sampling, samples, draws, exposure)
    quantity, target = ("error", error) if rms is None else ("rms", rms)
    target = checks.shaped(quantity, checks.numbers(quantity, target), (), "a scalar")
    target = checks.cast(target, model.dtype, checks.finite(quantity, target, model.dtype))
    most = (100_000 if outlook.draws_statistics else 1000) if most is None else most
    outlook = outlook.up_to(checks.whole_number("most", most, 1, MAX_POINTS - 1))
    if checks.is_traced(outlook, target):
        return _search(outlook, quantity, target)[0]
    limit = _limit(outlook, quantity, target)
    size, last = _search(outlook, quantity, target)
    checks.explained(last, model)
    checks.require(
        ~jnp.isnan(size.value),
        f"{quantity}={checks.shown(target)} needs more than {outlook.rows:,} further points, which would leave "
        f"{_shown(last)}. Raise most to look further. {limit}",
    )
    return size

"""The draws of a user's own sampler as a model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.things import wrapped
from jaxobc.base.types import is_float, is_key
from jaxobc.compiler.batching import in_batches
from jaxobc.compiler.calls import jit
from jaxobc.models.monte_carlo import FEWEST_DRAWS, MonteCarloModel, monte_carlo_model, warn_of_poor_draws
from jaxobc.populations.members import (
    OTHER_ROWS,
    Members,
    as_members,
    as_stack,
    count_of,
    have_rows,
    member_of,
    sharing_rows,
)
from jaxobc.populations.queries import log_posterior
from jaxobc.protocols import Model, Population

_MOST_ENTRIES = 1024  # of one array whose mixing is judged
_MOST_ROWS = 128  # at which the mixing of the predictions is judged


def _stacked(given: Any) -> Any:
    """One thing with a leading axis for each level of any lists."""
    if isinstance(given, Population | Model):
        return given
    if not (isinstance(given, Sequence) and given) or isinstance(given, str):
        is_empty = isinstance(given, list | tuple)
        found = f"{'an empty' if is_empty else 'a'} {type(given).__name__}"
        raise ValueError(
            "populations must be a stack of populations with the leading axes (chain, draw), or a list of chains, not "
            f"{found}. Make one from a sampler's draws by jax.vmap(jax.vmap(make_population))(draws)."
        )
    return as_stack(tuple(map(_stacked, given)))


def _leading_shape(stack: Any) -> tuple[int, ...]:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(stack)]
    if not (wrapped(stack).is_batch() and all(shapes)):
        return ()
    length = max(shape[0] for shape in shapes)
    first = jax.tree.map(lambda leaf: np.broadcast_to(0.0, np.shape(leaf)[1:]), stack)
    return length, *_leading_shape(first)


def _evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most `most` indices below `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int32)


def _quantities(members: Members) -> Array:
    """What the chains should agree on, (draws, quantities).

    A network's weights may differ from chain to chain while its function does not, so it is judged by what it says.
    """
    count = count_of(members)
    if isinstance(members, Population) and have_rows(members):
        rows = member_of(members, 0).support_rows()
        rows = rows[_evenly_spaced(len(rows), _MOST_ROWS)]

        def predictions(index: Array) -> Array:
            return jax.vmap(log_posterior, (None, 0))(member_of(members, index), rows)

        arrays = [members.c, in_batches(predictions, jnp.arange(count, dtype=jnp.int32))]
    else:
        arrays = [leaf for leaf in jax.tree.leaves(members) if len(leaf) == count and not is_key(leaf)]
    tables = [array.reshape(count, math.prod(array.shape[1:])) for array in arrays]
    return jnp.hstack(
        [table[:, _evenly_spaced(table.shape[1], _MOST_ENTRIES)].astype(members.dtype) for table in tables]
    )


@jit(1)
def _drawn_model(stack: Any, shape: tuple[int, ...]) -> tuple[MonteCarloModel, Array, Any]:
    """The model, which draws hold NaN, and whether the draws have the same rows."""
    count = math.prod(shape)
    members = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[len(shape) :]), stack)
    kind = Population if isinstance(stack, Population) else Model
    members = as_members("populations", members, kind)
    members, has_same_rows = sharing_rows(members) if kind is Population else (members, True)
    is_marked = jnp.zeros(count, bool)
    for leaf in filter(is_float, jax.tree.leaves(members)):
        is_marked |= jnp.isnan(leaf).any(tuple(range(1, leaf.ndim)))
    traces = poison(_quantities(jax.lax.stop_gradient(members)), ~is_marked.any() & has_same_rows)
    chains = count // shape[-1]
    model = monte_carlo_model(members, chains, traces=traces.reshape(chains, shape[-1], -1))
    is_stuck = (traces == traces[:1]).all()  # each quantity would pass for a constant
    model = dataclasses.replace(model, effective_draws=jnp.where(is_stuck, 1, model.effective_draws))
    return model, is_marked.reshape(chains, -1), has_same_rows


def drawn_model(populations: Population | Model | Sequence[Any]) -> MonteCarloModel:
    """A posterior made from the draws of your own sampler.

    It averages over the draws, as `finite_model` would, but counts their noise: a standard error adds the spread of
    the result over 16 runs of consecutive draws, or over the chains if there are 8 to 16. `update` reweighs the draws,
    and there is no evidence.

    Its `members` are the draws, on one leading axis of length chains * draws. Its `r_hat` is the largest split R-hat
    among the populations' parameters, and its `effective_draws` the least number of independent draws that they are
    worth. For conditional populations, which keep one copy of X, both judge c and P(y | x) at up to 128 rows.

    Args:
        populations: A stack of populations with the leading axes (chain, draw), as two calls of ``jax.vmap`` give, or
            a list of chains. One leading axis is one chain. Keep the draws in order, and leave out the warm-up.
            Each draw may be a model in place of a population, such as the posterior under a drawn hyperparameter.

    Raises:
        ValueError: If a chain has under 4 draws, a draw holds NaN, or the draws differ in kind, shape or rows. Under
            ``jit``, NaN or differing rows give a model of NaN.

    Warns:
        MonteCarloWarning: If `r_hat` is above 1.05, or `effective_draws` under 100.

    Examples:
        >>> gaps = 2 + 0.5 * jax.random.normal(jax.random.key(0), (4, 500))
        >>> make = lambda gap: obc.gaussian_population(mean=gap * jax.numpy.array([[0.0], [1.0]]), cov=1.0)
        >>> model = obc.drawn_model(jax.vmap(jax.vmap(make))(gaps))
        >>> error = obc.estimate_error(model, obc.linear_classifier(a=[1.0], b=-1.0))
        >>> print(f"{error.value:.2f} {error.stderr:.3f} {model.r_hat:.1f}")
        0.17 0.001 1.0
    """
    stack = _stacked(populations)
    shape = _leading_shape(stack)
    if len(shape) not in (1, 2) or shape[-1] < FEWEST_DRAWS or not shape[0]:
        advice = "Merge the axes of chains into one." if len(shape) > 2 else "For a few populations, use finite_model."
        raise ValueError(
            f"populations must have the leading axes (chain, draw), or (draw,) for one chain, with at least "
            f"{FEWEST_DRAWS} draws in a chain, but has {shape}. {advice}"
        )
    model, is_marked, has_same_rows = _drawn_model(stack, shape)
    checks.require(
        ~is_marked,
        lambda chain, draw: (
            f"Draw {draw} of chain {chain} holds NaN, which marks bad input under vmap. Make that one population "
            "alone to see the cause. A sampler that gives NaN or infinity has diverged: mend it, and draw again."
        ),
    )
    checks.require(has_same_rows, OTHER_ROWS)
    warn_of_poor_draws(checks.explained(model, model))
    return model

"""The part of a standard error that is due to a posterior's own Monte Carlo draws."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.things import unwrapped, wrapped
from jaxobc.base.types import T
from jaxobc.compiler.batching import each_of
from jaxobc.models.monte_carlo import drawn_parts
from jaxobc.numerics.sums import stderr_of_mean
from jaxobc.protocols import Model

P = ParamSpec("P")


def _stderr_fields(result: Any) -> dict[str, str]:
    """The fields that are standard errors, and the field that each is of."""
    names = [each.name for each in dataclasses.fields(result)] if dataclasses.is_dataclass(result) else []
    return {name: name.removesuffix("stderr").rstrip("_") or "value" for name in names if name.endswith("stderr")}


def _widened(whole: Any, by_chain: Any) -> Any:
    def width(stderr: Array, values: Array) -> Array:
        """Infinite if only some batch has no result, and NaN if the whole has none."""
        spread = jnp.where((values == values[:1]).all(0), 0, stderr_of_mean(values))
        combined = jnp.hypot(stderr, jnp.nan_to_num(spread))  # hypot of NaN and infinity would be infinite
        return jnp.where(jnp.isfinite(spread) | jnp.isnan(stderr), combined, jnp.inf)

    widths = {name: width(getattr(whole, name), getattr(by_chain, of)) for name, of in _stderr_fields(whole).items()}
    return dataclasses.replace(whole, **widths)


def with_chain_error(function: Callable[P, T]) -> Callable[P, T]:
    """Widen a public function's standard errors by the spread of its results over batches of a posterior's draws."""
    first = next(iter(inspect.signature(function).parameters))

    @functools.wraps(function)
    def with_error(*arguments: P.args, **options: P.kwargs) -> T:
        result = function(*arguments, **options)
        source = arguments[0] if arguments else options[first]
        if not (isinstance(source, Model) and (parts := drawn_parts(source))):
            return result
        rest = {name: each for name, each in options.items() if name != first}
        fixed = wrapped(jax.lax.stop_gradient(source))

        def of_batch(index: Array) -> T:
            return function(unwrapped(fixed.chain_at(index)), *arguments[1:], **rest)  # type: ignore[arg-type]

        each = each_of(of_batch, jnp.arange(min(part.batches for part in parts), dtype=jnp.int32))
        return jax.tree.map(_widened, result, jax.lax.stop_gradient(each), is_leaf=lambda x: bool(_stderr_fields(x)))

    return with_error

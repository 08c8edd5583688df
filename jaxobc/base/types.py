"""The pytree decorator, type aliases and result types."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar, dataclass_transform

import jax
from jaxtyping import Array, Float

from jaxobc.base import display

T = TypeVar("T")

Data: TypeAlias = Any
"""What users may pass for an array: nested lists, NumPy or JAX arrays, or pandas objects."""

Sampling: TypeAlias = Literal["random", "stratified"]
Method: TypeAlias = Literal["auto", "exact", "sampled"]


def is_key(value: object) -> bool:
    """Whether this is an array of typed random keys."""
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def static(**options: Any) -> Any:
    """A dataclass field that is structure, not a leaf."""
    return dataclasses.field(metadata={"static": True}, **options)


def is_static(field: dataclasses.Field[Any]) -> bool:
    return field.metadata.get("static", field.name in ("classes", "space"))


def _registered(cls: type[T], init: bool) -> type[T]:
    """Not by ``register_dataclass``, whose tree structures compare equal across types that have the same fields."""
    if cls.__repr__ is object.__repr__:
        cls.__repr__ = display.record  # type: ignore[method-assign]
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False, repr=False, init=init)(cls))  # type: ignore[arg-type]
    structure = [field.name for field in fields if is_static(field)]
    children = [field.name for field in fields if field.name not in structure]
    keys = [*map(jax.tree_util.GetAttrKey, children)]
    names = structure + children

    def flatten(self: T) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(self, name) for name in children], tuple([getattr(self, name) for name in structure])

    def flatten_with_keys(self: T) -> tuple[Any, tuple[Any, ...]]:
        values, statics = flatten(self)
        return [*zip(keys, values, strict=True)], statics

    def unflatten(statics: tuple[Any, ...], values: Any) -> T:
        self = object.__new__(cls)
        self.__dict__.update(zip(names, (*statics, *values), strict=True))
        return self

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that JAX can transform."""
    return _registered(cls, init=True)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def checked_pytree(cls: type[T]) -> type[T]:
    """As `pytree`, for a class whose own ``__init__`` checks user input. JAX rebuilds it without the checks."""
    return _registered(cls, init=False)


@pytree
class Estimate:
    """A computed quantity and the standard error of its computation.

    Attributes:
        value: The quantity.
        stderr: The standard error from numerical sampling; 0 where nothing was sampled. It says nothing of
            the uncertainty that comes from a small training sample.
    """

    value: Float[Array, "..."]
    stderr: Float[Array, "..."]

    def __repr__(self) -> str:
        shown = display.with_stderr(self.value, self.stderr)
        return f"Estimate({shown})" if shown else display.record(self)

    @staticmethod
    def exact(value: Array) -> "Estimate":
        """A value that was not sampled. A NaN value has a NaN standard error."""
        return Estimate(value, jax.lax.stop_gradient(jax.numpy.minimum(abs(value), 1) * 0))


@pytree
class Interval:
    """A credible interval, with a standard error for each end.

    Attributes:
        low: The lower end.
        high: The upper end.
        low_stderr: The standard error that numerical sampling leaves in `low`.
        high_stderr: The same for `high`.
    """

    low: Float[Array, "..."]
    high: Float[Array, "..."]
    low_stderr: Float[Array, "..."]
    high_stderr: Float[Array, "..."]

    def __repr__(self) -> str:
        low = display.with_stderr(self.low, self.low_stderr)
        high = display.with_stderr(self.high, self.high_stderr)
        return f"Interval(low={low}, high={high})" if low and high else display.record(self)


def is_float(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(jax.numpy.result_type(leaf), jax.numpy.floating)


def map_floats(function: Callable[[Any], Any], tree: T) -> T:
    """``jax.tree.map`` on the floats alone. A user's fields may hold indices, masks or keys too."""
    return jax.tree.map(lambda leaf: function(leaf) if is_float(leaf) else leaf, tree)


def with_fields(value: T, **fields: Any) -> T:
    """``dataclasses.replace``, without the conversions and checks of a constructor."""
    changed = object.__new__(type(value))
    changed.__dict__.update({each.name: getattr(value, each.name) for each in dataclasses.fields(value)}, **fields)  # type: ignore[arg-type]
    return changed

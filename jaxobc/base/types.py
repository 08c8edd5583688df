"""The pytree decorator, type aliases and result types."""

import dataclasses
from typing import Any, Literal, TypeAlias, TypeVar, dataclass_transform

import jax
from jaxtyping import Array, Float

from jaxobc.base import display

T = TypeVar("T")

Tensor: TypeAlias = Any
"""A JAX array or, inside a computation, its unrolled form from `jaxobc.numerics.tensors`."""

Data: TypeAlias = Any
"""What users may pass for an array: nested lists, NumPy or JAX arrays, or pandas objects."""

Sampling: TypeAlias = Literal["random", "stratified"]
Method: TypeAlias = Literal["auto", "exact", "sampled"]


def static(**options: Any) -> Any:
    """A dataclass field that is structure, not a leaf."""
    return dataclasses.field(metadata={"static": True}, **options)


def _frozen(cls: type[T], init: bool = True) -> type[T]:
    if cls.__repr__ is object.__repr__:
        cls.__repr__ = display.record  # type: ignore[method-assign]
    return dataclasses.dataclass(frozen=True, eq=False, repr=False, init=init)(cls)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that JAX can transform."""
    return jax.tree_util.register_dataclass(_frozen(cls))


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def checked_pytree(cls: type[T]) -> type[T]:
    """As `pytree`, for a class whose own ``__init__`` checks user input. JAX rebuilds it without the checks."""
    fields = dataclasses.fields(_frozen(cls, init=False))  # type: ignore[arg-type]
    structure = [field.name for field in fields if field.metadata.get("static")]
    children = [field.name for field in fields if field.name not in structure]

    def flatten(self: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        keyed = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in children]
        return keyed, tuple(getattr(self, name) for name in structure)

    def unflatten(statics: tuple[Any, ...], values: Any) -> T:
        self = object.__new__(cls)
        self.__dict__.update(zip(structure + children, (*statics, *values), strict=True))
        return self

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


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
        return Estimate(value, jax.lax.stop_gradient(abs(value) * 0))


@pytree
class Interval:
    """A credible interval, with the standard errors that numerical sampling leaves in its ends."""

    low: Float[Array, "..."]
    high: Float[Array, "..."]
    low_stderr: Float[Array, "..."]
    high_stderr: Float[Array, "..."]

    def __repr__(self) -> str:
        low, high = display.with_stderr(self.low, self.low_stderr), display.with_stderr(self.high, self.high_stderr)
        return f"Interval(low={low}, high={high})" if low and high else display.record(self)

"""The fields of a population, model or classifier: their declaration, and the conversion of what users pass."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import numpy as np

from jaxobc.base import checks
from jaxobc.base.frames import in_label_order
from jaxobc.base.types import is_static

Constraint = Literal["real", "positive", "unit_interval", "simplex", "log_simplex", "positive_definite"]


def field(*, constraint: Constraint | None = None, static: bool = False, default: Any = ...) -> Any:
    """Declare a field of your own population, model or classifier.

    Args:
        constraint: Where its values lie, so that `tune` stays there. "positive"; "unit_interval"; "simplex", for
            probabilities along the last axis, or "log_simplex" for their logs; "positive_definite", for matrices on
            the last two axes. By default the `c` of a population or model is a simplex, and other floats are "real".
        static: Whether it is structure, such as a size or a name, and not an array. A new value compiles anew.
        default: Its value if none is given.

    Raises:
        ValueError: If a static field is given a constraint.

    Examples:
        >>> class Rates(obc.Population):
        ...     c: jax.Array
        ...     rate: jax.Array = obc.field(constraint="positive")
        >>> Rates([0.5, 0.5], [[3], [7]]).rate.tolist()
        [[3.0], [7.0]]
    """
    constraint = checks.one_of("constraint", constraint, (*get_args(Constraint), None))
    if checks.one_of("static", static, (True, False)) and constraint:
        raise ValueError("A static field is never tuned, so it takes no constraint.")
    default = dataclasses.MISSING if default is ... else default
    return dataclasses.field(default=default, metadata={"static": static, "constraint": constraint})


def declared_constraint(declared: dataclasses.Field[Any]) -> Constraint | None:
    return declared.metadata.get("constraint") or ("simplex" if declared.name == "c" else None)


def _is_numbers(value: Any) -> bool:
    """Whether it is an array in any form, as against a pytree of other things."""
    if type(value) not in (list, tuple):
        return isinstance(value, int | float) or hasattr(value, "__array__")
    entries = jax.tree.leaves(value, is_leaf=lambda node: type(node) not in (list, tuple))
    shapes = {np.shape(each) if np.isscalar(each) or _is_numbers(each) else None for each in entries}
    is_rows = type(value) is list and len(entries) == len(value) and len(shapes) == 1 and None not in shapes
    return is_rows or shapes == {()}


def _satisfies(name: str, array: Any, constraint: Constraint | None, dtype: np.dtype) -> Any:
    """The edge of a range is allowed, since an improper prior lies there."""
    if constraint == "simplex":
        return checks.probabilities(name, array, dtype)
    if constraint not in ("positive", "unit_interval"):
        return True
    in_range = (array <= 1) | (constraint == "positive")
    return checks.non_negative(name, array, dtype) & checks.require(
        in_range, lambda *at: f"{name} must be at most 1, but {checks.entry(name, array, at)}."
    )


def _as_leaf(name: str, constraint: Constraint | None, value: Any, dtype: np.dtype) -> Any:
    if value is None or not (constraint or _is_numbers(value)):
        if not all(map(_is_numbers, jax.tree.leaves(value))):
            raise ValueError(f"{name} holds something other than numbers. Declare it with obc.field(static=True).")
        return value
    if constraint is None and (isinstance(value, jax.Array) or checks.is_traced(value)):
        return jax.numpy.asarray(value)
    value = in_label_order(value)
    if constraint is None and not np.ma.is_masked(value) and np.asarray(value).dtype.kind in "biu":
        return jax.numpy.array(np.asarray(value))
    array = checks.numbers(name, value)
    return checks.cast(array, dtype, _satisfies(name, array, constraint, dtype))


def converting(init: Callable[..., None], c_is_probabilities: bool) -> Callable[..., None]:
    """A dataclass's ``__init__`` that then makes lists, frames and numbers JAX arrays, and checks their constraints."""

    @functools.wraps(init)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        init(self, *arguments, **options)
        given = {each: getattr(self, each.name) for each in dataclasses.fields(self)}
        dtype = checks.float_dtype(*(value for each, value in given.items() if not is_static(each)))
        for each, value in given.items():
            if not is_static(each):
                constraint = declared_constraint(each) if c_is_probabilities else each.metadata.get("constraint")
                self.__dict__[each.name] = _as_leaf(each.name, constraint, value, dtype)
            elif isinstance(value, np.generic):
                self.__dict__[each.name] = value.item()

    return __init__

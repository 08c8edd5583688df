"""What `tune` asks of an objective, and a user's function as one."""

import abc
import inspect
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.functions import as_pytree, is_users_function
from jaxobc.base.things import unwrapped
from jaxobc.base.types import pytree, static
from jaxobc.compiler.calls import jit
from jaxobc.protocols import Model


class Objective(abc.ABC):
    """A function of a model, and perhaps of a key, to be minimised."""

    @property
    def is_random(self) -> bool:
        """Whether it needs a key."""
        return False

    @property
    def data_sets(self) -> int | None:
        """The number of data sets that a checked objective averages over; None if it has none to batch."""
        return None

    def checked(self, model: Model) -> "Objective":
        """The objective with its data checked against a model, ready for `value`."""
        return self

    def subset(self, indices: Array) -> Self:
        """The objective on some of its data sets."""
        raise NotImplementedError

    @abc.abstractmethod
    def value(self, model: Model, key: Array | None) -> Array:
        """The scalar to minimise; NaN if it is undefined."""

    def explain(self, model: Model) -> None:
        """Raise a `ValueError` that says why the value is NaN at this concrete model, if the cause is known."""

    def key_for(self, key: Array | None) -> Array | None:
        if key is None and self.is_random:
            raise ValueError("This objective is random, and so needs a key: pass key=jax.random.key(0).")
        return checks.random_key(key) if self.is_random else None

    def __call__(self, model: Model, key: Array | None = None) -> Array:
        objective = self.checked(expect("model", model, Model))
        value = _value(objective, model, self.key_for(key))
        if checks.is_marked(value):
            objective.explain(model)
        return checks.explained(value, model)


@jit()
def _value(objective: Objective, model: Model, key: Array | None) -> Array:
    return objective.value(model, key)


def as_scalar(value: Any) -> Array:
    """What a user's function returned, checked."""
    if not isinstance(value, Array | float) or jnp.ndim(value):
        found = f"shape {value.shape}" if isinstance(value, Array) else f"a {type(value).__name__}"
        raise ValueError(f"An objective must return one number, not {found}. Of an Estimate, return .value.")
    return jnp.asarray(value)


@pytree
class UserObjective(Objective):
    """``function(model)`` or ``function(model, key)``."""

    function: Callable[..., Array]
    takes_key: bool = static()

    @property
    def is_random(self) -> bool:
        return self.takes_key

    def value(self, model: Model, key: Array | None) -> Array:
        model = unwrapped(model)
        return as_scalar(self.function(model, key) if self.takes_key else self.function(model))

    def explain(self, model: Model) -> None:
        self.value(model, jax.random.key(0))


def as_objective(objective: Any) -> Objective:
    if isinstance(objective, Objective):
        return objective
    if not is_users_function(objective):
        raise ValueError(
            "objective must be a function of your own, or made by a call such as obc.objectives.evidence(X, y)."
        )
    try:
        inspect.signature(objective).bind(None)
    except TypeError:
        return UserObjective(as_pytree(objective), takes_key=True)
    return UserObjective(as_pytree(objective), takes_key=False)

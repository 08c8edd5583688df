"""What populations, models and classifiers have in common, and how one of them wraps another.

The library asks all that it needs of a thing through its hooks. A user's thing is `wrapped` in an adapter as it enters,
and `unwrapped` as it leaves. Its class may use the name of a hook for something else, so only an adapter is asked.
"""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, TypeVar, dataclass_transform

import jax
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.fields import converting, field
from jaxobc.base.functions import is_library_type
from jaxobc.base.spaces import Space
from jaxobc.base.types import T, pytree, static

F = TypeVar("F", bound=Callable[..., Any])

PUBLIC_HOOKS = frozenset(
    {"log_density", "sample", "update", "effective", "log_evidence", "scores", "log_probabilities"}
    | {"marginal", "project", "at_exposure", "expected_population", "declared_noise", "sample_from"}
)
"""Those that a user's family may define, and may call on a library thing that it holds."""

if TYPE_CHECKING:
    overridable = property
else:

    class overridable:
        """A property that a subclass may replace by a field, which `property` would forbid."""

        def __init__(self, function: Any) -> None:
            self.function = function
            self.__doc__ = function.__doc__

        def __get__(self, thing: Any, owner: type) -> Any:
            if thing is None:  # or a dataclass would take it for the field's default
                raise AttributeError(self.function.__name__)
            return self.function(thing)


def hook(method: F) -> F:
    """Mark a method of the protocol. Its default suits a thing that holds no other; a wrapper must override it."""
    method.is_hook = True  # type: ignore[attr-defined]
    return method


def is_hook(member: Any) -> bool:
    return getattr(member, "is_hook", False)


def defines(thing: "Thing", method: str) -> bool:
    """Whether its class has its own version of a hook. A field of that name is none."""
    member = getattr(type(thing), method, None)
    return callable(member) and not is_hook(member) and method not in vars(thing)


def _as_entry(method: Callable[..., Any]) -> Callable[..., Any]:
    """A library method that users may call directly. Any of their things within `self` is `wrapped` for the call."""

    @functools.wraps(method)
    def entry(self: Any, *arguments: Any, **options: Any) -> Any:
        if not holds_users_thing(self) or holds_adapter(self):
            return method(self, *arguments, **options)
        return unwrapped(method(wrapped(self), *arguments, **options))

    return entry


class GivenTotal(NamedTuple):
    """Marks densities that are given each point's own total. A drawn point has the total `drawn`, if that is stated."""

    drawn: int | None


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field, static))
class Thing(abc.ABC):  # noqa: B024 (an absent method raises only when it is needed)
    """What populations, classifiers and models have in common. Every subclass is a frozen dataclass and a pytree."""

    _c_is_probabilities: ClassVar[bool] = True

    def __init_subclass__(cls, is_protocol: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in inspect.get_annotations(cls):
            if name not in vars(cls) and is_hook(getattr(cls, name, None)):  # or it would be the field's default
                setattr(cls, name, dataclasses.field())
        if not is_protocol:
            pytree(cls)
        if not is_library_type(cls):
            cls.__init__ = converting(cls.__init__, cls._c_is_probabilities)  # type: ignore[method-assign]
        elif not is_protocol:
            for name in PUBLIC_HOOKS:
                if inspect.isfunction(method := vars(cls).get(name)):
                    setattr(cls, name, _as_entry(method))

    def _absent(self, member: str, purpose: str) -> NoReturn:
        raise NotImplementedError(f"{name_of(self)} does not define {member}, which is needed {purpose}.")

    def _explain(self) -> None:
        """`diagnose`, for `checks.explained`, which may be given a user's thing unwrapped."""
        wrapped(self).diagnose()

    @overridable
    def classes(self) -> int:
        """The number of classes K: the length of `c`, unless it is overridden."""
        c = getattr(self, "c", None)
        return self._absent("c or classes", "to count the classes") if c is None else c.shape[-1]

    @overridable
    def space(self) -> Space:
        """Where the points live: `Reals`, `Counts` or `Bins`."""
        self._absent("space", "to know its points: obc.Reals(D), obc.Counts(D) or obc.Bins(n)")

    @property
    def dtype(self) -> np.dtype:
        """The float type of the numbers held."""
        return checks.float_dtype(self)

    @hook
    def marginal(self, features: Array) -> Any:
        """The same thing for the features with these traced indices, in their order. The rest are integrated out."""
        raise ValueError(f"A {name_of(self)} on {self.space} has no marginal.")

    @hook
    def at_exposure(self, exposure: Array) -> Any:
        """The same thing for future points of this scalar exposure, or size factor."""
        raise ValueError(f"A {name_of(self)} has no size factors, so it takes no exposure=.")

    @hook
    def has_exposure(self) -> bool:
        """Whether an exposure bears on it."""
        return defines(self, "at_exposure")

    @hook
    def given_total(self) -> GivenTotal | None:
        """None if its densities are those of the whole point, and so can be added to others."""
        return None

    @hook
    def is_batch(self) -> bool:
        """Whether the leaves have extra leading axes, as they do on coming out of ``vmap``."""
        return np.ndim(getattr(self, "c", 0)) > 1

    @hook
    def diagnose(self) -> None:
        """Raise a `ValueError` that says what is wrong with its concrete values, if anything is."""
        checks.require_no_nan(self)

    @hook
    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        """Raise a `ValueError` that says why these concrete points, (n, ...), cannot be handled, if they cannot."""


class Wrapper(Thing):
    """A thing that answers as its `base` does, wherever a subclass does not say otherwise."""

    base: Any

    def with_base(self, base: Any) -> Any:
        return dataclasses.replace(self, base=base)

    @property
    def classes(self) -> int:
        return self.base.classes

    @property
    def space(self) -> Space:
        return self.base.space

    def marginal(self, features: Array) -> Any:
        return self.with_base(self.base.marginal(features))

    def at_exposure(self, exposure: Array) -> Any:
        return self.with_base(self.base.at_exposure(exposure))

    def has_exposure(self) -> bool:
        return self.base.has_exposure()

    def given_total(self) -> GivenTotal | None:
        return self.base.given_total()

    def is_batch(self) -> bool:
        return self.base.is_batch()

    def diagnose(self) -> None:
        self.base.diagnose()
        checks.require_no_nan(self)

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        self.base.diagnose_points(x, observed)


class Adapter(Thing):
    """A user's thing, inside the library. It is no `Wrapper`: it asks `base` for the `PUBLIC_HOOKS` alone."""

    base: Any

    _BY_PROTOCOL: ClassVar[dict[type, Any]] = {}

    def __init_subclass__(cls, adapts: type, **options: Any) -> None:
        super().__init_subclass__(**options)
        Adapter._BY_PROTOCOL[adapts] = cls

    @property
    def classes(self) -> int:
        return self.base.classes

    @property
    def space(self) -> Space:
        return self.base.space

    @property
    def dtype(self) -> np.dtype:
        return self.base.dtype

    def at_exposure(self, exposure: Array) -> Any:
        if not self.has_exposure():
            return super().at_exposure(exposure)
        exposed = self.base.at_exposure(exposure)
        if not isinstance(exposed, Thing):
            raise ValueError(f"{name_of(self)}.at_exposure must return the thing at that exposure, not {exposed!r}.")
        return wrapped(exposed)

    def has_exposure(self) -> bool:
        """Unlike `defines`, this also takes a function that a field holds."""
        return callable(self.base.at_exposure) and not is_hook(self.base.at_exposure)

    def is_batch(self) -> bool:
        return Thing.is_batch(self.base)

    def diagnose(self) -> None:
        Thing.diagnose(self.base)


def is_users_thing(node: Any) -> bool:
    """Whether it is a population, model or classifier of a user's own class."""
    return isinstance(node, Thing) and not is_library_type(type(node))


def holds_users_thing(tree: Any) -> bool:
    return any(map(is_users_thing, jax.tree.leaves(tree, is_leaf=is_users_thing)))


def _is_adapter(node: Any) -> bool:
    return isinstance(node, Adapter)


def holds_adapter(tree: Any) -> bool:
    return any(map(_is_adapter, jax.tree.leaves(tree, is_leaf=_is_adapter)))


def _adapted(node: Any) -> Any:
    """A subclass of one of the library's families keeps that family's hooks, and needs no adapter."""
    if not is_users_thing(node):
        return node
    adapter = Adapter._BY_PROTOCOL.get(next(filter(is_library_type, type(node).__mro__)))
    return node if adapter is None else adapter(node)


def _is_closed(node: Any) -> bool:
    """What a user's thing holds, or what is bound to a user's function, is for that code alone."""
    return _is_adapter(node) or is_users_thing(node) or (callable(node) and not is_library_type(type(node)))


def wrapped(tree: T) -> T:
    """A pytree as it enters the library: with each of a user's things in its adapter."""
    return jax.tree.map(_adapted, tree, is_leaf=_is_closed) if holds_users_thing(tree) else tree


def unwrapped(tree: T) -> T:
    """A pytree as it leaves the library, for a user's eyes or functions."""
    if not holds_adapter(tree):
        return tree
    return jax.tree.map(lambda node: node.base if _is_adapter(node) else node, tree, is_leaf=_is_adapter)


def name_of(thing: Any) -> str:
    """The name of its class, for a message."""
    return type(thing.base if _is_adapter(thing) else thing).__name__

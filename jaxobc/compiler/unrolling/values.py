"""An array of the unrolled program, which can be read whole or entry by entry. Only what is read is ever computed."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.compiler.layout import is_short
from jaxobc.compiler.unrolling.graph import Graph, Node, grid
from jaxobc.compiler.unrolling.rules import constants


def has_entries(aval: Any) -> bool:
    """Whether it is a non-empty array of plain numbers: no key or token, and no float that sums in a wider one."""
    dtype = getattr(aval, "dtype", None)
    is_plain = isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype in (np.float32, np.float64))
    return is_plain and aval.size > 0


def has_few_entries(aval: Any) -> bool:
    return has_entries(aval) and is_short(aval.shape)


def _entry(place: tuple[int, ...], array: Any) -> Any:
    return jax.lax.squeeze(jax.lax.slice(array, place, [each + 1 for each in place]), range(len(place)))


def _unstacked(array: Any) -> Any:
    return jnp.unstack(array.ravel())


def _stacked(shape: tuple[int, ...], *entries: Any) -> Any:
    return jnp.stack(entries).reshape(shape)


class Value:
    """An array of type `aval`.

    Attributes:
        whole: The node that gives it in one piece.
        is_split: Whether that is only a stack of its entries, which are computed apart.
    """

    def __init__(self, aval: Any, whole: Node, entries: np.ndarray | None = None, is_split: bool = False) -> None:
        self.aval = aval
        self.whole = whole
        self.is_split = is_split
        self._entries = entries

    @staticmethod
    def of_entries(aval: Any, entries: np.ndarray) -> "Value":
        if not entries.ndim:
            return Value(aval, entries.item(), entries, is_split=True)
        stack = entries.flat[0].graph.add("stack", functools.partial(_stacked, aval.shape), entries.flat, aval.dtype)
        return Value(aval, stack, entries, is_split=True)

    @staticmethod
    def of_constant(graph: Graph, aval: Any, array: Any) -> "Value":
        entries = constants(graph, np.asarray(array, aval.dtype)) if has_few_entries(aval) else None
        return Value(aval, graph.add("constant", lambda: array), entries)

    @property
    def entries(self) -> np.ndarray:
        """The grid of its scalars."""
        if self._entries is None:
            self._entries = grid(self._taken_apart(), self.aval.shape)
        return self._entries

    def _taken_apart(self) -> list[Node]:
        graph = self.whole.graph
        if not self.aval.shape:
            return [self.whole]
        getters: Iterable[Any]
        if graph.is_linear:  # transposed, this is one concatenation, where slices would each be padded
            source = graph.add("entries", _unstacked, [self.whole])
            getters = map(operator.itemgetter, range(self.aval.size))
        else:
            source = self.whole
            getters = (functools.partial(_entry, place) for place in np.ndindex(self.aval.shape))
        return [graph.add("entry", getter, [source], self.aval.dtype) for getter in getters]


def as_inputs(graph: Graph, arrays: Sequence[Any], varies: Sequence[bool]) -> list[Value]:
    """New inputs of a graph, with the types of these arrays."""
    avals = map(jax.typeof, arrays)
    return [Value(aval, graph.input(aval.dtype, own)) for aval, own in zip(avals, varies, strict=True)]


def bindings(inputs: Sequence[Value], arrays: Sequence[Any]) -> dict[Node, Any]:
    """The arrays for some inputs, as a schedule takes them."""
    return dict(zip((each.whole for each in inputs), arrays, strict=True))


class Source(NamedTuple):
    """A node, as the `number`-th of some values: whole if `place` is empty, and else its entry there."""

    node: Node
    number: int
    place: tuple[int, ...]

    def taken_from(self, arrays: list[Any]) -> Any:
        return _entry(self.place, arrays[self.number]) if self.place else arrays[self.number]


class Passage:
    """Values of one graph as inputs of another. Their entries cross one by one, and constants stay known.

    Attributes:
        sources: What each input stands for.
    """

    def __init__(self, graph: Graph, values: list[Value]) -> None:
        self.graph = graph
        self.sources: dict[Node, Source] = {}
        self.values = [self._passed(value, number) for number, value in enumerate(values)]

    def _passed(self, value: Value, number: int) -> Value:
        def crossed(node: Node, place: tuple[int, ...]) -> Node:
            inner = self.graph.input(node.dtype, node.varies)
            self.sources[inner] = Source(node, number, place)
            return inner

        whole = crossed(value.whole, ())
        if not has_few_entries(value.aval):
            return Value(value.aval, whole)
        entries = (
            crossed(node, place) if node.constant is None else self.graph.constant(node.constant)
            for place, node in np.ndenumerate(value.entries)
        )
        return Value(value.aval, whole, grid(entries, value.aval.shape), value.is_split)

"""A graph of scalar operations, in which constants are folded and equal nodes are shared."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from jax import lax

# The operations that are folded where all their operands are constants.
_NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "sqrt": np.sqrt,
    "log": np.log,
    "is_finite": np.isfinite,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
}
_PREDICATES = {"is_finite", "eq", "ne", "lt", "le", "gt", "ge"}
_COMMUTATIVE = {"add", "mul", "max", "min", "and", "or", "xor", "eq", "ne"}
_OTHERS = """div rem sign floor ceil clamp select_n square integer_pow pow rsqrt exp expm1 log1p logistic tanh sin cos
atan2 sinh cosh asinh erf erfc erf_inv lgamma digamma nextafter shift_left shift_right_logical shift_right_arithmetic
convert_element_type bitcast_convert_type"""

# Not the primitives themselves: under shard_map these functions make their operands vary alike.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    name: getattr(lax, name, None) or getattr(lax, f"bitwise_{name}") for name in (*_NUMPY, *_OTHERS.split())
}


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class Node:
    """The value ``function(*operands)``: a scalar, or else an array that is left whole.

    Attributes:
        name: That of an `ELEMENTWISE` operation, or what else it is: "input", "constant", "entry", "stack", ...
        varies: Whether it differs between the members of the batch.
        constant: Its value, if it is a scalar that is known.
    """

    graph: "Graph"
    name: str
    function: Callable[..., Any] | None
    operands: tuple["Node", ...]
    dtype: Any
    varies: bool
    constant: Any = None

    def equals(self, value: float) -> bool:
        return self.constant is not None and self.constant == value

    def like(self, value: float) -> "Node":
        """A constant of its type."""
        return self.graph.constant(self.dtype.type(value))

    def __add__(self, other: "Node") -> "Node":
        return self.graph.scalar("add", self, other)

    def __sub__(self, other: "Node") -> "Node":
        return self.graph.scalar("sub", self, other)

    def __mul__(self, other: "Node") -> "Node":
        return self.graph.scalar("mul", self, other)

    def __truediv__(self, other: "Node") -> "Node":
        return self.graph.scalar("div", self, other)


def grid(nodes: Iterable[Node], shape: tuple[int, ...]) -> np.ndarray:
    """An array of nodes."""
    return np.fromiter(nodes, object).reshape(shape)


def _folded(name: str, operands: tuple[Node, ...], dtype: np.dtype) -> Any:
    """The value of an operation on constants, or None to leave it to XLA."""
    values = [each.constant for each in operands]
    if any(each is None for each in values):
        return None
    if name == "convert_element_type" and (dtype.kind == "f" or operands[0].dtype.kind != "f"):
        return values[0].astype(dtype)
    function = np.divide if name == "div" and dtype.kind == "f" else _NUMPY.get(name)
    with np.errstate(all="ignore"):
        return None if function is None else dtype.type(function(*values))


def _simplified(name: str, operands: tuple[Node, ...], dtype: np.dtype) -> Node | None:
    """A node that has the operation's value, whatever its operands hold. So 0 x is kept, since x may mark a failure."""
    first = operands[0]
    last = operands[-1]
    if name == "select_n":
        if first.constant is not None:
            return operands[1 + int(first.constant)]
        return last if all(case is last for case in operands[1:]) else None
    if name == "eq":
        return _attains(first, last) or _attains(last, first)
    if name == "convert_element_type":
        return first if first.dtype == dtype else None
    if name == "div" and last.equals(2) and dtype.kind == "f" and first.name == "add" and len({*first.operands}) == 1:
        return first.operands[0]  # the symmetric part of a symmetric matrix
    neutral = {"add": 0, "sub": 0, "or": 0, "mul": 1, "div": 1, "and": True if dtype.kind == "b" else None}.get(name)
    if neutral is None:
        return None
    if last.equals(neutral):
        return first
    return last if first.equals(neutral) and name in _COMMUTATIVE else None


def _contenders(value: Node, extreme: Node) -> list[Node]:
    """What a chain of maxima, or of minima, chooses among. `value` counts as one, even if it is such a chain."""
    pending = [extreme]
    contenders = []
    for node in pending:
        if node.name == extreme.name and node is not value:
            pending += [each for each in node.operands if each not in pending]
        else:
            contenders.append(node)
    return contenders


def _attains(value: Node, extreme: Node) -> Node | None:
    """``value == extreme``, by comparing it with its rivals; None unless it is one of several contenders.

    This is how a derivative finds the greatest value. XLA may compute that twice, and round the two differently.
    """
    comparison = {"max": "ge", "min": "le"}.get(extreme.name)
    contenders = _contenders(value, extreme) if comparison else []
    rivals = [each for each in contenders if each is not value]
    if comparison is None or not 0 < len(rivals) < len(contenders):
        return None
    graph = value.graph
    wins = (graph.scalar(comparison, value, rival) for rival in rivals)
    return functools.reduce(functools.partial(graph.scalar, "and"), wins)


class Graph:
    """Nodes, each after its operands.

    Attributes:
        is_nested: Whether the batch is within another, over which even its shared values may vary.
        is_linear: Whether it is the linear map of a derivative, which JAX must be able to transpose.
        scalars_in_loops: How many scalar operations the bodies of its loops hold.
        roots: The nodes that must run even if nothing reads them.
    """

    def __init__(self, is_nested: bool, is_linear: bool = False) -> None:
        self.is_linear = is_linear
        self.is_nested = is_nested
        self.nodes: list[Node] = []
        self.roots: list[Node] = []
        self.scalars_in_loops = 0
        self._interned: dict[Hashable, Node] = {}

    def add(self, name: str, function: Any, operands: Iterable[Node] = (), dtype: Any = None) -> Node:
        operands = tuple(operands)
        node = Node(self, name, function, operands, dtype, any(each.varies for each in operands))
        self.nodes.append(node)
        return node

    def input(self, dtype: Any, varies: bool) -> Node:
        node = self.add("input", None, dtype=dtype)
        node.varies = varies
        return node

    def constant(self, value: np.generic) -> Node:
        key = value.dtype, value.tobytes()
        if key not in self._interned:
            self._interned[key] = self.add("constant", lambda: value, dtype=value.dtype)
            self._interned[key].constant = value
        return self._interned[key]

    def scalar(self, name: str, *operands: Node, **parameters: Any) -> Node:
        """An `ELEMENTWISE` operation on scalars."""
        dtype = np.dtype(
            bool if name in _PREDICATES else parameters.get("new_dtype", operands[1 if name == "select_n" else 0].dtype)
        )
        if (value := _folded(name, operands, dtype)) is not None:
            return self.constant(value)
        if (same := _simplified(name, operands, dtype)) is not None:
            return same
        key = name, frozenset(operands) if name in _COMMUTATIVE else operands, *parameters.values()
        if key not in self._interned:
            self._interned[key] = self.add(name, functools.partial(ELEMENTWISE[name], **parameters), operands, dtype)
        return self._interned[key]

    def where(self, condition: Node, yes: Node, no: Node) -> Node:
        return self.scalar("select_n", condition, no, yes)

    def each(self, name: str, *operands: np.ndarray, **parameters: Any) -> np.ndarray:
        """The operation at each place of some grids, which broadcast."""
        grids = np.broadcast_arrays(*operands)
        places = zip(*(each.flat for each in grids), strict=True)
        return grid((self.scalar(name, *nodes, **parameters) for nodes in places), grids[0].shape)

"""What each of JAX's primitives does to grids of scalar nodes.

A rule takes the graph, the equation and its operands' grids. It gives the result's grid, or a list of them, or None
for a case that it does not know.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jax import lax

from jaxobc.compiler.layout import picks_by_choices
from jaxobc.compiler.unrolling import algebra
from jaxobc.compiler.unrolling.graph import ELEMENTWISE, Graph, Node, grid

Rule = Callable[..., Any]
Grid = np.ndarray


def _shape(equation: Any) -> tuple[int, ...]:
    return equation.outvars[0].aval.shape


def _dtype(equation: Any) -> np.dtype:
    return equation.outvars[0].aval.dtype


def constants(graph: Graph, array: np.ndarray) -> Grid:
    return grid(map(graph.constant, array.flat), array.shape)


def _elementwise(graph: Graph, equation: Any, *operands: Grid) -> Grid | None:
    if equation.params.get("accuracy") or equation.params.get("out_dtype"):
        return None
    if np.broadcast_shapes(*(each.shape for each in operands)) != _shape(equation):  # a cast to another width
        return None
    parameters = {name: equation.params[name] for name in ("y", "new_dtype") if name in equation.params}
    return graph.each(equation.primitive.name, *operands, **parameters)


def _varied(graph: Graph, equation: Any, operand: Grid) -> Grid:
    """Under shard_map, a value is marked to vary between devices. A constant need not be."""
    mark = functools.partial(equation.primitive.bind, **equation.params)
    marked = (
        each if each.constant is not None else graph.add("cast", mark, [each], each.dtype) for each in operand.flat
    )
    return grid(marked, operand.shape)


def _iota(graph: Graph, equation: Any) -> Grid:
    return constants(graph, np.indices(_shape(equation), _dtype(equation))[equation.params["dimension"]])


def _broadcast(graph: Graph, equation: Any, operand: Grid) -> Grid:
    shape = _shape(equation)
    kept = equation.params["broadcast_dimensions"]
    added = tuple(axis for axis in range(len(shape)) if axis not in kept)
    return np.broadcast_to(np.expand_dims(operand.transpose(np.argsort(kept)), added), shape)


def _reshape(graph: Graph, equation: Any, operand: Grid) -> Grid:
    order = equation.params.get("dimensions") if equation.primitive.name == "reshape" else None
    return (operand if order is None else operand.transpose(order)).reshape(_shape(equation))


def _window(array: Grid, slices: Iterable[slice]) -> Grid:
    """A view, even of a grid with no axes."""
    index: Any = (*slices, ...)
    return array[index]


def _slice(graph: Graph, equation: Any, operand: Grid) -> Grid:
    strides = equation.params["strides"] or [1] * operand.ndim
    return _window(operand, map(slice, equation.params["start_indices"], equation.params["limit_indices"], strides))


def _split(graph: Graph, equation: Any, operand: Grid) -> list[Grid]:
    return np.split(operand, np.cumsum(equation.params["sizes"])[:-1], equation.params["axis"])


def _unstack(graph: Graph, equation: Any, operand: Grid) -> list[Grid]:
    rows = np.moveaxis(operand, equation.params["axis"], 0)
    return [rows[i, ...] for i in range(len(rows))]


def _pad(graph: Graph, equation: Any, operand: Grid, filler: Grid) -> Grid | None:
    padding = equation.params["padding_config"]
    if any(min(each) < 0 for each in padding):
        return None
    padded = np.full(_shape(equation), filler.item())
    places = [
        slice(low, length - high, gap + 1) for (low, high, gap), length in zip(padding, padded.shape, strict=True)
    ]
    _window(padded, places)[...] = operand
    return padded


def _picked(graph: Graph, array: Any, starts: list[Node], offsets: list[int], sizes: list[int]) -> Node:
    """An entry of a window whose start is moved into range. A start that is not known chooses among all that fit."""
    if not starts:
        return array.item()
    start = starts[0]
    last = len(array) - sizes[0]

    def at(place: int) -> Node:
        return _picked(graph, array[place + offsets[0], ...], starts[1:], offsets[1:], sizes[1:])

    if start.constant is not None:
        return at(min(max(int(start.constant), 0), last))
    chosen = at(0)
    for place in range(1, last + 1):
        chosen = graph.where(graph.scalar("ge", start, start.like(place)), at(place), chosen)
    return chosen


def _can_pick(equation: Any, operand: Grid, starts: Grid, axis: int) -> bool:
    """Whether to index an axis by `_picked`. The type of the starts must name every place along every axis."""
    if max(operand.shape) > np.iinfo(starts.flat[0].dtype).max:
        return False
    are_known = all(start.constant is not None for start in starts.flat)
    vary = any(start.varies for start in starts.flat)
    return are_known or picks_by_choices(math.prod(_shape(equation)), operand.shape[axis], vary)


def _dynamic_slice(graph: Graph, equation: Any, operand: Grid, *starts: Grid) -> Grid | None:
    if not all(_can_pick(equation, operand, start, axis) for axis, start in enumerate(starts)):
        return None
    shape = _shape(equation)
    corner = [each.item() for each in starts]
    return grid((_picked(graph, operand, corner, [*offsets], [*shape]) for offsets in np.ndindex(shape)), shape)


def _gather(graph: Graph, equation: Any, operand: Grid, indices: Grid) -> Grid | None:
    """As https://openxla.org/stablehlo/spec#gather defines it."""
    numbers = equation.params["dimension_numbers"]
    indexed = enumerate(numbers.start_index_map)
    if not all(_can_pick(equation, operand, indices[..., k], axis) for k, axis in indexed):
        return None
    sizes = [*equation.params["slice_sizes"]]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    window_axes = [axis for axis in range(operand.ndim) if axis not in dropped]
    index = indices.flat[0].like

    def entry(place: tuple[int, ...]) -> Node:
        batch = tuple(each for axis, each in enumerate(place) if axis not in numbers.offset_dims)
        starts = [index(0)] * operand.ndim
        offsets = [0] * operand.ndim
        for axis, start in zip(numbers.start_index_map, indices[batch], strict=True):
            starts[axis] = start
        for axis, source in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
            starts[axis] = index(batch[source])
        for axis, source in zip(window_axes, numbers.offset_dims, strict=True):
            offsets[axis] = place[source]
        picked = _picked(graph, operand, starts, offsets, sizes)
        if equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
            filler = picked.like(equation.params["fill_value"])
            for start, length, size in zip(starts, operand.shape, sizes, strict=True):
                picked = graph.where(graph.scalar("ge", start, index(0)), picked, filler)
                picked = graph.where(graph.scalar("le", start, index(length - size)), picked, filler)
        return picked

    return grid(map(entry, np.ndindex(_shape(equation))), _shape(equation))


def _as_rows(operand: Grid, axes: tuple[int, ...]) -> Grid:
    """A row of the entries along these axes, for each place along the others."""
    moved = np.moveaxis(operand, axes, range(-len(axes), 0))
    return moved.reshape(-1, math.prod(operand.shape[axis] for axis in axes))


def _reduction(name: str, graph: Graph, equation: Any, operand: Grid) -> Grid:
    rows = _as_rows(operand, equation.params["axes"])
    return grid((functools.reduce(functools.partial(graph.scalar, name), row) for row in rows), _shape(equation))


def _extreme(comparison: str, graph: Graph, equation: Any, operand: Grid) -> Grid:
    rows = _as_rows(operand, equation.params["axes"])
    return grid((algebra.first_extreme(row, comparison, _dtype(equation)) for row in rows), _shape(equation))


def _cumsum(graph: Graph, equation: Any, operand: Grid) -> Grid:
    backwards = (equation.params["axis"],) if equation.params["reverse"] else ()
    return np.flip(np.flip(operand, backwards).cumsum(equation.params["axis"]), backwards)


def _dot_general(graph: Graph, equation: Any, left: Grid, right: Grid) -> Grid | None:
    if not left.flat[0].dtype == right.flat[0].dtype == _dtype(equation) != np.dtype(bool):
        return None

    def as_stack(operand: Grid, summed: Any, batch: Any) -> Grid:
        free = [axis for axis in range(operand.ndim) if axis not in (*summed, *batch)]
        lengths = (math.prod(operand.shape[axis] for axis in axes) for axes in (batch, free, summed))
        return operand.transpose(*batch, *free, *summed).reshape(*lengths)

    lefts, rights = map(as_stack, (left, right), *equation.params["dimension_numbers"])
    return np.stack([*map(algebra.product, lefts, rights.swapaxes(1, 2))]).reshape(_shape(equation))


def _matrices(stack: Grid) -> Grid:
    return stack.reshape(-1, *stack.shape[-2:])


def _cholesky(graph: Graph, equation: Any, operand: Grid) -> Grid:
    return np.stack([*map(algebra.cholesky, _matrices(operand))]).reshape(operand.shape)


def _lu(graph: Graph, equation: Any, operand: Grid) -> list[Grid]:
    parts = zip(*map(algebra.lu, _matrices(operand)), strict=True)
    return [np.stack(each).reshape(result.aval.shape) for each, result in zip(parts, equation.outvars, strict=True)]


def _triangular_solve(graph: Graph, equation: Any, triangles: Grid, sides: Grid) -> Grid:
    on_left = equation.params["left_side"]
    transposes = equation.params["transpose_a"] == on_left
    order = 1 if equation.params["lower"] != transposes else -1  # an upper triangle is a lower one, backwards

    def solved(a: Grid, b: Grid) -> Grid:
        lower = (a.T if transposes else a)[::order, ::order]
        x = algebra.solve_lower(lower, (b if on_left else b.T)[::order], equation.params["unit_diagonal"])[::order]
        return x if on_left else x.T

    return np.stack([*map(solved, _matrices(triangles), _matrices(sides))]).reshape(sides.shape)


MOVES: dict[str, Rule] = {
    "iota": _iota,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "copy": _reshape,
    "stop_gradient": _reshape,
    "pvary": _varied,
    "slice": _slice,
    "split": _split,
    "unstack": _unstack,
    "pad": _pad,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "transpose": lambda _, equation, operand: operand.transpose(equation.params["permutation"]),
    "rev": lambda _, equation, operand: np.flip(operand, equation.params["dimensions"]),
    "tile": lambda _, equation, operand: np.tile(operand, equation.params["reps"]),
    "stack": lambda _, equation, *operands: np.stack(operands, equation.params["axis"]),
    "concatenate": lambda _, equation, *operands: np.concatenate(operands, equation.params["dimension"]),
}
"""The primitives that only rearrange entries."""

_REDUCED = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or"}

COMBINES: dict[str, Rule] = {
    **{f"reduce_{name}": functools.partial(_reduction, step) for name, step in _REDUCED.items()},
    "argmin": functools.partial(_extreme, "lt"),
    "argmax": functools.partial(_extreme, "gt"),
    "cumsum": _cumsum,
    "dot_general": _dot_general,
    "cholesky": _cholesky,
    "lu": _lu,
    "triangular_solve": _triangular_solve,
}
"""The primitives that combine the entries of an array. On short axes ``vmap`` makes them slow."""

RULES: dict[str, Rule] = MOVES | COMBINES | {"add_any": lambda graph, _, a, b: graph.each("add", a, b)}
RULES |= dict.fromkeys(ELEMENTWISE, _elementwise)

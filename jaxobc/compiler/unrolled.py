"""Tensors held as a grid of separate scalars.

Under ``vmap`` a stacked (batch, D, D) array is slow when D is small. An `Unrolled` tensor keeps each entry
as its own scalar, so ``vmap`` makes each a vector over the batch and XLA emits long elementwise loops.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.base.types import T, Tensor


def is_constant(entry: Any, value: float) -> bool:
    return type(entry) is float and entry == value


def _add(a: Any, b: Any) -> Any:
    return b if is_constant(a, 0) else a if is_constant(b, 0) else a + b


def _subtract(a: Any, b: Any) -> Any:
    return a if is_constant(b, 0) else -b if is_constant(a, 0) else a - b


def _multiply(a: Any, b: Any) -> Any:
    return (
        0.0 if is_constant(a, 0) or is_constant(b, 0) else b if is_constant(a, 1) else a if is_constant(b, 1) else a * b
    )


def _divide(a: Any, b: Any) -> Any:
    return a if is_constant(a, 0) or is_constant(b, 1) else a / b


def _operator(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Tensor]:
    return lambda *operands: apply(function, *(operands[::-1] if reflected else operands))


@jax.tree_util.register_pytree_node_class
class Unrolled:
    """A tensor held as a NumPy grid of JAX scalars. A Python 0.0 or 1.0 is structural and costs nothing."""

    __array_ufunc__ = None

    def __init__(self, entries: np.ndarray) -> None:
        self.entries = entries

    def tree_flatten(self) -> tuple[list[Any], Any]:
        constants = tuple(entry if type(entry) is float else None for entry in self.entries.flat)
        return [entry for entry in self.entries.flat if type(entry) is not float], (self.shape, constants)

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: Sequence[Any]) -> Self:
        (shape, constants), rest = structure, iter(leaves)
        return cls(grid([next(rest) if constant is None else constant for constant in constants], shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def ndim(self) -> int:
        return self.entries.ndim

    @property
    def dtype(self) -> np.dtype:
        return jnp.result_type(*self.entries.flat)

    @property
    def mT(self) -> "Unrolled":
        return self.swapaxes(-1, -2)

    def swapaxes(self, first: int, second: int) -> "Unrolled":
        return Unrolled(self.entries.swapaxes(first, second))

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        return _wrap(self.entries[index])

    def reshape(self, *shape: int) -> Tensor:
        return _wrap(self.entries.reshape(shape))

    def _reduce(self, function: Callable[..., Any], axis: int | None, keepdims: bool) -> Tensor:
        entries, axis = (self.entries.ravel(), 0) if axis is None else (self.entries, axis)
        reduced = functools.reduce(functools.partial(apply, function), Unrolled(np.moveaxis(entries, axis, 0)))
        return Unrolled(np.expand_dims(entries_of(reduced), axis)) if keepdims else reduced

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduce(_add, axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduce(jnp.maximum, axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduce(jnp.minimum, axis, keepdims)

    def all(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduce(operator.and_, axis, keepdims)

    __add__, __radd__ = _operator(_add), _operator(_add, reflected=True)
    __sub__, __rsub__ = _operator(_subtract), _operator(_subtract, reflected=True)
    __mul__, __rmul__ = _operator(_multiply), _operator(_multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(_divide), _operator(_divide, reflected=True)
    __and__, __rand__ = _operator(operator.and_), _operator(operator.and_, reflected=True)
    __or__, __ror__ = _operator(operator.or_), _operator(operator.or_, reflected=True)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __neg__, __abs__, __invert__ = _operator(operator.neg), _operator(abs), _operator(jnp.logical_not)


def grid(entries: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    """An object array of the entries, made without letting NumPy look inside them."""
    return np.fromiter(entries, object, len(entries)).reshape(shape)


def _wrap(entries: Any) -> Tensor:
    if not isinstance(entries, np.ndarray):
        return entries
    return Unrolled(entries) if entries.ndim else entries.item()


def entries_of(tensor: Tensor) -> np.ndarray:
    """The grid of scalars of a tensor in either form. Entries of a NumPy array become constants."""
    if isinstance(tensor, Unrolled):
        return tensor.entries
    if isinstance(tensor, np.ndarray):
        return tensor.astype(object)
    return grid(_scalars(tensor), np.shape(tensor))


def _scalars(array: Any) -> list[Any]:
    if np.ndim(array) == 0:
        return [array]
    rows = (jax.lax.index_in_dim(array, i, keepdims=False) for i in range(len(array)))
    return [scalar for row in rows for scalar in _scalars(row)]


def is_unrolled(tensor: Any) -> bool:
    return isinstance(tensor, Unrolled)


def unroll(tree: T) -> T:
    """Split every array of a pytree into its scalars."""
    return jax.tree.map(lambda leaf: _wrap(entries_of(leaf)), tree, is_leaf=is_unrolled)


def apply(function: Callable[..., Any], *operands: Tensor) -> Tensor:
    """Apply an elementwise function, with broadcasting. The result is unrolled if any operand is."""
    if not any(map(is_unrolled, operands)):
        return function(*operands)
    together = np.broadcast(*map(entries_of, operands))
    results: dict[tuple[int, ...], Any] = {}  # broadcast and symmetric entries are traced once
    values = []
    for arguments in together if len(operands) > 1 else ((entry,) for entry in operands[0].entries.flat):
        identity = tuple(map(id, arguments))
        if identity not in results:
            results[identity] = function(*arguments)
        values.append(results[identity])
    return Unrolled(grid(values, together.shape))


def _select(condition: Any, a: Any, b: Any) -> Any:
    if type(condition) is bool:
        return a if condition else b
    return a if type(a) is float and is_constant(b, a) else jnp.where(condition, a, b)


def elementwise(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """Extend an elementwise function of arrays to tensors."""
    return functools.wraps(function)(functools.partial(apply, function))


where = elementwise(_select)

"""A call to Python that takes NumPy arrays as XLA holds them.

``jax.pure_callback`` first puts its arguments on a device. A large one is then copied by XLA's thread pool, which on
one core has no thread but the one that waits for the copy.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

_call = Primitive("jaxobc_callback")
_call.def_impl(lambda *arrays, callback, shape: jnp.asarray(callback(*map(np.asarray, arrays))))
_call.def_abstract_eval(lambda *_, callback, shape: jax.core.ShapedArray(shape, np.int32))


def label_from_python(callback: Callable[..., np.ndarray], *arrays: Any) -> Array:
    """A pure function's int32 scalar. Each ``vmap`` gives it and every argument a first axis, of length 1 if shared."""
    return _call.bind(*arrays, callback=callback, shape=())


@dataclasses.dataclass(frozen=True)
class _InWords:
    """A function's floats as the int32 words of their bytes. A thread of XLA's may not know that x64 is on."""

    callback: Callable[..., np.ndarray]
    dtype: str

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.callback(*arrays), self.dtype)[..., None].view(np.int32)


def floats_from_python(callback: Callable[..., np.ndarray], size: int, dtype: np.dtype, *arrays: Any) -> Array:
    """As `label_from_python`, for a vector of so many floats."""
    words = _call.bind(*arrays, callback=_InWords(callback, dtype.name), shape=(size, dtype.itemsize // 4))
    return jax.lax.bitcast_convert_type(words, dtype).reshape(size)


def _batched(arrays: Any, axes: Any, *, callback: Any, shape: tuple[int, ...]) -> tuple[Array, int]:
    pairs = zip(arrays, axes, strict=True)
    arrays = [jnp.expand_dims(each, 0) if axis is None else jnp.moveaxis(each, axis, 0) for each, axis in pairs]
    (size,) = np.broadcast_shapes(*(each.shape[:1] for each in arrays))
    return _call.bind(*arrays, callback=callback, shape=(size, *shape)), 0


def _in_tuple(callback: Any, *arrays: np.ndarray) -> tuple[np.ndarray]:
    return (callback(*arrays),)


def _lowered(context: Any, *operands: Any, callback: Any, shape: tuple[int, ...]) -> Any:
    call = functools.partial(_in_tuple, callback)
    arguments = context, call, None, operands, context.avals_in, context.avals_out
    return mlir.emit_python_callback(*arguments, has_side_effect=False, returns_token=False)[0]


batching.primitive_batchers[_call] = _batched
mlir.register_lowering(_call, _lowered, cacheable=False)

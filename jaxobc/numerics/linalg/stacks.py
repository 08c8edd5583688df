"""How a function of matrices runs on a stack of them: by the device's library, or by `stack_last`.

A batched LAPACK call can deadlock on a CPU, as `compiler.lapack` explains. So there LAPACK takes one matrix at a
time, under ``vmap`` too, whatever layout was planned.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxobc.compiler import layout
from jaxobc.compiler.definitions import defined_as
from jaxobc.compiler.meshes import with_automatic_axes

_USUAL = layout.Loops()


def _longest_side(*operands: Array) -> int:
    return max(max(each.shape[-2:]) for each in operands)


def with_loops(
    definition: Callable[..., Array] | None,
    plain: Callable[..., Array],
    looped: Callable[..., Array],
    *,
    on_cpu: layout.Loops = _USUAL,
    on_accelerator: bool = True,
    solver: Callable[..., Array] | None = None,
    side_of: Callable[..., int] = _longest_side,
) -> Callable[..., Array]:
    """`plain` on stacks of matrices, or its `stack_last` form where `layout` says, counting the axes of ``vmap``.

    An operand that ``vmap`` leaves alone makes one large product of the rest, unless a batch of matrices is solved
    with. On a CPU large ones go to `solver` one by one. The result must not be differentiated.

    Args:
        definition: What the unrolling pass reads in place of both; None to leave them whole.
    """

    def along_stack(*operands: Array) -> Array:
        # Reversing all axes puts that of the outermost vmap last, where `batch_last` has it already.
        result = looped(*(each.mT.T.reshape(*each.shape[-2:], -1) for each in operands))
        return result.reshape(result.shape[:2] + operands[0].shape[-3::-1]).T.mT

    def one_by_one(lower: Array, b: Array) -> Array:
        assert solver is not None
        pairs = [each.reshape(-1, *each.shape[-2:]) for each in (lower, b)]
        return jax.lax.map(lambda pair: solver(*pair), pairs).reshape(b.shape)

    def by_layout(*operands: Array) -> Array:
        batch, *others = {each.shape[:-2] for each in operands}
        if others or min(each.size for each in operands) == 0:
            return plain(*operands)
        if layout.is_looped(math.prod(batch), side_of(*operands), on_cpu, on_accelerator):
            return along_stack(*operands)
        return jax.lax.platform_dependent(*operands, cpu=one_by_one, default=plain) if solver else plain(*operands)

    chosen = jax.custom_batching.custom_vmap(defined_as(definition)(by_layout) if definition else by_layout)

    @chosen.def_vmap
    def _(size: int, batched: list[bool], *operands: Array) -> tuple[Array, bool]:
        if not any(batched):  # only tangents are, where JAX has dropped a derivative rule: see `compiler.sealing`
            return plain(*operands), False
        axes = [0 if each else None for each in batched]
        if all(batched) or (solver and batched[0]):
            return chosen(*jax.vmap(lambda *each: each, axes)(*operands)), True
        return jax.vmap(plain, axes)(*operands), True

    return functools.partial(with_automatic_axes, jax.jit(chosen))


def by_library(function: Callable[[Array], Any], has_batched_kernel: bool = True) -> Callable[[Array], Any]:
    """Extend a function of one matrix to stacks. The result must not be differentiated.

    Without a batched kernel of small workspace, an accelerator too takes the matrices one at a time.
    """
    one_by_one = functools.partial(jax.lax.map, function)

    def each_matrix(matrices: Array) -> Any:
        batch = matrices.shape[:-2]
        flat = matrices.reshape(-1, *matrices.shape[-2:])
        if len(flat) == 1:
            results = jax.vmap(function)(flat)
        elif has_batched_kernel:
            results = jax.lax.platform_dependent(flat, cpu=one_by_one, default=jax.vmap(function))
        else:
            results = one_by_one(flat)
        return jax.tree.map(lambda result: result.reshape(batch + result.shape[1:]), results)

    stacked = jax.custom_batching.custom_vmap(each_matrix)

    @stacked.def_vmap
    def _(size: int, batched: list[bool], matrices: Array) -> tuple[Any, Any]:
        results = (stacked if batched[0] else each_matrix)(matrices)
        return results, jax.tree.map(lambda _: batched[0], results)

    return functools.partial(with_automatic_axes, jax.jit(stacked))

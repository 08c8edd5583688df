"""A call that keeps the derivative rules within it until a second derivative comes.

In reverse mode, JAX 0.10 drops every ``custom_jvp`` rule from the forward half of a ``scan``, as it hoists what is
constant. A second derivative then silently differentiates the bodies. It cannot see into a primitive of ours.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxobc.base.types import T, is_float
from jaxobc.compiler.jaxprs import leaves_at
from jaxobc.compiler.programs import traced_afresh


def sealed(function: Callable[..., T], *arguments: Any) -> T:
    """``function(*arguments)``, for a derivative rule to compute from its primals. It cannot be transposed."""
    program, structure = traced_afresh(function, *arguments)
    operands = [*program.free, *jax.tree.leaves(arguments)]
    body = jax.make_jaxpr(program.code.run)(*operands)
    return structure.unflatten(_sealed.bind(*operands, body=body))


def _opened(*operands: Any, body: Any) -> list[Any]:
    return jaxpr_as_fun(body)(*operands)


def _pushed(primals: Sequence[Any], tangents: Sequence[Any], *, body: Any) -> tuple[list[Any], list[Any]]:
    places = tuple(i for i, step in enumerate(tangents) if is_float(primals[i]) and not isinstance(step, ad.Zero))
    leaves, rebuilt = leaves_at([*primals], places)
    return jax.jvp(lambda moved: _opened(*rebuilt(moved), body=body), (leaves,), ([tangents[i] for i in places],))


def _mapped(operands: Sequence[Any], axes: Sequence[Any], *, body: Any) -> tuple[list[Any], list[int | None]]:
    """Each result has the batch where it would unsealed, since JAX takes a rule and its function to agree on that."""
    found: list[int | None] = []

    def probed(*each: Any) -> list[Any]:
        results = _opened(*each, body=body)
        _probe.bind(*results, *each, report=lambda places: found.extend(places[: len(results)]))
        return results

    pairs = zip(sealed(jax.vmap(probed, tuple(axes)), *operands), found, strict=True)
    return [result[0] if axis is None else jnp.moveaxis(result, 0, axis) for result, axis in pairs], found


def _reported(_: Sequence[Any], axes: Sequence[Any], *, report: Callable[..., None]) -> tuple[list[Any], list[Any]]:
    report(axes)
    return [], []


_probe = Primitive("jaxobc_batch_axes")
_probe.multiple_results = True
batching.primitive_batchers[_probe] = _reported

_sealed = Primitive("jaxobc_sealed")
_sealed.multiple_results = True
_sealed.def_impl(_opened)
_sealed.def_effectful_abstract_eval(lambda *_, body: (body.out_avals, body.effects))
ad.primitive_jvps[_sealed] = _pushed
batching.primitive_batchers[_sealed] = _mapped
mlir.register_lowering(_sealed, mlir.lower_fun(_opened))

"""Batched LAPACK calls in users' code, rewritten as loops.

On a CPU, jaxlib 0.10 spreads a batched call over its thread pool and blocks a pool thread while it waits. As many
concurrent calls as there are cores therefore deadlock. The library's own algebra never makes such a call.
"""

import math
from collections.abc import Callable
from typing import Any

import jax

from jaxobc.base.types import T
from jaxobc.compiler.jaxprs import is_jaxpr, opened
from jaxobc.compiler.programs import Code, Program, traced_afresh

# The rank of each primitive's first operand, past its batch axes.
_RANKS = dict.fromkeys(("cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu"), 2)
_RANKS |= dict.fromkeys(("ormqr", "qr", "schur", "svd", "triangular_solve", "tridiagonal"), 2)
_RANKS["tridiagonal_solve"] = 1


def _looped(equation: Any, batch: tuple[int, ...]) -> Any:
    def one(operands: list[Any]) -> Any:
        return equation.primitive.bind(*operands, **equation.params)

    def loop(*operands: Any) -> Any:
        results = jax.lax.map(one, [each.reshape(math.prod(batch), *each.shape[len(batch) :]) for each in operands])
        return jax.tree.map(lambda each: each.reshape(*batch, *each.shape[1:]), results)

    (call,) = jax.make_jaxpr(jax.jit(loop))(*(variable.aval for variable in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _rewritten(jaxpr: Any) -> Any:
    """The very same object where there is nothing to rewrite."""

    def of(equation: Any) -> Any:
        if rank := _RANKS.get(equation.primitive.name):
            batch = equation.invars[0].aval.shape[:-rank]
            return _looped(equation, batch) if math.prod(batch) > 1 else equation
        inner = {
            name: jax.tree.map(lambda each: _rewritten(each) if is_jaxpr(each) else each, value)
            for name, value in equation.params.items()
            if any(map(is_jaxpr, jax.tree.leaves(value))) and not equation.params.get("branches_platforms")
        }
        unchanged = _same(inner, {name: equation.params[name] for name in inner})
        return equation if unchanged else equation.replace(params=equation.params | inner)

    old = opened(jaxpr)
    if _same(equations := [*map(of, old.eqns)], old.eqns):
        return jaxpr
    return old.replace(eqns=equations) if old is jaxpr else jaxpr.replace(jaxpr=old.replace(eqns=equations))


def _same(one: Any, other: Any) -> bool:
    return all(a is b for a, b in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True))


def without_batched_lapack(function: Callable[..., T], *arguments: Any) -> T:
    """``function(*arguments)``, with LAPACK given one matrix at a time."""
    program, structure = traced_afresh(function, *arguments)
    rewritten = Program(program.free, Code(_rewritten(program.code.jaxpr), program.code.constants))
    return structure.unflatten(rewritten(*jax.tree.leaves(arguments)))

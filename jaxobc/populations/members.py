"""Several populations or models: a tuple of any kinds, or a stack, which is one with a leading axis on every leaf.

A leaf that is common to a stack's members, as the rows of conditional populations are, may have length 1 there.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect, expect_match
from jaxobc.base.functions import is_library_type
from jaxobc.base.things import GivenTotal, Thing, holds_users_thing, wrapped
from jaxobc.base.types import Data, map_floats
from jaxobc.compiler.batching import each_of
from jaxobc.populations.conditional import with_one_copy_of_rows
from jaxobc.protocols import Population

Members = Any

OTHER_ROWS = (
    "A conditional population has no density of x, so it mixes only with other conditional populations of the same "
    "rows. Give them all one X. To compare it with another family, score both classifiers under one of them."
)


def stacked(members: Members) -> Members:
    """A stack, if they are of one kind and shape."""
    if not isinstance(members, tuple):
        return members
    forms = {(jax.tree.structure(each), *map(np.shape, jax.tree.leaves(each))) for each in members}
    return members if len(forms) > 1 else jax.tree.map(lambda *leaves: jnp.array(leaves), *members)


def count_of(members: Members) -> int:
    return len(members) if isinstance(members, tuple) else max(map(len, jax.tree.leaves(members)))


def member_of(members: Members, index: Any) -> Any:
    """One member. If they are a stack the index may be traced, and a vector of indices gives a stack."""
    if isinstance(members, tuple):
        return members[index]
    count = count_of(members)

    def part(leaf: Array) -> Array:
        if len(leaf) == count:
            return leaf[index]
        return leaf if np.ndim(index) else leaf[0]

    return jax.tree.map(part, members)


def _by_own_leaves(function: Callable[[Any], Any], stack: Members) -> tuple[Callable[[Any], Any], list[Any]]:
    """A function of a member, rewritten to take only the leaves that differ between members; and those leaves."""
    leaves, structure = jax.tree.flatten(stack)
    count = count_of(stack)

    def of_own(own: list[Any]) -> Any:
        pairs = zip(own, leaves, strict=True)
        return function(jax.tree.unflatten(structure, [leaf[0] if mine is None else mine for mine, leaf in pairs]))

    return of_own, [leaf if len(leaf) == count else None for leaf in leaves]


def abstract_member(members: Members) -> Any:
    """A thing with a member's structure and shapes, to ask for its classes or space."""
    if isinstance(members, tuple):
        return members[0]
    if not holds_users_thing(members):  # the library's read their shapes from the end
        return members
    return jax.tree.map(lambda leaf: np.broadcast_to(0.0, leaf.shape[1:]), members)


def for_each(members: Members, function: Callable[[Any], Any]) -> Members:
    """A function of each member: stacked if the results are alike, as arrays of one shape are, and else a tuple."""
    members = stacked(members)
    if isinstance(members, tuple):
        return stacked(tuple(map(function, members)))
    return each_of(*_by_own_leaves(function, members))


def map_members(members: Members, function: Callable[[Any], Any]) -> Members:
    """`for_each`, but a tuple gives a tuple."""
    results = for_each(members, function)
    return tuple(member_of(results, i) for i in range(len(members))) if isinstance(members, tuple) else results


def _lengths(thing: Thing) -> set[tuple[int, ...]]:
    """The lengths of its leaves' leading axes. The single copy of rows that a stack shares is not counted."""
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(thing)}
    return (lengths - {(1,)} or lengths) if isinstance(thing, Population) and wrapped(thing).has_rows() else lengths


def as_members(name: str, given: Any, kind: type[Thing]) -> Members:
    """A checked list, as a tuple in one precision, or a checked stack."""
    word = kind.__name__.lower()
    if isinstance(given, kind) and len(lengths := _lengths(given)) == 1:
        cannot_tell = not (is_library_type(type(given)) or hasattr(given, "c"))
        is_stack = lengths not in ({()}, {(0,)}) and (cannot_tell or wrapped(given).is_batch())
        if is_stack and not wrapped(jax.eval_shape(lambda each: member_of(each, 0), given)).is_batch():
            return given
    if not (isinstance(given, Sequence) and given and all(isinstance(each, kind) for each in given)):
        raise ValueError(f"{name} must be a list of {word}s, or a stack of them such as jax.vmap returns.")
    first = given[0]
    for place, each in enumerate(given):
        label = f"{name}[{place}]"
        expect_match(label, expect(label, each, kind), f"{name}[0]", first)
        expect_match(f"{name}[0]", first, label, each)  # a density of counts and one of reals cannot be added
    dtype = checks.float_dtype(*given)
    return tuple(each if each.dtype == dtype else map_floats(lambda x: x.astype(dtype), each) for each in given)


def as_stack(populations: Members) -> Members:
    """`stacked`, for populations that have to be alike."""
    if isinstance(stack := stacked(populations), tuple):
        raise ValueError(
            "The populations must be of one kind and shape, and any chains of them of one length. For Gaussian ones, "
            "give every cov in the same form; for conditional ones, the same logits function and the same X."
        )
    return stack


def as_member_weights(weights: Data, members: Members) -> Array:
    """Checked probabilities of the members, from relative ones. Equal by default."""
    count = count_of(members)
    dtype = checks.float_dtype(members)
    weights = np.ones(count) if weights is None else checks.numbers("weights", weights)
    checks.shaped("weights", weights, (count,), "one for each member")
    ok = checks.non_negative("weights", weights, dtype)
    ok &= checks.require(weights.sum() > 0, "weights must not all be 0.")
    return checks.cast(weights / weights.sum(), dtype, ok)


def marginal_members(members: Members, features: Array) -> Members:
    if isinstance(members, tuple):
        return tuple(member.marginal(features) for member in members)
    marginal, own = _by_own_leaves(lambda member: member.marginal(features), members)
    return jax.vmap(marginal)(own)


def distinct(members: Members) -> Sequence[Any]:
    """The members, to ask of their structure. Those of a stack are alike, so it stands for them all."""
    return members if isinstance(members, tuple) else [members]


def given_totals(members: Members) -> set[GivenTotal | None]:
    """The kinds of density among some members."""
    return {member.given_total() for member in distinct(wrapped(members))}


def have_rows(populations: Members) -> bool:
    return any(member.has_rows() for member in distinct(wrapped(populations)))


def require_same_rows(populations: Members) -> Any:
    """Require that all the populations have the same rows, or that none has any."""
    if not have_rows(populations):
        return True
    populations = jax.lax.stop_gradient(wrapped(populations))
    checks.require(all(member.has_rows() for member in distinct(populations)), OTHER_ROWS)
    first = member_of(populations, 0).support_rows()
    is_same = for_each(populations, lambda member: jnp.array_equal(member.support_rows(), first, equal_nan=True))
    return checks.require(is_same, OTHER_ROWS)


def sharing_rows(populations: Members) -> tuple[Members, Any]:
    """The populations, with one copy of any rows if they are a stack; and whether those were the same in all."""
    ok = require_same_rows(populations)
    return populations if isinstance(populations, tuple) else with_one_copy_of_rows(populations), ok

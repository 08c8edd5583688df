"""Several populations or models: a tuple of any kinds, or a stack, which is one with a leading axis on every leaf."""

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

Members = Any


def stacked(members: Members) -> Members:
    """A stack, if they are of one kind and shape."""
    if not isinstance(members, tuple):
        return members
    forms = {(jax.tree.structure(each), *map(np.shape, jax.tree.leaves(each))) for each in members}
    return members if len(forms) > 1 else jax.tree.map(lambda *leaves: jnp.array(leaves), *members)


def count_of(members: Members) -> int:
    return len(members if isinstance(members, tuple) else jax.tree.leaves(members)[0])


def member_of(members: Members, index: Any) -> Any:
    """One member. The index may be traced if they are a stack."""
    return members[index] if isinstance(members, tuple) else jax.tree.map(lambda leaf: leaf[index], members)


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
    return stacked(tuple(map(function, members))) if isinstance(members, tuple) else each_of(function, members)


def map_members(members: Members, function: Callable[[Any], Any]) -> Members:
    """`for_each`, but a tuple gives a tuple."""
    results = for_each(members, function)
    return tuple(member_of(results, i) for i in range(len(members))) if isinstance(members, tuple) else results


def as_members(name: str, given: Any, kind: type[Thing]) -> Members:
    """A checked list, as a tuple in one precision, or a checked stack."""
    word = kind.__name__.lower()
    if isinstance(given, kind) and len(lengths := {np.shape(leaf)[:1] for leaf in jax.tree.leaves(given)}) == 1:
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
    return jax.vmap(lambda member: member.marginal(features))(members)


def distinct(members: Members) -> Sequence[Any]:
    """The members, to ask of their structure. Those of a stack are alike, so it stands for them all."""
    return members if isinstance(members, tuple) else [members]


def given_totals(members: Members) -> set[GivenTotal | None]:
    """The kinds of density among some members."""
    return {member.given_total() for member in distinct(wrapped(members))}

"""The log evidences of several models, with the digits of their differences.

Each grows with the rows, while a difference may stay near 1. So many rows are weighed a run at a time, by the chain
rule, and the term that the models have in common is taken out of each run.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.compiler.batching import varying_as
from jaxobc.numerics.special import is_double
from jaxobc.numerics.sums import compensated, sample_in_runs
from jaxobc.populations.members import Members, count_of, distinct, for_each
from jaxobc.protocols import Model
from jaxobc.protocols.model import evidence_of, posterior_of

_RUN = 256  # rows, or as many as the features, so that a run costs more than a factorisation
_FEW_RUNS = 8  # so many are weighed at once


def all_keep_their_form(members: Members, sample: Sample) -> bool:
    return all(each.keeps_its_form(sample) for each in distinct(members))


def as_seen_by(member: Model, sample: Sample) -> tuple[Sample, Array | bool]:
    """The sample, and whether it rules the member out. Such a member sees no rows, and so stays a sound model."""
    if (ruled_out := member.is_ruled_out(sample)) is False:
        return sample, False
    return dataclasses.replace(sample, weights=sample.weights * jnp.where(ruled_out, 0, 1)), ruled_out


def _at_once(members: Members, sample: Sample) -> tuple[Array, Array]:
    def of_member(member: Model) -> Array:
        seen, ruled_out = as_seen_by(member, sample)
        return evidence_of(member, seen) - jnp.where(ruled_out, jnp.inf, 0)

    logs = for_each(members, of_member)
    common = jax.lax.stop_gradient(logs.max())
    return logs - common, common


def _in_runs(members: Members, runs: Sample) -> tuple[Array, Array]:
    def after(members: Members, rows: Sample) -> Members:
        return for_each(members, lambda each: posterior_of(each, as_seen_by(each, rows)[0]))

    def weigh(state: tuple[Members, Array, Array], rows: Sample) -> tuple[tuple[Members, Array, Array], None]:
        members, total, pending = state
        terms = jnp.append(*_at_once(members, rows))
        return (after(members, rows), *compensated(total, pending + terms)), None

    no_rows = jax.tree.map(lambda each: each[0], dataclasses.replace(runs, weights=jnp.zeros_like(runs.weights)))
    start = after(members, no_rows)  # the same beliefs, in the form that updates keep
    zeros = jnp.zeros(count_of(members) + 1, runs.weights.dtype)
    (_, total, _), _ = jax.lax.scan(weigh, varying_as((start, zeros, zeros), (start, runs)), runs)
    return total[:-1], total[-1]


def relative_evidences(members: Members, sample: Sample) -> tuple[Array, Array]:
    """Each member's log evidence less a common term, and that term. One that is ruled out has minus infinity."""
    length = max(_RUN, math.prod(sample.space.shape))
    if len(sample.y) <= _FEW_RUNS * length or is_double(sample.weights) or not all_keep_their_form(members, sample):
        return _at_once(members, sample)
    return _in_runs(members, sample_in_runs(sample, length))

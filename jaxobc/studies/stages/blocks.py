"""A stage for a block of trials, which are the last axis of whatever varies."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler import layout, target
from jaxobc.compiler.batch_last import stored_batch_first, vmap_last
from jaxobc.compiler.lapack import without_batched_lapack
from jaxobc.compiler.unrolling import unrolled
from jaxobc.studies.blocks import block_size, prefers_batch_last, unrolls_trial
from jaxobc.studies.design import Design, source
from jaxobc.studies.stages.traces import Stage

Marks = tuple[bool, ...]


class StageLayout(NamedTuple):
    """How a stage is run.

    Attributes:
        trials: How many at once.
        batch_last: Faster for many trials of small matrices on a CPU.
        loops_lapack: Whether users' code could make batched LAPACK calls on a CPU.
        transposes: Whether long inputs are first copied with the trials first. A CPU would else read them by strides.
    """

    trials: int
    is_unrolled: bool
    batch_last: bool
    loops_lapack: bool
    transposes: bool

    @staticmethod
    def of(study: Design, stage: Stage, devices: tuple[Any, ...], trials: int) -> "StageLayout":
        outline = stage.outline
        block = block_size(outline.footprint, source(study).dtype, outline.calls_python, devices)
        is_light = layout.is_light_work(outline.operations * trials, outline.equations)
        batch_last = prefers_batch_last(study, block) and not is_light
        is_unrolled = unrolls_trial(study) and not is_light
        transposes = target.is_cpu() and not (is_light or batch_last)
        return StageLayout(block, is_unrolled, batch_last, stage.is_users and target.is_cpu(), transposes)

    def within(self, block: int) -> "StageLayout":
        """An accelerator's block suits every stage, and so is never split."""
        return self._replace(trials=min(self.trials, block) if target.is_cpu() else block)


def over_trials(stage: Stage, own: StageLayout, reads: Marks, inputs: Any) -> list[Array]:
    """Every output, for each of the layout's trials. `reads` says which inputs vary."""
    varying = [*itertools.compress(inputs, reads)]
    common = [each for each, varies in zip(inputs, reads, strict=True) if not varies]

    def trial(common: list[Array], varying: list[Array]) -> list[Array]:
        def of_own(*leaves: Array) -> list[Array]:
            sources = iter(common), iter(leaves)
            return stage(*(next(sources[varies]) for varies in reads))

        return (unrolled(of_own) if own.is_unrolled and varying else of_own)(*varying)

    def mapped() -> list[Array]:
        if own.batch_last and varying:
            return vmap_last(trial, common, varying)
        return jax.vmap(trial, (None, -1), -1, axis_size=own.trials)(common, varying)

    return without_batched_lapack(mapped) if own.loops_lapack else mapped()


def over_block(
    stage: Stage, own: StageLayout, block: int, reads: Marks, makes: Marks, count: Array, *inputs: Array
) -> list[Array]:
    """The stage's outputs, for at least the first `count` trials. `reads` and `makes` say which values vary."""

    @jax.jit
    def part(start: Array) -> list[Array]:
        cut = functools.partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=own.trials, axis=-1)
        is_split = own.trials < block
        pieces = [cut(each) if varies and is_split else each for each, varies in zip(inputs, reads, strict=True)]
        if own.transposes:
            pieces = [stored_batch_first(x) if varies else x for x, varies in zip(pieces, reads, strict=True)]
        outputs = zip(over_trials(stage, own, reads, pieces), makes, strict=True)
        return [each if varies else each[..., 0] for each, varies in outputs]

    def store(step: Array, results: list[Array]) -> list[Array]:
        start = step.astype(np.uint32) * own.trials
        paste = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=-1)
        return [
            paste(old, new) if varies else new for old, new, varies in zip(results, part(start), makes, strict=True)
        ]

    if own.trials == block or not any(reads):
        return part(count)
    shapes = zip(stage.outline.outputs, makes, strict=True)
    empty = [jnp.zeros(shape + (block,) * varies, dtype) for (shape, dtype, _), varies in shapes]
    return jax.lax.fori_loop(np.uint32(0), (count - 1) // own.trials + 1, store, empty)

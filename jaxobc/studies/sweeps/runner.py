"""A study compiled for some devices, that turns ranges of trials into their moments."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxobc.base.sharing import Distinct
from jaxobc.studies.blocks import block_size, fixed_steps, prefers_batch_last
from jaxobc.studies.kernel import Trials, epoch_seed, run_block
from jaxobc.studies.study import Study, class_counts, parts, with_rules
from jaxobc.studies.sweeps import moments

_MAX_BLOCKS = 256  # for each device in one call
_COMPILERS = 2  # each takes up to a gigabyte, and has threads of its own


class _Plan(NamedTuple):
    """How a call runs.

    Attributes:
        block: The trials that a device runs at once.
        steps: Its blocks in every call, or None for as many as the call needs.
        batch_last: As in `run_block`.
        keeps: Whether to give the trials of each device's last block too.
    """

    block: int
    steps: int | None
    batch_last: bool
    keeps: bool


@functools.lru_cache(maxsize=64)
def _compiled(structure: Any, mesh: Mesh, plan: _Plan) -> Any:
    """A function that gives the moments of each block of `count` trials from lane `first` on.

    The study's `structure` is only a key of the cache, which bounds the compiled code that is held.
    """
    block, steps, batch_last, keeps = plan

    def shard(distinct: Distinct, counts: Array | None, seed: Array, first: Array, count: Array) -> Any:
        device = jax.lax.axis_index("trials").astype(jnp.uint32)

        @jax.jit
        def one(step: Array) -> tuple[Array, Trials | None]:
            step = step.astype(jnp.uint32)
            offsets = (step * mesh.size + device) * block + jnp.arange(block, dtype=jnp.uint32)
            # Were the seed the same in every step, XLA would compile each word of each key as a kernel of its own.
            trials = run_block(distinct.whole(), counts, jnp.where(step < count, seed, 0), first + offsets, batch_last)
            kept = jax.tree.map(lambda values: jnp.moveaxis(values, -1, 0), trials) if keeps else None
            return moments.summarise(trials, offsets < count), kept

        def store(step: Array, state: Any) -> Any:
            summary, kept = one(step)
            return jax.lax.dynamic_update_index_in_dim(state[0], summary, step, 0), kept

        summary, kept = jax.tree.map(jnp.zeros_like, one.eval_shape(count))
        table = jnp.broadcast_to(summary, (steps or _MAX_BLOCKS, *summary.shape))
        last = np.uint32(steps) if steps else (count - 1) // (block * mesh.size) + 1
        return jax.lax.fori_loop(np.uint32(0), last, store, (table, kept))

    return jax.jit(
        jax.shard_map(shard, mesh=mesh, in_specs=PartitionSpec(), out_specs=PartitionSpec("trials"), check_vma=False)
    )


def _specialised(study: Study, counts: Array | None) -> Study:
    # A user's estimator or metric may read a classifier's scores, and a refit has other counts.
    if counts is None or not all(part.allows_shortcuts for _, part in parts(study)):
        return study
    setting = jax.device_get((counts, study.loss))
    return with_rules(study, {name: rule.specialised(*setting) for name, rule in study.rules.items()})


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401 (jaxlib uses SciPy's LAPACK, which must be loaded to be found)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


def one_blas_thread(devices: tuple[Any, ...]) -> contextlib.AbstractContextManager[Any]:
    """A context for several CPU devices, whose LAPACK calls would otherwise fight over the same cores."""
    if len(devices) == 1 or devices[0].platform != "cpu":
        return contextlib.nullcontext()
    return _thread_pools().limit(limits=1, user_api="blas")


class Call(NamedTuple):
    """A call that may still be running: its number of trials, its blocks' moments, and any trials to keep."""

    trials: int
    table: Array
    kept: Trials | None


class Runner:
    """Runs any trials of one study. Nothing is compiled until the first are asked for."""

    def __init__(self, key: Array, study: Study, devices: tuple[Any, ...], keeps: bool) -> None:
        counts = class_counts(study)
        study = _specialised(study, counts)
        devices = devices[:1] if any(rule.on_host for rule in study.rules.values()) else devices
        block, distinct = block_size(study, counts, devices), Distinct.of(study)
        mesh = Mesh(np.array(devices), ("trials",))
        self._steps = fixed_steps(devices) and (1 if keeps else fixed_steps(devices))
        self.stride = block * len(devices) * (self._steps or 1)
        plan = _Plan(block, self._steps, prefers_batch_last(study, block, devices), keeps)
        self._run = _compiled(jax.tree.structure(distinct), mesh, plan)
        self._arguments = jax.device_put(jax.device_get((distinct, counts)), jax.NamedSharding(mesh, PartitionSpec()))
        self._seed = functools.cache(lambda epoch: np.asarray(epoch_seed(key, np.uint32(epoch))))

    @property
    def program(self) -> Any:
        """Equal for runners that share a compilation."""
        return self._run, tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(self._arguments))

    def lowered(self) -> Any:
        return self._run.lower(*self._arguments, self._seed(0), np.uint32(0), np.uint32(0))

    def launch(self, trials: range, keep: bool) -> Iterator[Call]:
        """Queue the calls for some trials, without waiting for them."""
        start = trials.start
        while start < trials.stop:
            epoch, first = divmod(start, 2**32)
            count = min(
                self.stride * (1 if keep or self._steps else _MAX_BLOCKS), trials.stop - start, 2**32 - first, 2**31
            )
            table, kept = self._run(*self._arguments, self._seed(epoch), np.uint32(first), np.uint32(count))
            yield Call(count, table, kept if keep else None)
            start += count


def compile_side_by_side(runners: list[Runner]) -> None:
    """Fill JAX's cache for the different programs of a grid, compiling some while the next is traced."""
    distinct = {runner.program: runner for runner in runners}
    if len(distinct) > 1:
        with ThreadPoolExecutor(_COMPILERS) as pool:
            for future in [pool.submit(runner.lowered().compile) for runner in distinct.values()]:
                future.result()


def collected(calls: list[Call]) -> tuple[np.ndarray, Trials | None]:
    """Wait for calls, and give their merged moments and their kept trials, with the trial axis first."""
    fetched = jax.device_get(calls)
    kept = [jax.tree.map(lambda values, call=call: values[: call.trials], call.kept) for call in fetched]
    table = moments.merge(np.concatenate([call.table for call in fetched]))
    return table, jax.tree.map(lambda *values: np.concatenate(values), *kept)

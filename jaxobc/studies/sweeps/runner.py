"""A study compiled for some devices, that turns ranges of trials into their moments."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxobc.base.memory import spare_maps
from jaxobc.compiler import shortcuts
from jaxobc.compiler.cache import STUDIES
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.layout import fixed_steps, sweep_options, unrolls
from jaxobc.compiler.sharing import Distinct
from jaxobc.studies.blocks import block_size, prefers_batch_last, prefers_unrolling
from jaxobc.studies.design import class_counts, parts
from jaxobc.studies.kernel import Trials, distinct_leaves, epoch_seed, run_block, traced_trial, trial_noise
from jaxobc.studies.study import Study, with_rules
from jaxobc.studies.sweeps import moments

_MAX_BLOCKS = 256  # for each device in one call
_COMPILERS = 2  # each takes up to a gigabyte, and has threads of its own
_MEASURED = 8  # programs compiled before the maps that a whole grid needs are foretold


class _Plan(NamedTuple):
    """How a call runs.

    Attributes:
        block: The trials that a device runs at once.
        steps: Its blocks in every call, or None for as many as the call needs.
        unrolled: Whether a trial's own algebra may be.
        batch_last: As in `run_block`.
        keeps: Whether to give the trials of each device's last block too.
    """

    block: int
    steps: int | None
    unrolled: bool
    batch_last: bool
    keeps: bool


def _blocks(distinct: Distinct, mesh: Mesh, plan: _Plan) -> Any:
    """A function of a study's leaves that gives the moments of each block of `count` trials from `first` on."""
    block, steps, unrolled, batch_last, keeps = plan
    platform, structure = mesh.devices.flat[0].platform, jax.tree.structure(distinct)

    def shard(leaves: list[Array], counts: Array | None, seed: Array, first: Array, count: Array) -> Any:
        study, device = jax.tree.unflatten(structure, leaves).whole(), jax.lax.axis_index("trials").astype(jnp.uint32)

        @jax.jit
        def one(step: Array) -> tuple[Array, Trials | None]:
            step = step.astype(jnp.uint32)
            offsets = (step * mesh.size + device) * block + jnp.arange(block, dtype=jnp.uint32)
            # Were the seed the same in every step, XLA would compile each word of each key as a kernel of its own.
            own = jnp.where(step < count, seed, 0)
            with unrolls(unrolled):
                trials = run_block(study, counts, own, first + offsets, platform, batch_last)
            kept = jax.tree.map(lambda values: jnp.moveaxis(values, -1, 0), trials.as_trials()) if keeps else None
            return moments.summarise(trials, offsets < count), kept

        def store(step: Array, state: Any) -> Any:
            summary, kept = one(step)
            return jax.lax.dynamic_update_index_in_dim(state[0], summary, step, 0), kept

        summary, kept = jax.tree.map(jnp.zeros_like, one.eval_shape(count))
        table = jnp.broadcast_to(summary, (steps or _MAX_BLOCKS, *summary.shape))
        last = np.uint32(steps) if steps else (count - 1) // (block * mesh.size) + 1
        return jax.lax.fori_loop(np.uint32(0), last, store, (table, kept))

    return jax.jit(
        jax.shard_map(shard, mesh=mesh, in_specs=PartitionSpec(), out_specs=PartitionSpec("trials"), check_vma=False),
        compiler_options=sweep_options(tuple(mesh.devices.flat)),
    )


class _Executable:
    """A jitted function for arguments of one type, traced and then compiled when each is first needed."""

    def __init__(self, function: Any, arguments: tuple[Any, ...]) -> None:
        # None of these refers to self, so that the compiled code is freed as soon as this is dropped.
        self.traced = traced = functools.cache(lambda: function.trace(*arguments))
        self.lowered = lowered = functools.cache(lambda: traced().lower())
        self.compiled = functools.cache(lambda: lowered().compile())

    @property
    def is_compiled(self) -> bool:
        return self.compiled.cache_info().currsize > 0


def _specialised(study: Study, counts: Array | None) -> Study:
    # A user's estimator or metric may read a classifier's scores, and a refit has other counts.
    if counts is None or not shortcuts.is_on("planes") or not all(part.allows_shortcuts for _, part in parts(study)):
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
    """Runs any trials of one study. Nothing is compiled until the first are asked for.

    Users' functions are traced at once, since the next point of a grid may change what they read.
    """

    def __init__(self, key: Array, study: Study, devices: tuple[Any, ...], keeps: bool) -> None:
        counts = class_counts(study)
        study = _specialised(study, counts)
        devices = devices[:1] if any(rule.on_host for rule in study.rules.values()) else devices
        with unrolls(unrolled := prefers_unrolling(study, devices)):
            trial, distinct = traced_trial(study), distinct_leaves(study)
            block = block_size(study, trial, devices)
            batch_last = prefers_batch_last(study, block, devices)
        mesh = Mesh(np.array(devices), ("trials",))
        steps = fixed_steps(devices)
        self._steps = 1 if steps and keeps else steps
        self.stride = block * len(devices) * (self._steps or 1)
        plan = _Plan(block, self._steps, unrolled, batch_last, keeps)
        self.trial, self.plan = trial, plan
        everywhere = jax.NamedSharding(mesh, PartitionSpec())
        self._arguments = jax.device_put(jax.device_get((distinct.leaves, counts)), everywhere)
        self._seed = functools.cache(lambda epoch: np.asarray(epoch_seed(key, np.uint32(epoch))))
        example = *self._arguments, np.zeros(2, np.uint32), np.uint32(0), np.uint32(0)
        program = trial.evaluation, repr(trial_noise(study)), mesh, plan, shortcuts.state()
        self.executable = STUDIES.get(program, lambda: _Executable(_blocks(distinct, mesh, plan), example))
        if users_code(study):
            self.executable.traced()

    def launch(self, trials: range, keep: bool) -> Iterator[Call]:
        """Queue the calls for some trials, without waiting for them."""
        start, run = trials.start, self.executable.compiled()
        while start < trials.stop:
            epoch, first = divmod(start, 2**32)
            count = min(
                self.stride * (1 if keep or self._steps else _MAX_BLOCKS), trials.stop - start, 2**32 - first, 2**31
            )
            table, kept = run(*self._arguments, self._seed(epoch), np.uint32(first), np.uint32(count))
            yield Call(count, table, kept if keep else None)
            start += count


def compile_side_by_side(runners: list[Runner]) -> None:
    """Compile the different programs of a grid, some while the next is traced. All must be held at once."""
    executables = [each for each in dict.fromkeys(runner.executable for runner in runners) if not each.is_compiled]
    if len(executables) < 2:
        return
    spare, futures = spare_maps(), list[Future[Any]]()
    with ThreadPoolExecutor(_COMPILERS) as pool:
        for each in executables:
            each.lowered()
            if (done := len(futures) - _COMPILERS + 1) > 0:
                futures[done - 1].result()
            if done >= _MEASURED and (spare - spare_maps()) / done * len(executables) > spare:
                raise ValueError(
                    f"The grid has {len(executables):,} different programs, which need more memory maps than Linux "
                    "allows. Bind its numbers to your functions with jax.tree_util.Partial, so that they share one, "
                    "or split it over several sweeps."
                )
            futures.append(pool.submit(each.compiled))
        for future in futures:
            future.result()


def collected(calls: list[Call]) -> tuple[np.ndarray, Trials | None]:
    """Wait for calls, and give their merged moments and their kept trials, with the trial axis first."""
    fetched = jax.device_get(calls)
    kept = [jax.tree.map(lambda values, call=call: values[: call.trials], call.kept) for call in fetched]
    table = moments.from_blocks(np.concatenate([call.table for call in fetched]))
    return table, jax.tree.map(lambda *values: np.concatenate(values), *kept)

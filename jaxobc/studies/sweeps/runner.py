"""Points of a grid compiled for some devices, that turn ranges of trials into their moments."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxobc.base.memory import spare_maps
from jaxobc.base.types import is_key
from jaxobc.compiler.cache import STUDIES
from jaxobc.compiler.layout import CallShape, call_shape, sweep_options
from jaxobc.compiler.programs import without_collection
from jaxobc.compiler.threads import one_thread_if
from jaxobc.studies.kernel import Kernel, Trials, epoch_seed
from jaxobc.studies.sweeps import moments
from jaxobc.studies.sweeps.points import Point

_MAX_BLOCKS = 256  # for each device in one call
_COMPILERS = 2  # each takes up to a gigabyte, and has threads of its own
_MEASURED = 8  # programs compiled before the maps that a whole grid needs are estimated


def blocks(kernel: Kernel, mesh: Mesh, shape: CallShape, keeps: bool) -> Any:
    """A function of some points' stacked arguments that gives the moments of each block of `count` trials from `first`.

    With `keeps` it gives the trials of each device's last block too. The point is the second axis of every result.
    """
    block, steps, points = shape

    def shard(arguments: Any, seed: Array, first: Array, count: Array) -> Any:
        device = jax.lax.axis_index("trials").astype(jnp.uint32)

        def at_point(step: Array, own: Any) -> tuple[Array, Trials | None]:
            offsets = (step * mesh.size + device) * block + jnp.arange(block, dtype=jnp.uint32)
            # Were the seed the same in every step, XLA would compile each word of each key as a kernel of its own.
            trials = kernel.run_block(own[0], own[1], jnp.where(step < count, seed, 0), first + offsets)
            kept = jax.tree.map(lambda values: jnp.moveaxis(values, -1, 0), trials.as_trials()) if keeps else None
            return moments.summarise(trials, offsets < count), kept

        @jax.jit
        def one(step: Array) -> tuple[Array, Trials | None]:
            step = step.astype(jnp.uint32)
            if points > 1:
                return jax.vmap(at_point, (None, 0), (0, 1))(step, arguments)
            summary, kept = at_point(step, jax.tree.map(lambda each: each[0], arguments))
            return summary[None], jax.tree.map(lambda values: values[:, None], kept)

        def store(step: Array, state: Any) -> Any:
            summary, kept = one(step)
            return jax.lax.dynamic_update_index_in_dim(state[0], summary, step, 0), kept

        summary, kept = jax.tree.map(jnp.zeros_like, one.eval_shape(count))
        table = jnp.broadcast_to(summary, (steps or _MAX_BLOCKS, *summary.shape))
        last = np.uint32(steps) if steps else (count - 1) // (block * mesh.size) + 1
        return jax.lax.fori_loop(np.uint32(0), last, store, (table, kept))

    return jax.jit(
        jax.shard_map(shard, mesh=mesh, in_specs=PartitionSpec(), out_specs=PartitionSpec("trials"), check_vma=False),
        compiler_options=sweep_options(),
    )


class _Executable:
    """A jitted function for arguments of one type, lowered and then compiled when each is first needed."""

    def __init__(self, function: Any, arguments: tuple[Any, ...]) -> None:
        # None of these refers to self, so that the compiled code is freed as soon as this is dropped.
        lowered = functools.cache(without_collection()(lambda: function.lower(*arguments)))
        self.lowered = lowered
        self.compiled = functools.cache(lambda: lowered().compile())

    @property
    def is_compiled(self) -> bool:
        return self.compiled.cache_info().currsize > 0


def one_blas_thread(devices: tuple[Any, ...]) -> contextlib.AbstractContextManager[Any]:
    """A context for several CPU devices, whose LAPACK calls would otherwise fight over the same cores."""
    return one_thread_if(len(devices) > 1 and devices[0].platform == "cpu")


class Call(NamedTuple):
    """A call that may still be running: its number of trials, its blocks' moments, and any trials to keep."""

    trials: int
    table: Array
    kept: Trials | None


def stacked_arguments(points: list[Point], count: int) -> Any:
    """The last point is repeated to make up the count."""
    padded = [point.arguments for point in points + points[-1:] * (count - len(points))]
    return jax.tree.map(lambda *each: (jnp if is_key(each[0]) else np).stack(each), *padded)


class Runner:
    """Runs any trials at some points that share a program. Nothing is compiled until the first are asked for.

    Attributes:
        places: Those of its points in the grid.
        stride: The fewest trials that keep all its devices busy.
    """

    def __init__(
        self, seeds: Callable[[int], np.ndarray], points: dict[int, Point], shape: CallShape, keeps: bool
    ) -> None:
        self.places = list(points)
        self.shape = shape
        self._seeds = seeds
        first = next(iter(points.values()))
        mesh = Mesh(np.array(first.devices), ("trials",))
        self.stride = shape.block * mesh.size * (shape.steps or 1)
        arguments = stacked_arguments(list(points.values()), shape.points)
        self._arguments = jax.device_put(arguments, jax.NamedSharding(mesh, PartitionSpec()))
        example = self._arguments, np.zeros(2, np.uint32), np.uint32(0), np.uint32(0)
        self.executable = STUDIES.get(
            (first.program, shape, keeps), lambda: _Executable(blocks(first.kernel, mesh, shape, keeps), example)
        )

    def launch(self, trials: range, keep: bool) -> Iterator[Call]:
        """Queue the calls for some trials, without waiting for them."""
        start = trials.start
        run = self.executable.compiled()
        most = self.stride * (1 if keep or self.shape.steps else _MAX_BLOCKS)
        while start < trials.stop:
            epoch, first = divmod(start, 2**32)
            count = min(most, trials.stop - start, 2**32 - first, 2**31)
            table, kept = run(self._arguments, self._seeds(epoch), np.uint32(first), np.uint32(count))
            yield Call(count, table, kept if keep else None)
            start += count


def runners_for(key: Array, points: list[Point], trials: int, keeps: bool) -> list[Runner]:
    """For this process to run about so many trials at each point. An accelerator takes several points in a call."""
    seeds = functools.cache(lambda epoch: np.asarray(epoch_seed(key, np.uint32(epoch))))
    programs: dict[Hashable, list[int]] = {}
    for place, point in enumerate(points):
        programs.setdefault(point.program, []).append(place)
    runners = []
    for places in programs.values():
        first = points[places[0]]
        shape = call_shape(first.room, -(-trials // len(first.devices)), len(places), keeps)
        groups = (places[start : start + shape.points] for start in range(0, len(places), shape.points))
        runners += [Runner(seeds, {place: points[place] for place in group}, shape, keeps) for group in groups]
    return runners


def compile_side_by_side(runners: list[Runner]) -> None:
    """Compile the different programs of a grid, some while the next is traced. All must be held at once."""
    executables = [each for each in dict.fromkeys(runner.executable for runner in runners) if not each.is_compiled]
    if not executables:
        return
    spare = spare_maps()
    futures = list[Future[Any]]()
    with ThreadPoolExecutor(_COMPILERS) as pool:
        for each in executables:
            each.lowered()
            done = len(futures) - _COMPILERS + 1
            if done > 0:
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


def collected(runners: list[Runner], calls: list[list[Call]]) -> tuple[np.ndarray, Trials | None]:
    """Wait for each runner's calls. Gives the moments, (point, moment, ...), and any trials, (trial, point, ...)."""

    def of_runner(count: int, own: list[Call]) -> tuple[np.ndarray, Trials | None]:
        table = moments.from_blocks(np.concatenate([call.table[:, :count] for call in own]).swapaxes(1, 2))
        kept = [jax.tree.map(lambda values, call=call: values[: call.trials, :count], call.kept) for call in own]
        return table, jax.tree.map(lambda *values: np.concatenate(values), *kept)

    results = [of_runner(len(runner.places), jax.device_get(own)) for runner, own in zip(runners, calls, strict=True)]
    order = np.argsort([place for runner in runners for place in runner.places])
    table, kept = jax.tree.map(lambda *values: np.concatenate(values, 1)[:, order], *results)
    return table.swapaxes(0, 1), kept

"""Points of a grid compiled for some devices, and the threads that turn ranges of their trials into moments."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.types import is_key
from jaxobc.compiler import target
from jaxobc.compiler.executables import TooManyPrograms, compile_side_by_side
from jaxobc.compiler.threads import one_thread_if
from jaxobc.studies.blocks import trials_in_memory
from jaxobc.studies.kernel import Trials, epoch_seed
from jaxobc.studies.sweeps import moments
from jaxobc.studies.sweeps.engines import Engine, Point

COMPILED = "/jaxobc/sweep/compiled"
"""The event of ``jax.monitoring`` at which a sweep's trials start."""


class Call(NamedTuple):
    """A call that may still be running: its trials, and then its blocks' moments and any trials to keep."""

    trials: range
    result: Future[tuple[Any, Trials | None]]


def _stacked_arguments(points: list[Point], count: int) -> Any:
    """The last point is repeated to make up the count."""
    padded = [point.arguments for point in points + points[-1:] * (count - len(points))]
    return jax.tree.map(lambda *each: (jnp if is_key(each[0]) else np).stack(each), *padded)


class Runner:
    """Runs any trials at some points that share an engine.

    Attributes:
        places: The indices of its points in the grid.
    """

    def __init__(self, seeds: Callable[[int], np.ndarray], points: dict[int, Point], engine: Engine) -> None:
        self.places = list(points)
        self.engine = engine
        self._seeds = seeds
        self._waits = target.is_cpu()
        self._arguments = jax.device_put(_stacked_arguments([*points.values()], engine.shape.points), engine.sharding())

    def _run(self, seed: np.ndarray, first: int, count: int, keep: bool) -> tuple[Any, Trials | None]:
        """On a CPU each thread waits for its call, and so fills one core. An accelerator's calls are only queued."""
        table, kept = self.engine.run(self._arguments, seed, np.uint32(first), np.uint32(count))
        result = table, kept if keep else None
        return jax.block_until_ready(result) if self._waits else result

    def launch(self, trials: range, keep: bool, pool: Executor, threads: int) -> Iterator[Call]:
        """Queue the calls for some trials, without waiting for them. Blocks are the same for any number of threads."""
        start = trials.start
        stride = self.engine.stride
        most = stride if keep else min(self.engine.most, stride * -(-len(trials) // (stride * threads)))
        while start < trials.stop:
            epoch, first = divmod(start, 2**32)
            count = min(most, trials.stop - start, 2**32 - first, 2**31)
            yield Call(range(start, start + count), pool.submit(self._run, self._seeds(epoch), first, count, keep))
            start += count


def engines_for(points: list[Point], trials: int, keeps: bool) -> list[tuple[list[int], Engine]]:
    """One engine for each distinct program, with its points' indices, for about `trials` trials at each point."""
    programs: dict[Hashable, list[int]] = {}
    for place, point in enumerate(points):
        programs.setdefault((point.program, point.devices), []).append(place)
    return [(places, points[places[0]].engine(trials, len(places), keeps)) for places in programs.values()]


def runners_for(key: Array, points: list[Point], trials: int, keeps: bool) -> list[Runner]:
    """A runner for each group of points that one call takes: one point on a CPU, and several on an accelerator."""
    seeds = functools.cache(lambda epoch: np.asarray(epoch_seed(key, np.uint32(epoch))))
    runners = []
    for places, engine in engines_for(points, trials, keeps):
        count = engine.shape.points
        groups = (places[start : start + count] for start in range(0, len(places), count))
        runners += [Runner(seeds, {place: points[place] for place in group}, engine) for group in groups]
    return runners


def compile_all(runners: list[Runner], report: Callable[[str], None]) -> None:
    """Compile all the programs of a grid, which must be held at once."""
    needed = dict.fromkeys(each for runner in runners for each in runner.engine.executables)
    missing = [each for each in needed if each.run is None]
    try:
        compile_side_by_side(missing, report)
    except TooManyPrograms:
        raise ValueError(
            f"The grid has {len(needed):,} different programs, which need more memory maps than Linux allows. Bind "
            "its numbers to your functions with jax.tree_util.Partial, so that they share one, or split it over "
            "several sweeps."
        ) from None
    jax.monitoring.record_event(COMPILED)


def thread_count(points: list[Point], cores: int) -> int:
    """One for each core, as far as memory allows. Python's callbacks, and an accelerator, get one in all."""
    if not target.is_cpu() or any(point.calls_python for point in points):
        return 1
    blocks = min(2 * trials_in_memory(point.alive, point.dtype, point.devices) / point.room for point in points)
    return max(1, int(min(cores, blocks)))


@contextlib.contextmanager
def workers(threads: int) -> Iterator[Executor]:
    """A pool of threads. Several hold BLAS to one thread, or their LAPACK calls would fight over the same cores."""
    pool = ThreadPoolExecutor(threads)
    with one_thread_if(threads > 1):
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def collected(runners: list[Runner], calls: list[list[Call]]) -> tuple[np.ndarray, Trials | None]:
    """Wait for each runner's calls. Gives the moments, (point, moment, ...), and any trials, (trial, point, ...)."""

    def of_runner(runner: Runner, own: list[Call]) -> tuple[np.ndarray, Trials | None]:
        count = len(runner.places)
        tables, kept = zip(*jax.device_get([call.result.result() for call in own]), strict=True)
        ends = np.add.outer([call.trials.start for call in own], runner.engine.block_ends(len(tables[0])))
        table = moments.from_blocks(np.concatenate([each[:, :count] for each in tables]).swapaxes(1, 2), ends.ravel())
        lengths = [len(call.trials) for call in own]
        cut = [jax.tree.map(lambda x, n=n: x[:n, :count], each) for n, each in zip(lengths, kept, strict=True)]
        return table, jax.tree.map(lambda *values: np.concatenate(values), *cut)

    results = [*map(of_runner, runners, calls)]
    order = np.argsort([place for runner in runners for place in runner.places])
    table, kept = jax.tree.map(lambda *values: np.concatenate(values, 1)[:, order], *results)
    return table.swapaxes(0, 1), kept

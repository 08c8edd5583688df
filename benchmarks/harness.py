"""Runs each contender in its own process, so that compile time and peak memory are its own, and prints tables.

A contender is a function that does its set-up and returns ``run, items``. ``run()`` does `items` trials or data sets
and returns the answer to check. ``run.warm_up()``, if there is one, gives the first result with the least work,
and ``run.scratch()`` the bytes of XLA's temporaries. With ``run.is_long``, the time to the first result is that of the
first run less that of a later one.
"""

import functools
import importlib
import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
OPTIONAL = ("numba", "sklearn", "torch")
UNCACHED = {"JAXOBC_CACHE": "0", "JAX_ENABLE_COMPILATION_CACHE": "0"}
UNITS = {"n": 1e9, "µ": 1e6, "m": 1e3, "s": 1}

deadline = None
"""The `time.monotonic` at which any process is stopped."""


class Job(NamedTuple):
    """A contender's name and options, how JAX is set up for it, and a folder with another version's jaxobc/.

    With a `core`, it is held to that one of this process's, and has one thread.
    """

    target: str
    options: tuple = ()
    devices: int = CORES
    x64: bool = False
    block: int | None = None
    checkout: str = ""
    core: int | None = None

    def given(self, **options):
        return self._replace(options=tuple(sorted((dict(self.options) | options).items())))


class Result(NamedTuple):
    seconds: float
    first: float
    memory: str
    items: int
    answer: list | None
    scratch: int | None


def _measure(job):
    if job.core is not None:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[job.core]])
    if job.block is not None:
        importlib.import_module("jaxobc.compiler.layout").trials_in_block = lambda *_: job.block
    module, function = job.target.rsplit(".", 1)
    run, items = getattr(importlib.import_module(module), function)(**dict(job.options))
    start = time.perf_counter()
    getattr(run, "warm_up", run)()
    first, times = time.perf_counter() - start, []
    while len(times) < 3 or (sum(times) < 1 and len(times) < 200):
        start = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - start)
    if getattr(run, "is_long", False):
        first -= min(times)
    memory = (
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == 'darwin' else 10):,.0f}"
    )
    if "jax" in sys.modules and (device := sys.modules["jax"].devices()[0].memory_stats()):
        memory += f" + {device['peak_bytes_in_use'] / 2**20:,.0f} on the device"
    answer = None if answer is None else np.ravel(answer)[:: max(1, np.size(answer) // 997)].tolist()
    return Result(min(times) / items, first, memory, items, answer, run.scratch() if hasattr(run, "scratch") else None)


def seconds_left():
    return deadline and max(deadline - time.monotonic(), 0)


def in_process(*arguments, **environment):
    """What a Python process prints last, as JSON; None if it lacks a peer's package."""
    paths = (os.environ | environment).get("PYTHONPATH"), os.path.dirname(os.path.abspath(__file__))
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    command, environment = [sys.executable, *arguments], os.environ | UNCACHED | environment
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=seconds_left())
    if done.returncode == 0:
        return json.loads(done.stdout.splitlines()[-1])
    if any(f"No module named '{name}'" in done.stderr for name in OPTIONAL):
        return None
    raise SystemExit(done.stderr)


def path_to(checkout):
    return {"PYTHONPATH": os.path.abspath(checkout)} if checkout else {}


@functools.cache
def measured(job):
    settings = {"JAX_NUM_CPU_DEVICES": str(job.devices), "JAX_ENABLE_X64": str(int(job.x64))}
    if job.core is not None:
        settings |= {"JAX_NUM_CPU_DEVICES": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
    result = in_process(__file__, json.dumps(job), **settings, **path_to(job.checkout))
    return result and Result(*result)


def on_every_core(job):
    """Of a contender with one thread, as a copy on each core at once."""
    with ThreadPoolExecutor(CORES) as pool:
        copies = [*pool.map(lambda core: measured.__wrapped__(job._replace(core=core)), range(CORES))]
    return copies[0]._replace(seconds=1 / sum(1 / each.seconds for each in copies))


def figure(value):
    return f"{float(f'{value:.3g}'):,.10g}"


def row(*cells):
    return f"| {' | '.join(cells)} |"


def heading(*cells):
    return f"\n{row(*cells)}\n|---|{'--:|' * (len(cells) - 1)}"


def check(name, result, base, tolerance):
    """Stop unless two answers agree to `tolerance(items)`."""
    if result.answer is not None:
        bound = tolerance(min(result.items, base.items))
        np.testing.assert_allclose(result.answer, base.answer, rtol=0, atol=bound, err_msg=name)


def table(title, unit, contenders, tolerance=None, extra=None):
    """Rows of times, once every contender has agreed with the first. `extra` is a heading and a result's cell."""
    results = {name: measured(job) for name, job in contenders.items()}
    base, extras = next(iter(results.values())), [extra] if extra else []
    for name, result in results.items():
        if result and tolerance:
            check(name, result, base, tolerance)
    yield heading(
        title, unit, "times the first row", *(each[0] for each in extras), "first result, s", "peak memory, MB"
    )
    for name, result in results.items():
        if result is None:
            yield row(name, "not installed", *[""] * (3 + len(extras)))
            continue
        times = figure(result.seconds * UNITS[unit[0]]), figure(result.seconds / base.seconds)
        yield row(name, *times, *(each[1](result) for each in extras), f"{result.first:.1f}", result.memory)


if __name__ == "__main__":
    print(json.dumps(_measure(Job(*json.loads(sys.argv[1])))))

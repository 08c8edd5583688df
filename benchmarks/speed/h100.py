"""Compile the workloads and the built-in studies for an H100, on a machine that has none. These are counts, not speed.

XLA's GPU compiler needs no card. In a clone, with Python 3.12 or later:

    pip install jax==0.12.1 jaxlib==0.12.1 jax-cuda13-plugin==0.12.1 jax-cuda13-pjrt==0.12.1 nvidia-cuda-nvcc -e .
    cd benchmarks && python -m speed.h100

It exits with 1 if a workload's programs take over 30 s to compile, side by side as in a sweep, or if one calls
cuSOLVER or needs too much memory: for a sweep, over half of what JAX takes of the card. Autotuning is off.

The workloads are sized for a billion trials, and the built-in studies for their own, with their whole grids. A loop's
body counts once among the kernels. "Bytes a trial" counts each kernel's results as written once and read once, and
leaves out branches, updates in place and loops of unknown length. For B, C and D it is for one data set, and for G for
one step. The "bound" is the time that those bytes take at the card's 3.35 TB/s. It is a lower bound and not a
measurement, and it holds only where a block's arrays outgrow the card's 50 MB of cache.
"""

import argparse
import collections
import functools
import math
import os
import re
import runpy
import time
from concurrent.futures import ThreadPoolExecutor

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAXOBC_CACHE"] = "0"

import jax
import numpy as np
from harness import CORES, figure, heading, row
from jax.experimental import topologies
from speed import workloads

from jaxobc.compiler import target
from jaxobc.studies import blocks, builtin
from jaxobc.studies.sweeps.grid import as_grid, studies_at
from jaxobc.studies.sweeps.points import point_of
from jaxobc.studies.sweeps.runner import engines_for

MOST_SECONDS = 30
MEMORY = 84_942_979_072
USABLE = 0.75 * MEMORY  # what JAX takes of a card
CARD = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": MEMORY,
    "memory_bandwidth": 3_352_320_000_000,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}


@functools.cache
def card():
    described = " ".join(f"{name}: {value}" for name, value in CARD.items())
    software = 'platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } runtime_version { major: 13 }'
    config = f'gpu_device_info {{ {described} }} {software} device_description_str: "NVIDIA H100 80GB HBM3"'
    return topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1").devices[0]


def compiled(lowered):
    return lowered.compile({"xla_gpu_autotune_level": "0"})


def bytes_written(text):
    """By a compiled program's kernels. Updates in place, branches and loops of unknown length are left out."""
    bodies = dict(re.findall(r"^(ENTRY|%\S+) .*?\{\n(.*?)^\}", text, re.DOTALL | re.MULTILINE))

    def of(name):
        total = 0
        for line in bodies[name].splitlines():
            if loop := re.search(r' while\(.*body=(%[\w.-]+).*known_trip_count":\{"n":"(\d+)', line):
                total += int(loop[2]) * of(loop[1])
            elif kernel := re.search(r"(%\S+) = (.*?) (?:fusion|custom-call)\(", line):
                arrays = (
                    [] if re.search("update|scatter", kernel[1]) else re.findall(r"([a-z]+)(\d*)\[(.*?)\]", kernel[2])
                )
                total += sum(
                    int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape))) for _, bits, shape in arrays
                )
        return total

    return of("ENTRY")


def counts(lowered, items, calls="", allowed=USABLE):
    """The cells of the table for programs that run so many items, and the limits that they break."""
    start = time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:  # side by side, as in a sweep
        programs = [*pool.map(compiled, lowered)]
    seconds = time.perf_counter() - start
    text = "".join(each.as_text() for each in programs)
    library = collections.Counter(re.findall(r'custom_call_target="(?:__)?([^"]+)"', text))
    memory = max(each.memory_analysis().temp_size_in_bytes for each in programs)
    limits = {
        f"over {MOST_SECONDS} s": seconds > MOST_SECONDS,
        "cuSOLVER": any("solver" in name for name in library),
        "more memory than its block allows for": memory > allowed,
    }
    called = ", ".join(f"{count} `{name}`" for name, count in sorted(library.items())) or "none"
    totals = len(programs), text.count(" fusion("), text.count(" while(")
    cells = calls, f"{seconds:.1f}", *map(str, totals), called, figure(memory / 1e6)
    moved = 2 * sum(bytes_written(each.as_text()) for each in programs) / items  # each is read at least once
    cells += figure(moved), figure(moved / CARD["memory_bandwidth"] * 1e9)
    return cells, [name for name, broken in limits.items() if broken]


def of_call(function, arguments, items):
    place = jax.sharding.make_single_device_sharding(card())
    shapes = jax.tree.map(lambda each: jax.ShapeDtypeStruct(np.shape(each), each.dtype, sharding=place), arguments)
    return counts([function.lower(*shapes)], items)


def of_sweep(studies, trials):
    """Of all the programs of a grid. The calls are those of its first point."""
    studies = [*studies]
    points = [point_of(each, (card(),), trials, len(studies)) for each in studies]
    engines = [engine for _, engine in engines_for(points, trials, keeps=False)]
    executables = dict.fromkeys(each for engine in engines for each in engine.executables)
    shape = engines[0].shape
    sizes = " × ".join(f"{each:,}" for each in (shape.points, shape.steps, shape.block))
    return counts([each.trace()[0].lower() for each in executables], math.prod(shape), sizes, USABLE / 2)


def of_workload(name, **options):
    run, items = getattr(workloads, name)(**options)
    return of_sweep([run.study], 10**9) if hasattr(run, "study") else of_call(*run.program, items)


def of_built_in(path):
    variables = runpy.run_path(str(path))
    return of_sweep(studies_at(variables["study"], as_grid(variables.get("grid"))), variables["trials"])


def of_discriminants(side):
    return of_sweep([workloads.qda_study(side)], 10**9)


def of_grid():
    return of_sweep(map(workloads.separated_study, np.linspace(0.1, 1, 1000)), 1000)


def programs():
    workload = functools.partial(functools.partial, of_workload)
    named = {"A": workload("linear_sweep"), "B": workload("fit_and_score"), "C": workload("nonlinear_error")}
    named |= {"D": workload("nonlinear_error", gradient=True), "E": workload("nonlinear_sweep")}
    named |= {"F": workload("genomics"), "G": workload("few_shot"), "H": workload("many_classes", classes=50)}
    named |= {"I, LDA": workload("estimators"), "I, 3-NN": workload("estimators", rule="knn")}
    named |= {f"J, {name}": workload("genomics", estimator=name) for name in ("cv", "bootstrap")}
    named |= {"L": workload("count_study")}
    named |= {f"A, D = {side}": workload("linear_sweep", side=side) for side in (2, 10, 11, 20, 50)}
    named |= {f"QDA, D = {side}": functools.partial(of_discriminants, side) for side in (2, 12, 70)}
    named |= {"1,000 points of 1,000 trials": of_grid}
    return named | {name: functools.partial(of_built_in, path) for name, path in builtin.files().items()}


def main():
    known = programs()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=known, help=f"of {'; '.join(known)}; by default all")
    names = parser.parse_args().names
    if unknown := set(names) - set(known):
        parser.error(f"unknown program {unknown.pop()!r}")
    blocks.device_memory = lambda _: USABLE
    print(f"Counts from compiling for an H100 with JAX {jax.__version__}. Nothing was run.")
    totals = "programs", "kernels", "loops", "library calls", "work, MB", "bytes a trial", "bound, ns a trial"
    print(heading("", "points × blocks × trials", "compile, s", *totals))
    faults = []
    for name in names:
        with target.planned_for("gpu"):
            cells, broken = known[name]()
        print(row(name, *cells), flush=True)
        faults += [f"{name}: {limit}" for limit in broken]
        jax.clear_caches()
    raise SystemExit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()

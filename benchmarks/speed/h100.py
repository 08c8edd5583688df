"""Compile the workloads and the built-in studies for an H100, on a machine that has none. These are counts, not speed.

It needs Python 3.12, JAX 0.12.1 with its CUDA plugin, and nvidia-cuda-nvcc: see docs/gpu.md. It exits with 1 if a
program breaks one of the limits below.
"""

import argparse
import collections
import functools
import os
import re
import runpy
import time

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from harness import figure, heading, row
from jax.experimental import topologies
from speed import workloads

from jaxobc.compiler import layout, target
from jaxobc.studies import blocks, builtin
from jaxobc.studies.sweeps import runner
from jaxobc.studies.sweeps.grid import as_grid, studies_at
from jaxobc.studies.sweeps.points import Point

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
def mesh():
    described = " ".join(f"{name}: {value}" for name, value in CARD.items())
    software = 'platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } runtime_version { major: 13 }'
    config = f'gpu_device_info {{ {described} }} {software} device_description_str: "NVIDIA H100 80GB HBM3"'
    topology = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1")
    return jax.sharding.Mesh(np.array(topology.devices), ("trials",))


def counts(function, arguments, calls="", allowed=USABLE):
    """A program's cells of the table, and the limits that it breaks. A loop's body counts once."""
    place = jax.NamedSharding(mesh(), jax.P())
    shapes = jax.tree.map(lambda each: jax.ShapeDtypeStruct(np.shape(each), each.dtype, sharding=place), arguments)
    lowered, start = function.lower(*shapes), time.perf_counter()
    compiled = lowered.compile({"xla_gpu_autotune_level": "0"})
    seconds, text = time.perf_counter() - start, compiled.as_text()
    library = collections.Counter(re.findall(r'custom_call_target="(?:__)?([^"]+)"', text))
    memory = compiled.memory_analysis().temp_size_in_bytes
    limits = {
        f"over {MOST_SECONDS} s": seconds > MOST_SECONDS,
        "cuSOLVER": any("solver" in name for name in library),
        "more memory than its block allows for": memory > allowed,
    }
    called = ", ".join(f"{count} `{name}`" for name, count in sorted(library.items())) or "none"
    cells = (
        calls,
        f"{seconds:.1f}",
        str(text.count(" fusion(")),
        str(text.count(" while(")),
        called,
        figure(memory / 1e6),
    )
    return cells, [name for name, broken in limits.items() if broken]


def of_sweep(studies, trials):
    """Of the program that most points share."""
    points = [Point(each, tuple(jax.devices()[:1]), trials) for each in studies]
    program, _ = collections.Counter(point.program for point in points).most_common(1)[0]
    first, *_ = alike = [point for point in points if point.program == program]
    shape = layout.call_shape(first.room, trials, len(alike), keeps=False)
    arguments = runner.stacked_arguments(alike[: shape.points], shape.points), np.zeros(2, "u4"), *np.zeros(2, "u4")
    sizes = " × ".join(f"{each:,}" for each in (shape.points, shape.steps, shape.block))
    return counts(runner.blocks(first.kernel, mesh(), shape, keeps=False), arguments, sizes, USABLE / 2)


def of_workload(name, **options):
    run, _ = getattr(workloads, name)(**options)
    return of_sweep([run.study], 10**9) if hasattr(run, "study") else counts(*run.program)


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
    named |= {f"A, D = {side}": workload("linear_sweep", side=side) for side in (2, 10, 11, 20, 50)}
    named |= {f"QDA, D = {side}": functools.partial(of_discriminants, side) for side in (2, 12, 70)}
    named |= {"1,000 points of 1,000 trials": of_grid}
    return named | {name: functools.partial(of_built_in, path) for name, path in builtin.files().items()}


def main():
    parser, known, faults = argparse.ArgumentParser(description=__doc__), programs(), []
    parser.add_argument("names", nargs="*", default=known, help=f"of {'; '.join(known)}; by default all")
    names = parser.parse_args().names
    if unknown := set(names) - set(known):
        parser.error(f"unknown program {unknown.pop()!r}")
    blocks.device_memory = lambda _: USABLE
    print(f"Counts from compiling for an H100 with JAX {jax.__version__}. Nothing was run.")
    print(heading("program", "points × blocks × trials", "compile, s", "kernels", "loops", "library calls", "work, MB"))
    for name in names:
        with target.planned_for("gpu"):
            cells, broken = known[name]()
        print(row(name, *cells), flush=True)
        faults += [f"{name}: {limit}" for limit in broken]
        jax.clear_caches()
    raise SystemExit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()

"""Time jaxobc beside its peers, after checking that they agree. Usage: python benchmarks/run.py [SUITE ...]

Suites: A, B, D and five-class (the default), switch (unrolled against dense) and blocks (trials in a block).
Each contender runs in its own process, so that compile time and peak memory are its own.
"""

import importlib
import json
import os
import resource
import subprocess
import sys
import time

import numpy as np

CORES = len(os.sched_getaffinity(0))
PEERS = {
    "threaded Numba": "threaded_numba",
    "vectorised NumPy": "vectorised_numpy",
    "plain JAX": "plain_jax",
    "scikit-learn loop": "scikit_learn",
}


def measure(target, options=None, unrolled=None, block=None, devices=CORES):
    """Run one contender in this process."""
    os.environ["JAX_NUM_CPU_DEVICES"] = str(devices)
    if unrolled is not None:
        importlib.import_module("jaxobc.numerics.tensors").is_small = lambda *_: unrolled
    if block is not None:
        importlib.import_module("jaxobc.studies.sweeps.runner").block_size = lambda *_: block
    module, function = target.split(".")
    run, items = getattr(importlib.import_module(module), function)(**options or {})
    start = time.perf_counter()
    getattr(run, "warm_up", run)()
    first, times = time.perf_counter() - start, []
    while len(times) < 3 or (sum(times) < 4 and len(times) < 200):
        start = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - start)
    memory = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f}"
    if "jax" in sys.modules and (device := sys.modules["jax"].devices()[0].memory_stats()):
        memory += f" + {device['peak_bytes_in_use'] / 2**20:,.0f} on the device"
    answer = None if answer is None else np.ravel(answer)[:: max(1, np.size(answer) // 997)].tolist()
    return {
        "seconds": min(times) / items,
        "first": first,
        "memory": memory,
        "items": items,
        "answer": answer,
    }


def in_process(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode and "ModuleNotFoundError" not in done.stderr:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else None


def table(title, unit, contenders, tolerance):
    """Print the contenders' times. Each must agree with the first to `tolerance(items)`."""
    print(f"\n| {title} | {unit} | times the first row | first result, s | peak memory, MB |\n|---|--:|--:|--:|--:|")
    base = None
    for name, job in contenders.items():
        if (result := in_process(__file__, "--measure", json.dumps(job))) is None:
            print(f"| {name} | not installed | | | |")
            continue
        base = base or result
        if result["answer"] is not None:
            bound = tolerance(min(result["items"], base["items"]))
            np.testing.assert_allclose(result["answer"], base["answer"], rtol=0, atol=bound, err_msg=name)
        each = float(f"{result['seconds'] * {'n': 1e9, 'µ': 1e6}[unit[0]]:.3g}")
        ratio = float(f"{result['seconds'] / base['seconds']:.3g}")
        print(f"| {name} | {each:,.10g} | {ratio:,.10g} | {result['first']:.1f} | {result['memory']} |", flush=True)


def monte_carlo(trials):
    return 4 * 0.1 * (2 / trials) ** 0.5  # four standard errors of a difference; a trial's spread is under 0.1


def rounding(_):
    return 1e-3


def ours(function, gpu):
    job = {"target": f"workloads.{function}"}
    return {"jaxobc": job} | ({} if gpu else {"jaxobc, one CPU device": job | {"devices": 1}})


def peers(module):
    """Plain JAX gets one CPU device: its batched LAPACK calls use every core, and deadlock with one device a core."""
    return {name: {"target": f"{module}.{function}", "devices": 1} for name, function in PEERS.items()}


def main(suites):
    describe = "import jax, json; d = jax.devices()[0]; print(json.dumps([jax.__version__, d.platform, d.device_kind]))"
    version, platform, device = in_process("-c", describe)
    gpu = platform != "cpu"
    print(f"JAX {version} on {device}, {CORES} CPU cores, float32. The best of at least three warm runs.")
    sweep = {"target": "workloads.linear_sweep"}
    for suite in suites:
        if suite == "A":
            table("A", "ns a trial", ours("linear_sweep", gpu) | peers("peers_linear"), monte_carlo)
        elif suite == "B":
            table("B", "µs a data set", ours("fit_and_score", gpu) | peers("peers_scoring"), rounding)
        elif suite == "D":
            value = {"target": "workloads.nonlinear_error", "devices": 1}
            table(
                "D",
                "µs a data set",
                {"value": value, "with gradients": value | {"options": {"gradient": True}}},
                rounding,
            )
        elif suite == "five-class":
            table(suite, "µs a trial", ours("five_class", gpu), monte_carlo)
        elif suite == "switch":
            for side in (5, 10, 14):
                job = sweep | {"options": {"side": side, "trials": 2**22 if gpu else 2**17}}
                forms = {"unrolled": job | {"unrolled": True}, "dense": job | {"unrolled": False}}
                table(f"A, D = {side}", "ns a trial", forms, lambda _: 1e-5)
        elif suite == "blocks":
            powers = (16, 17, 18, 20) if gpu else (8, 10, 12)
            table("A", "ns a trial", {f"2^{p} trials a block": sweep | {"block": 2**p} for p in powers}, lambda _: 1e-6)
        else:
            raise SystemExit(f"Unknown suite {suite!r}.\n{__doc__}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(**json.loads(sys.argv[2]))))
    else:
        main(sys.argv[1:] or ["A", "B", "D", "five-class"])

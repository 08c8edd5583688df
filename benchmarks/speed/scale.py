"""Workload A at scale: peak memory at 1e7 and 1e9 trials, and the cost of checkpoints.

Usage: cd benchmarks && python -m speed.scale [TRIALS]. Each sweep has its own process and checkpoint file.
"""

import json
import resource
import sys
import tempfile
import time

from harness import in_process
from speed.workloads import obc_study


def measure(trials):
    import jax

    import jaxobc as obc
    from jaxobc.studies.sweeps.checkpoint import Checkpoint

    save, saves = Checkpoint.save, []

    def timed(*arguments, **options):
        start = time.perf_counter()
        save(*arguments, **options)
        saves.append(time.perf_counter() - start)

    key, study = jax.random.key(0), obc_study()
    obc.sweep(key, study, 10**7, progress=False)  # long enough to compile the program of a long sweep
    Checkpoint.save, start = timed, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        results = obc.sweep(key, study, trials, out=f"{folder}/a.nc", progress=False)
    seconds, memory = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    error = f"{results['error_mean'].item():.6f} ± {results['error_stderr'].item():.6f}"
    return f"| {trials:,} | {seconds:.1f} | {memory:.0f} | {len(saves)} | {sum(saves) / seconds:.2%} | {error} |"


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(int(sys.argv[2]))))
    else:
        print("| trials of A | seconds | peak memory, MB | checkpoints | their share of the time | mean error |")
        print("|--:|--:|--:|--:|--:|--:|")
        for count in (10**7, int(float(sys.argv[1])) if sys.argv[1:] else 10**9):
            print(in_process(__file__, "--measure", str(count)), flush=True)

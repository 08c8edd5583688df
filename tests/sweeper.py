"""A cheap study, and a program that sweeps it: python -m tests.sweeper MODE OUT TRIALS [ARGUMENT ...]."""

import atexit
import resource
import signal
import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax.experimental.multihost_utils import reached_preemption_sync_point

import jaxobc as obc
from jaxobc.studies.sweeps import checkpoint, hosts

KEPT = 3000


def share_of_ones(key, trial):
    return (trial.X == 1).mean()


def study(strength=1.0):
    prior = obc.discrete_model(beta=strength * np.array([[2, 1], [1, 2]]))
    return obc.Study(
        truth=prior,
        rules={"é $a_b$": obc.rules.optimal(prior), "1": obc.rules.histogram()},
        estimators={"=resub": obc.estimators.resubstitution()},
        metrics={"ones": share_of_ones},
        sizes=[4],
    )


def run(trials, **options):
    return obc.sweep(jax.random.key(0), study(), trials, **{"keep_trials": KEPT, "progress": False} | options)


def gather_through_files(folder):
    """A stand-in for the collective, where the network cannot be confined to loopback."""
    calls = iter(range(2**31))

    def gather(array):
        call = next(calls)
        paths = [folder / f"{call}-{process}.npy" for process in range(2)]
        np.save(draft := folder / f"draft{jax.process_index()}.npy", array)
        draft.rename(paths[jax.process_index()])
        while not all(path.exists() for path in paths):
            time.sleep(0.002)
        return np.stack([np.load(path) for path in paths])

    return gather


def join(processes, process, port):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, processes, int(process), coordinator_bind_address=address, cluster_detection_method="deactivate"
    )


def await_notice():
    for step in range(1000):
        if reached_preemption_sync_point(step):
            print("JAX had notice")
            return
        time.sleep(0.02)


def main(mode, out, trials, *arguments):
    checkpoint.SECONDS, checkpoint._MOST_SHARE = (1e9, 1) if mode in ("signal", "preempted") else (0, 1e9)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    jax.config.update("jax_num_cpu_devices", 4 if mode == "kill" else 1)
    if mode == "full":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    if mode == "preempted":
        jax.config.update("jax_cpu_collectives_implementation", None)  # Gloo picks its own interface
        join(1, 0, *arguments)
        run(1, out=f"{out}.earlier")
        atexit.register(await_notice)
    if mode in ("gloo", "files"):
        if mode == "files":
            jax.config.update("jax_cpu_collectives_implementation", None)
            hosts._all_gather = gather_through_files(Path(out).parent)
        join(2, *arguments)
        run(KEPT + 1, out=out)
    print(repr(run(int(trials), out=out)["error_mean"].values[0, 0].item()))


if __name__ == "__main__":
    main(*sys.argv[1:])

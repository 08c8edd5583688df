"""Check and time jaxobc on a GPU, within ten minutes and without a network, and write a report to send us."""

import argparse
import json
import os
import runpy
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import numpy as np
from harness import CORES, Job, check, figure, heading, in_process, measured, row
from run import A, B, E, F, I, L, monte_carlo
from speed import workloads

ROOT = Path(__file__).resolve().parent.parent
STUDIES = ("five-class", "estimators", "discrete", "QDA 2", "QDA 12", "QDA 70", "I", "J", "L")
TESTS = ("compiler/test_target.py", "compiler/test_failures.py", "classifiers", "numerics/test_linalg.py", "risk")
SLOW_TESTS = ("risk/test_small_values.py", "risk/test_gradients.py")
TRIALS = 512
HEAVY = {"I": workloads.estimators, "J": lambda: workloads.genomics(estimator="cv"), "L": workloads.count_study}


def described():
    import jax

    import jaxobc

    return jaxobc.__version__, jax.__version__, jax.default_backend(), jax.devices()[0].device_kind


def results(name, layout):
    """The failed trials, and the mean of each error and estimate with its standard error."""
    import jax

    import jaxobc as obc
    from jaxobc.compiler import target
    from jaxobc.studies import builtin

    if name.startswith("QDA"):
        given = {"study": workloads.qda_study(int(name.split()[1]))}
    elif name in HEAVY:
        given = {"study": HEAVY[name]()[0].study}
    else:
        given = runpy.run_path(str(builtin.files()[name]))
    with target.planned_for(layout):
        swept = obc.sweep(jax.random.key(0), given["study"], TRIALS, grid=given.get("grid"), progress=False)
    kinds = [kind for kind in ("error", "estimate") if f"{kind}_mean" in swept]
    means, stderrs = (np.concatenate([swept[f"{k}_{end}"].values.ravel() for k in kinds]) for end in ("mean", "stderr"))
    return int(swept["failed"].sum()), means.tolist(), stderrs.tolist()


def agreement(name):
    """Both devices see the same draws, so their means must differ by far less than a standard error."""
    settings = {"gpu": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, "cpu": {"JAX_PLATFORMS": "cpu"}}
    with ThreadPoolExecutor(2) as pool:
        ours, theirs = pool.map(lambda layout: _call("results", name, layout, **settings[layout]), settings)
    worst = (abs(np.subtract(ours[1], theirs[1])) / np.maximum(theirs[2], 1e-6)).max()
    said = f"{ours[0]} failed trials, and {theirs[0]} on the CPU; means differ by up to {worst:.1g} standard errors"
    return ours[0] == theirs[0] and worst < 0.25, said


def tests(paths, *options):
    command = [sys.executable, "-m", "pytest", "-q", "-n", str(min(CORES, 8)), "--gpu-layout", *options]
    command += [f"tests/{each}" for each in paths]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=harness.seconds_left())
    lines = (done.stdout or done.stderr).strip().splitlines()
    return done.returncode == 0, "; ".join([line for line in lines if line.startswith("FAILED")] + lines[-1:])


def with_fake_division():
    """A with the CPU's way of keeping values in memory, in place of the accelerator's."""
    from jaxobc.compiler import fusion

    fusion.is_cpu = lambda: True
    return workloads.linear_sweep()


def timing(job, base, tolerance):
    if (result := measured(job)) is None:
        return True, "not installed"
    said = f"{figure(1 / result.seconds)} a second; first result in {result.first:.1f} s; {result.memory} MB"
    if base is None:
        return True, said
    check(job.target, result, measured(base), tolerance)
    return True, f"{said}; {figure(result.seconds / measured(base).seconds)} times jaxobc's time"


def timings():
    """The most wanted come first, in case the time runs out."""
    ours = {"A": A, "B": B, "E": E, "100 points of 10,000 trials": Job("speed.workloads.grid_sweep")}
    yield from ((name, job, None, None) for name, job in ours.items())
    heavy = {"I with LDA": I, "I with 3-NN": I.given(rule="knn"), "J": F.given(estimator="bootstrap"), "L": L}
    yield from ((name, job, None, None) for name, job in heavy.items())
    yield "A with the fake division", Job("gpu.with_fake_division"), A, monte_carlo
    for peer, function in (("plain JAX", "plain_jax"), ("batched PyTorch", "batched_torch")):
        for name, module in (("A", "linear"), ("B", "scoring"), ("E", "batched_nonlinear")):
            tolerance = (lambda _: 1e-3) if name == "B" else monte_carlo
            yield f"{name}, {peer}", Job(f"peers.{module}.{function}", devices=1), ours[name], tolerance


def _call(function, *arguments, **environment):
    return in_process(__file__, "--call", json.dumps([function, *arguments]), **environment)


def outcome(function, *arguments):
    try:
        passed, said = function(*arguments)
    except subprocess.TimeoutExpired:
        return "not finished", "the time ran out"
    except (SystemExit, AssertionError) as error:
        passed, said = False, " ".join(str(error).split())[-400:]
    return "ok" if passed else "FAILED", said.replace("|", "/")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="gpu-report.md", help="(default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=570, help="when to stop (default: %(default)s)")
    parser.add_argument("--rehearse", action="store_true", help="run on a CPU, with the checks in a GPU's layout")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    options, start = parser.parse_args(), time.monotonic()
    if options.call:
        return print(json.dumps(globals()[options.call[0]](*options.call[1:])))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    ours, version, platform, card = _call("described")
    if platform == "cpu" and not options.rehearse:
        parser.error('JAX finds no GPU. Install its CUDA support, as with pip install "jax[cuda13]".')
    verdicts = []
    with options.out.open("w", encoding="utf-8") as file:

        def say(line):
            for stream in (sys.stdout, file):
                print(line, file=stream, flush=True)

        def report(name, verdict, said):
            verdicts.append(verdict)
            say(row(name, verdict, said))

        say(f"jaxobc {ours} with JAX {version} on {card}, beside {CORES} CPU cores.")
        say(heading("check", "verdict", "what was seen"))
        harness.deadline = start + options.seconds * 0.5
        with ThreadPoolExecutor(max(1, CORES // 2)) as pool:  # nothing is timed yet, so these may share the card
            checks = {name: pool.submit(outcome, agreement, name) for name in STUDIES}
            checks["tests"] = pool.submit(outcome, tests, TESTS)
            checks["tests of small values and gradients"] = pool.submit(outcome, tests, SLOW_TESTS, "--slow")
            for name, future in checks.items():
                report(name, *future.result())
        harness.deadline = start + options.seconds
        for name, *arguments in timings():
            report(name, *outcome(timing, *arguments))
        say(f"\n{time.monotonic() - start:.0f} s in all.")
    raise SystemExit(set(verdicts) != {"ok"})


if __name__ == "__main__":
    main()

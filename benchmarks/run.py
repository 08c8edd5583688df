"""Time jaxobc beside its peers on the device that JAX finds, after checking that they agree."""

import argparse
import sys
import time
from pathlib import Path

import costs
import numpy as np
from harness import CORES, Job, check, figure, heading, in_process, measured, row, table

A, B = Job("workloads.linear_sweep"), Job("workloads.fit_and_score", devices=1)
C, FIVE = Job("workloads.nonlinear_error"), Job("workloads.five_class")
NUMPY_A = Job("peers_linear.vectorised_numpy")
PEERS = {
    "threaded Numba": "threaded_numba",
    "vectorised NumPy": "vectorised_numpy",
    "batched PyTorch": "batched_torch",
    "plain JAX": "plain_jax",
    "scikit-learn loop": "scikit_learn",
}


def monte_carlo(trials):
    return 4 * 0.1 * (2 / trials) ** 0.5  # four standard errors of a difference; a trial's spread is under 0.1


def peers(module):
    """Plain JAX gets one CPU device: its batched LAPACK calls use every core, and deadlock with one device a core."""
    return {name: Job(f"{module}.{function}", devices=1) for name, function in PEERS.items()}


def workload_a(gpu):
    ours = {"jaxobc": A} | ({} if gpu else {"jaxobc, one CPU device": A._replace(devices=1)})
    yield from table("A", "ns a trial", ours | peers("peers_linear"), monte_carlo)


def workload_b(gpu):
    plain = {"plain NumPy": Job("peers_scoring.plain_numpy")}
    yield from table("B", "µs a data set", {"jaxobc": B} | peers("peers_scoring") | plain, lambda _: 1e-3)


def workload_c(gpu):
    reference = measured(C.given(samples=2**17, sets=200)).answer

    def rms(result):
        error = np.sqrt(np.mean(np.subtract(result.answer, reference) ** 2))
        assert error < 0.001 * (1 + 4 / np.sqrt(2 * len(reference))), f"An RMS error of {error} misses 0.001."
        return f"{error:.5f}"

    counts = {f"counting in {name}": Job(f"peers_error.{PEERS[name]}") for name in list(PEERS)[:2]}
    yield from table("C", "µs a posterior", {"jaxobc": C} | counts, extra=("RMS error", rms))


def workload_d(gpu):
    yield from table("D", "µs a posterior", {"value": C, "value and gradient": C.given(gradient=True)}, lambda _: 1e-5)


def five_class(gpu):
    loops = {"NumPy/SciPy loop": "scipy_loop", "NumPy loop, vectorised within a trial": "vectorised_loop"}
    contenders = {"jaxobc": FIVE} | {name: Job(f"peers_five_class.{function}") for name, function in loops.items()}
    yield from table("five-class", "µs a trial", contenders, monte_carlo)


def variants(gpu):
    cases = {f"D = {side}": {"side": side} for side in (2, 5, 10, 11, 20, 50)}
    cases |= {f"n = {2 * each:,}": {"per_class": each} for each in (10, 10_000)}
    cases |= {"float64": {"double": True}, "random sampling": {"random": True}}
    yield heading("A with", "ns a trial", "NumPy, ns a trial", "ratio", "first result, s", "peak memory, MB")
    for name, options in cases.items():
        options = {} if options == {"side": 5} else options
        ours, peer = measured(A.given(**options)._replace(x64="double" in options)), measured(NUMPY_A.given(**options))
        check(name, peer, ours, monte_carlo)
        times = ours.seconds * 1e9, peer.seconds * 1e9, peer.seconds / ours.seconds
        yield row(name, *map(figure, times), f"{ours.first:.1f}", ours.memory)


def precision(gpu):
    """Both precisions see the same random numbers, so they must agree far inside the Monte Carlo error."""
    yield heading("float32 against float64", "largest difference")
    for name, job, bound in (("A, means", A, 1e-6), ("B, log odds", B, 1e-3), ("C, estimates", C, 1e-5)):
        single, double = measured(job), measured(job.given(double=True)._replace(x64=True))
        check(name, single, double, lambda _, bound=bound: bound)
        yield row(name, f"{np.abs(np.subtract(single.answer, double.answer)).max():.1e}")


def blocks(gpu):
    others = {f"2^{power} trials a block": A._replace(block=2**power) for power in ((16, 17, 20) if gpu else (8, 12))}
    yield from table("A", "ns a trial", {f"2^{18 if gpu else 10} trials a block (default)": A} | others, lambda _: 1e-6)


def tenfold(gpu):
    study = Job("workloads.many_classes")
    cases = {
        "A, trials": (A, A.given(times=10)),
        "A, features": (A, A.given(side=50)),
        "five-class at n = 20 K, classes": (study, study.given(classes=50)),
        "B, data sets": (B, B.given(sets=20_000)),
        "B on 200 data sets, features": (B, B.given(side=100, sets=200)),
        "C, posteriors": (C, C.given(sets=20_000)),
    }
    yield heading("ten times the", "µs each, usual", "tenfold", "peak memory, MB, usual", "tenfold")
    for name, jobs in cases.items():
        results = [*map(measured, jobs)]
        yield row(name, *(figure(each.seconds * 1e6) for each in results), *(each.memory for each in results))


def floor(gpu):
    yield from costs.floor(measured(A).seconds, measured(B).seconds)


USUAL = {
    "A": workload_a,
    "B": workload_b,
    "C": workload_c,
    "D": workload_d,
    "five-class": five_class,
    "variants": variants,
    "precision": precision,
    "blocks": blocks,
    "floor": floor,
}
SUITES = USUAL | {"tenfold": tenfold, "startup": costs.startup, "built-ins": costs.built_ins}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default the first {len(USUAL)}")
    parser.add_argument("--out", type=Path, default="benchmark-results.md", help="(default: %(default)s)")
    options, start = parser.parse_args(), time.perf_counter()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    describe = "import jax, json; d = jax.devices()[0]; print(json.dumps([jax.__version__, d.platform, d.device_kind]))"
    version, platform, device = in_process("-c", describe)
    with options.out.open("w", encoding="utf-8") as file:

        def say(line):
            for stream in (sys.stdout, file):
                print(line, file=stream, flush=True)

        say(f"JAX {version} on {device}, {CORES} CPU cores. The best of at least three warm runs.")
        for name in options.suites or USUAL:
            for line in SUITES[name](platform != "cpu"):
                say(line)
        say(f"\n{time.perf_counter() - start:.0f} s in all.")


if __name__ == "__main__":
    main()

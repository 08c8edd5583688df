"""Time jaxobc beside its peers on the device that JAX finds, after checking that they agree."""

import argparse
import functools
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import CORES, UNITS, Job, check, figure, heading, in_process, measured, on_every_core, row, table
from speed import costs, waits
from threadpoolctl import threadpool_info

A, B = Job("speed.workloads.linear_sweep"), Job("speed.workloads.fit_and_score", devices=1)
C, FIVE = Job("speed.workloads.nonlinear_error"), Job("speed.workloads.five_class")
E, F = Job("speed.workloads.nonlinear_sweep"), Job("speed.workloads.genomics")
G, H = Job("speed.workloads.few_shot", devices=1), Job("speed.workloads.many_classes").given(classes=50)
NUMBA_E = Job("peers.nonlinear.threaded_numba")
NUMPY_A = Job("peers.linear.vectorised_numpy")
I, L = Job("speed.workloads.estimators"), Job("speed.workloads.count_study")  # noqa: E741
BY_HAND_G = Job("peers.few_shot.by_hand", devices=1)
NUMPY_F, NUMPY_I = Job("peers.genomics.numpy_loop"), Job("peers.estimators.vectorised_numpy")
PEERS = {
    "threaded Numba": "threaded_numba",
    "vectorised NumPy": "vectorised_numpy",
    "batched PyTorch": "batched_torch",
    "plain JAX": "plain_jax",
    "scikit-learn loop": "scikit_learn",
}


class Setting(NamedTuple):
    """Whether JAX has an accelerator, and a folder that holds the release's jaxobc/, if it is to be a contender."""

    gpu: bool
    release: str

    def versions(self, job):
        return {"jaxobc": job} | ({"the release": job._replace(checkout=self.release)} if self.release else {})

    def checkouts(self):
        return {name: job.checkout for name, job in self.versions(A).items()}


def monte_carlo(trials):
    return 4 * 0.1 * (2 / trials) ** 0.5  # four standard errors of a difference; a trial's spread is under 0.1


def peers(module):
    """Plain JAX gets one CPU device: its batched LAPACK calls use every core, and deadlock with one device a core."""
    return {name: Job(f"{module}.{function}", devices=1) for name, function in PEERS.items()}


class Match(NamedTuple):
    """A workload and its best peer. A `threaded` peer uses every core, and any other is run once on each."""

    unit: str
    ours: Job
    peer_name: str
    peer: Job
    threaded: bool = False
    tolerance: Any = monte_carlo

    def given(self, **options):
        return self._replace(ours=self.ours.given(**options), peer=self.peer.given(**options))


def matches():
    def numba(unit, ours, module, tolerance=monte_carlo):
        return Match(unit, ours, "Numba", Job(f"peers.{module}.threaded_numba", devices=1), True, tolerance)

    common = Match("µs", B.given(common=True), "NumPy", Job("peers.scoring.common_numpy"), tolerance=lambda _: 1e-3)
    genes = Match("µs", F, "NumPy", NUMPY_F)
    resampling = Match("µs", I, "NumPy", NUMPY_I)
    quadrics = Match("µs", E, "NumPy", Job("peers.quadrics.vectorised_numpy"))
    return {
        "A, a linear sweep": numba("ns", A, "linear"),
        "A with random sampling": Match("ns", A, "NumPy", NUMPY_A).given(random=True),
        "B, fit and score": numba("µs", B, "scoring", lambda _: 1e-3),
        "B with common points": common,
        "C, a non-linear BEE": numba("µs", C, "error", lambda _: 5e-3),
        "E, a non-linear sweep": Match("µs", E, "Numba", NUMBA_E, True),
        "E, if the peer's trials share points": Match("µs", E, "Numba", NUMBA_E.given(group=64), True),
        "F, genes": genes.given(side=2000),
        "G, a few-shot head": Match("µs", G, "JAX by hand", BY_HAND_G, True, lambda _: 1e-6),
        "I, four estimators of LDA": resampling.given(rule="lda"),
        "I, four estimators of 3-NN": resampling.given(rule="knn"),
        "J, genes with cross-validation": genes.given(estimator="cv"),
        "J, genes with the bootstrap": genes.given(estimator="bootstrap"),
        "K, quadrics of 20 features": quadrics.given(side=20),
        "K, quadrics of 50 features": quadrics.given(side=50),
        "L, counts": Match("µs", L, "NumPy", Job("peers.counts.numpy_loop")),
    }


def against_best_peers(setting, letters=None):
    """One core against one, and all against all."""
    on_cores = [f"{each}, {cores}" for cores in ("1 core", f"{CORES} cores") for each in ("time", "speed-up")]
    yield heading("workload", "best peer", *on_cores, "first result, s")
    for name, match in matches().items():
        if letters and name[0] not in letters:
            continue
        cells = []
        for core in (0, None):
            ours = measured(match.ours._replace(core=core))
            is_copied = core is None and not match.threaded
            if not (peer := on_every_core(match.peer) if is_copied else measured(match.peer._replace(core=core))):
                break
            check(name, peer, ours, match.tolerance)
            cells += f"{figure(ours.seconds * UNITS[match.unit[0]])} {match.unit}", f"{peer.seconds / ours.seconds:.1f}"
        yield row(name, match.peer_name, *cells or ["not installed", "", "", ""], f"{ours.first:.0f}")


def neighbours_of_i_and_l(setting):
    """Studies like I and L, which have no peer."""
    cases = {
        "I with QDA": I.given(rule="qda", trials=2048),
        "I with the OBC": I.given(rule="obc", trials=2048),
        "I with 7-NN and three classes": I.given(rule="knn", k=7, classes=3, trials=1024),
        "L with Poisson counts": L.given(family="poisson"),
        "L with four categories": L.given(family="categorical"),
        "L with three classes": L.given(classes=3, trials=512),
    }
    for name, job in cases.items():
        yield from table(name, "µs a trial", setting.versions(job), monte_carlo)


def workload_a(setting):
    ours = setting.versions(A) | ({} if setting.gpu else {"jaxobc, one core": A._replace(devices=1)})
    yield from table("A", "ns a trial", ours | peers("peers.linear"), monte_carlo)


def workload_b(setting):
    plain = {"plain NumPy": Job("peers.scoring.plain_numpy")}
    yield from table("B", "µs a data set", setting.versions(B) | peers("peers.scoring") | plain, lambda _: 1e-3)


def workload_c(setting):
    reference = measured(C.given(samples=2**17, sets=200)).answer

    def rms(result):
        error = np.sqrt(np.mean(np.subtract(result.answer, reference) ** 2))
        assert error < 0.001 * (1 + 4 / np.sqrt(2 * len(reference))), f"An RMS error of {error} misses 0.001."
        return f"{error:.5f}"

    counts = {f"counting in {name}": Job(f"peers.error.{PEERS[name]}") for name in list(PEERS)[:2]}
    yield from table("C", "µs a posterior", {"jaxobc": C} | counts, extra=("RMS error", rms))


def workload_d(setting):
    yield from table("D", "µs a posterior", {"value": C, "value and gradient": C.given(gradient=True)}, lambda _: 1e-5)


def workload_e(setting):
    numba = {"threaded Numba": NUMBA_E, "threaded Numba, 64 trials sharing their points": NUMBA_E.given(group=64)}
    batched = {name: peers("peers.batched_nonlinear")[name] for name in ("batched PyTorch", "plain JAX")}
    yield from table("E", "µs a trial", setting.versions(E) | numba | batched, monte_carlo)


def workload_f(setting):
    for side in (2000, 20_000):
        contenders = {"jaxobc": F.given(side=side), "NumPy loop": NUMPY_F.given(side=side)}
        yield from table(f"F, D = {side:,}", "ms a trial", contenders, monte_carlo)


def workload_g(setting):
    scratch = "scratch, MB", lambda result: figure(result.scratch / 2**20)
    contenders = setting.versions(G) | {"by hand in JAX": BY_HAND_G}
    yield from table("G", "ms a step", contenders, lambda _: 1e-6, scratch)
    yield from table("G, general", "ms a step", {"jaxobc": G.given(covariance="general")}, extra=scratch)


def workload_h(setting):
    if setting.release:
        yield from table("H", "ms a trial", setting.versions(H), monte_carlo)
    yield heading("H with", "µs a trial", "over K², ns", "first result, s")
    for classes in (4, 8, 9, 20, 50, 100):
        result = measured(H.given(classes=classes))
        times = result.seconds * 1e6, result.seconds * 1e9 / classes**2
        yield row(f"K = {classes}", *map(figure, times), f"{result.first:.1f}")


def budget(setting):
    """The trials that a standard error of 1e-4 takes follow from the spread of a trial's error, noise included."""
    yield heading("E to a standard error of 1e-4", "`samples`", "spread", "µs a trial", "s", "with the first result")
    cases = [("jaxobc", E.given(spread=True), samples) for samples in (16, 64, 256, 1024)]
    cases += [("threaded Numba", NUMBA_E, 64)]
    for name, job, samples in cases:
        spread = measured(E.given(samples=samples, spread=True)).answer[0]
        if result := measured(job.given(samples=samples)):
            seconds = result.seconds * (spread / 1e-4) ** 2
            figures = map(figure, (spread, result.seconds * 1e6, seconds, seconds + result.first))
            yield row(name, f"{samples:,}", *figures)


def workload_q(setting):
    yield from waits.workload_q(setting.checkouts())


def workload_r(setting):
    yield from waits.workload_r(setting.checkouts())


def first_results(setting):
    yield from costs.first_results(setting.checkouts())


def five_class(setting):
    loops = {"NumPy/SciPy loop": "scipy_loop", "NumPy loop, vectorised within a trial": "vectorised_loop"}
    contenders = setting.versions(FIVE) | {
        name: Job(f"peers.five_class.{function}") for name, function in loops.items()
    }
    yield from table("five-class", "µs a trial", contenders, monte_carlo)


def variants(setting):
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


def precision(setting):
    """Both precisions see the same random numbers, so they must agree far inside the Monte Carlo error."""
    yield heading("float32 against float64", "largest difference")
    for name, job, bound in (("A, means", A, 1e-6), ("B, log odds", B, 1e-3), ("C, estimates", C, 1e-5)):
        single, double = measured(job), measured(job.given(double=True)._replace(x64=True))
        check(name, single, double, lambda _, bound=bound: bound)
        yield row(name, f"{np.abs(np.subtract(single.answer, double.answer)).max():.1e}")


def blocks(setting):
    others = {
        f"2^{power} trials a block": A._replace(block=2**power) for power in ((16, 17, 20) if setting.gpu else (8, 12))
    }
    yield from table(
        "A", "ns a trial", {f"2^{18 if setting.gpu else 10} trials a block (default)": A} | others, lambda _: 1e-6
    )


def tenfold(setting):
    cases = {
        "A, trials": (A, A.given(times=10)),
        "A, features": (A, A.given(side=50)),
        "B, data sets": (B, B.given(sets=20_000)),
        "B on 200 data sets, features": (B, B.given(side=100, sets=200)),
        "C, posteriors": (C, C.given(sets=20_000)),
        "E, trials": (E, E.given(times=10)),
        "E, features": (E, E.given(side=50)),
        "G, episodes": (G, G.given(sets=40)),
        "G, features": (G, G.given(side=5120)),
        "G, classes": (G, G.given(classes=200)),
    }
    yield heading("ten times the", "µs each, usual", "tenfold", "peak memory, MB, usual", "tenfold")
    for name, jobs in cases.items():
        results = [*map(measured, jobs)]
        yield row(name, *(figure(each.seconds * 1e6) for each in results), *(each.memory for each in results))


def floor(setting):
    yield from costs.floor(*(measured(job).seconds for job in (A, B)))


USUAL = {
    "peers": against_best_peers,
    "A": workload_a,
    "B": workload_b,
    "C": workload_c,
    "D": workload_d,
    "E": workload_e,
    "F": workload_f,
    "G": workload_g,
    "H": workload_h,
    "Q": workload_q,
    "R": workload_r,
    "five-class": five_class,
    "floor": floor,
}
SUITES = USUAL | {"variants": variants, "precision": precision, "blocks": blocks, "budget": budget}
SUITES |= {"tenfold": tenfold, "first-results": first_results, "neighbours": neighbours_of_i_and_l}
SUITES |= {letter: functools.partial(against_best_peers, letters=letter) for letter in "IJKL"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default the first {len(USUAL)}")
    parser.add_argument("--out", type=Path, default="benchmark-results.md", help="(default: %(default)s)")
    parser.add_argument("--release", default="", help="a folder that holds an earlier jaxobc/, to be timed too")
    options, start = parser.parse_args(), time.perf_counter()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    if options.release and not Path(options.release, "jaxobc").is_dir():
        parser.error(f"{options.release} has no jaxobc/")
    describe = "import jax, json; d = jax.devices()[0]; print(json.dumps([jax.__version__, d.platform, d.device_kind]))"
    version, platform, device = in_process("-c", describe)
    with options.out.open("w", encoding="utf-8") as file:

        def say(line):
            for stream in (sys.stdout, file):
                print(line, file=stream, flush=True)

        kernels = ", ".join(str(each.get("architecture", each["internal_api"])) for each in threadpool_info())
        say(f"JAX {version} on {device}, {CORES} CPU cores. The best of at least three warm runs.")
        say(f"NumPy's BLAS kernels: {kernels}. Those of an older CPU, as OPENBLAS_CORETYPE may force, slow the peers.")
        for name in options.suites or USUAL:
            for line in SUITES[name](Setting(platform != "cpu", options.release)):
                say(line)
        say(f"\n{time.perf_counter() - start:.0f} s in all.")


if __name__ == "__main__":
    main()

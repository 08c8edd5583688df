"""Every built-in rule with every estimator, and every family, at two sizes: a trial's time beside its operations.

A study that does far fewer operations a nanosecond than the others is a cliff. The operations are those that the
method takes when it is written plainly, with a multiply-add as one. Each case runs on one core, with the programs of a
long sweep. All of them take about half an hour on two cores.

Usage: cd benchmarks && python -m speed.cliffs [name ...]
"""

import argparse
import json
import os
import queue
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from harness import CORES, figure, heading, in_process, row

SIZES = {"small": (30, 4), "tenfold": (300, 40)}  # rows and features
POINTS = 256
KEPT = 2  # features, by a filter
DRAW = 170
EVEN_DRAW = 25  # of a Sobol point
LOG = 20
COUNT = 300  # a Poisson draw, or its log probability
PLANNED = 2**38  # the operations of the sweep that each program is compiled for
TIMED = 0.25  # seconds


class Rule(NamedTuple):
    """With the operations of a fit, and of a decision. A plane's error is exact."""

    rule: Any
    truth: Any
    fit: float
    decide: float
    is_plane: bool = False


def gaussian(side, **options):
    import jaxobc as obc

    means = np.outer([0, side**-0.5], np.ones(side))
    return obc.gaussian_model(nu=side, m=means, dof=side + 4, mean_covariance=1, **options)


def rules(n, side):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    import jaxobc as obc

    prior = gaussian(side)
    gaps = obc.with_gaps(gaussian(side, covariance="diagonal"), 0.2 / side)
    domains = obc.two_domains(prior, prior, source_size=n, relatedness=0.9)
    bins = obc.discrete_model(beta=np.ones((2, side)))
    linear = n * side**2 / 2 + side**3 / 6
    quadratic = linear + side**3 / 2
    distances = side**2 + 2 * LOG
    ranking = side * (4 * n + 2 * LOG)
    lda = obc.rules.lda()
    return {
        "lda": Rule(lda, prior, linear, side, True),
        "lda, shrunk automatically": Rule(obc.rules.lda(shrinkage="auto"), prior, 2 * linear, side, True),
        "qda": Rule(obc.rules.qda(), prior, quadratic, distances),
        "qda, diagonal": Rule(obc.rules.qda(diagonal=True), prior, 3 * n * side, 4 * side),
        "nearest_mean": Rule(obc.rules.nearest_mean(), prior, 3 * n * side, side, True),
        "knn": Rule(obc.rules.knn(), prior, n, n * (2 * side + 6)),
        "optimal": Rule(obc.rules.optimal(prior), prior, quadratic, distances),
        "plug_in": Rule(obc.rules.plug_in(prior), prior, quadratic, distances),
        "filtered, with lda": Rule(obc.rules.filtered(KEPT, lda), prior, ranking, KEPT, True),
        "filtered": Rule(obc.rules.filtered(KEPT), prior, 2 * ranking + 100 * LOG, 2 * KEPT * LOG),
        "histogram": Rule(obc.rules.histogram(), bins, n + 2 * side, 1, True),
        "imputed": Rule(obc.rules.imputed(lda), gaps, linear + 2 * n * side, side, True),
        "complete_rows": Rule(obc.rules.complete_rows(lda), gaps, linear + n * side, side, True),
        "pooled": Rule(obc.rules.pooled(lda), domains, 2 * linear, side, True),
        "power": Rule(obc.rules.power(prior), domains, 2 * quadratic, distances),
        "transfer": Rule(
            obc.rules.transfer(prior, prior, draws=16), domains, 32 * side**2 * (4 * side + DRAW), 16 * distances
        ),
        "sklearn": Rule(obc.rules.sklearn(LinearDiscriminantAnalysis()), prior, 4 * linear, side),
    }


def rule_studies(name, n, side):
    """By estimator: the arguments of a study, and its operations."""
    import jaxobc as obc

    own = rules(n, side)[name]
    has_bins = name == "histogram"
    drawing = n * (DRAW if has_bins else side * (DRAW + side / 2))
    error = side**2 + 30 * LOG if own.is_plane else POINTS * (side * EVEN_DRAW + side**2 + 2 * own.decide)
    has_gaps = name in ("imputed", "complete_rows")
    belief = own.truth if has_bins else gaussian(side, covariance="diagonal" if has_gaps else "general")
    believed = 2 * POINTS * side * 4 * EVEN_DRAW if has_gaps else error  # a product of Student laws has no exact plane
    kernels = n * 3 * LOG if own.is_plane else 32 * n * (side * DRAW + own.decide)
    estimators = {
        "none": (None, 0),
        "resubstitution": (obc.estimators.resubstitution(), n * own.decide),
        "leave_one_out": (obc.estimators.leave_one_out(), n * (own.fit + own.decide)),
        "cross_validation": (obc.estimators.cross_validation(), 5 * own.fit + n * (DRAW + own.decide)),
        "bootstrap632": (obc.estimators.bootstrap632(), 100 * (own.fit + n * (DRAW + own.decide))),
        "bolstered": (obc.estimators.bolstered(), 2 * n * n * side + kernels),
        "bayesian": (obc.estimators.bayesian(belief), (0 if has_bins else n * side**2 / 2 + side**3) + believed),
        "calibrated": (obc.estimators.calibrated(), own.fit + POINTS * 2 * KEPT * 10 * LOG),
    }
    for label, (estimator, operations) in estimators.items():
        parts = {"truth": own.truth, "rules": {name: own.rule}, "estimators": {label: estimator} if estimator else {}}
        yield label, parts, drawing + own.fit + error + operations


def families(n, side):
    """A model; the operations of drawing one point, and of its density in one class; and those of an update."""
    import jax

    import jaxobc as obc

    general = gaussian(side)
    square = side**2 / 2
    update = n * square + side**3
    drawn = side * EVEN_DRAW + square
    members = jax.vmap(obc.draw_population, (0, None))(jax.random.split(jax.random.key(0), 8), general)
    a = np.full((2, side), 100.0)
    return {
        "general covariances": (general, drawn, square + LOG, update),
        "a shared covariance": (gaussian(side, shared=True), 0, 0, update),
        "diagonal covariances": (gaussian(side, covariance="diagonal"), side * 4 * EVEN_DRAW, side * LOG, 3 * n * side),
        "spherical covariances": (
            gaussian(side, covariance="spherical"),
            side * EVEN_DRAW,
            2 * side + LOG,
            3 * n * side,
        ),
        "known covariances": (
            obc.gaussian_model(nu=side, m=general.m, covariance="known", Sigma=np.eye(side) * [[[1]], [[2]]]),
            drawn,
            square,
            side**3,
        ),
        "Johnson": (
            obc.transform(general, obc.johnson("SU", delta=2)),
            drawn + 2 * side * LOG,
            square + 2 * side * LOG,
            update,
        ),
        "a mixture of two models": (
            obc.mixture_model([general, gaussian(side, shared=True)]),
            drawn,
            2 * (square + 2 * LOG),
            4 * update,
        ),
        "eight populations": (obc.finite_model(members), drawn, 8 * (square + LOG), 8 * n * square),
        "bins": (obc.discrete_model(beta=np.ones((2, side))), 0, 0, n + 2 * side * DRAW),
        "categories": (obc.categorical_model(beta=[np.ones((2, 4))] * side), side * EVEN_DRAW, side, n * side),
        "Poisson": (obc.poisson_model(a=a, b=10), side * 2 * EVEN_DRAW, side, n * side * COUNT),
        "negative binomial": (
            obc.negative_binomial_model(a=a, b=10),
            side * 2 * EVEN_DRAW,
            side,
            side * (5 * n * COUNT + 8 * 512 * 2 * LOG),
        ),
        "negative binomial, in millions": (
            obc.negative_binomial_model(a=a, b=1e-4),
            side * 2 * COUNT,
            side * 12 * COUNT,
            5 * n * side * COUNT,
        ),
        "multinomial": (obc.multinomial_model(beta=a / 10, total=100), side * COUNT, side * COUNT, n * side * COUNT),
    }


def family_studies(name, n, side):
    import jaxobc as obc

    model, point, density, update = families(n, side)[name]
    parts = {"truth": model, "rules": {"obc": obc.rules.optimal(model)}}
    parts["estimators"] = {"bee": obc.estimators.bayesian(model)}
    drawing = 0 if name == "bins" else 2 * min(n, side) * side * DRAW
    yield "bayesian", parts, drawing + update + 1.25 * POINTS * 2 * (point + 2 * density)


def seconds_a_trial(study, operations):
    import jax

    import jaxobc as obc
    from jaxobc.studies.sweeps import driver, points

    driver.point_of = lambda study, devices, *_: points.point_of(study, devices, int(PLANNED / operations))

    def timed(trials):
        start = time.process_time()
        obc.sweep(jax.random.key(0), study, trials, progress=False)
        return time.process_time() - start

    timed(trials := 4)
    idle = timed(trials)
    while (seconds := timed(trials)) < TIMED or (trials < 1024 and seconds < min(2, 4 * idle)):
        trials *= 4
    return (seconds if seconds > 20 * TIMED else min(seconds, timed(trials))) / trials  # more trials may have compiled


def measure(name, size, core):
    """The seconds and the operations of each study of a rule or a family, unless `Study` refuses it."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core]])
    import jaxobc as obc

    warnings.simplefilter("ignore")
    n, side = SIZES[size]
    results = {}
    for label, parts, operations in (rule_studies if name in rules(n, side) else family_studies)(name, n, side):
        try:
            study = obc.Study(sizes=[n], samples=POINTS, **parts)
        except ValueError:
            continue
        results[label] = seconds_a_trial(study, operations), operations
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="of rules or families, as printed; by default all")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        return print(json.dumps(measure(*options.call)))
    names = options.names or [*rules(*SIZES["small"]), *families(*SIZES["small"])]
    cases = [(name, size) for name in names for size in SIZES]
    free = queue.Queue()
    for core in range(CORES):
        free.put(core)

    def on_a_free_core(case):
        core = free.get()
        results = in_process(__file__, "--call", json.dumps([*case, core]), JAX_NUM_CPU_DEVICES="1")
        free.put(core)
        return results

    print(heading("rule or family", "size", "estimator", "µs a trial", "operations", "operations a ns"))
    with ThreadPoolExecutor(CORES) as pool:
        for case, results in zip(cases, pool.map(on_a_free_core, cases), strict=True):
            for label, (seconds, operations) in results.items():
                figures = seconds * 1e6, operations, operations / seconds / 1e9
                print(row(*case, label, *map(figure, figures)), flush=True)


if __name__ == "__main__":
    main()

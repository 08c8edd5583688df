"""The ``jaxobc`` command."""

import argparse
import contextlib
import os
import runpy
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxobc.base import checks
from jaxobc.base.version import VERSION
from jaxobc.studies import builtin
from jaxobc.studies.study import Study
from jaxobc.studies.sweeps import MAX_TRIALS, sweep

_DEFAULT_TRIALS = 10_000


def _whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            return checks.whole_number("it", float(text.replace(",", "")), least, most)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}") from None

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxobc", description="Optimal Bayesian classification in JAX.")
    parser.add_argument("--version", action="version", version=VERSION)
    run = parser.add_subparsers(dest="command", required=True).add_parser(
        "run", help="run a simulation study", description="Run a study and print each rule's mean true error."
    )
    names = ", ".join(builtin.files())
    run.add_argument(
        "study",
        nargs="?",
        default="five-class",
        metavar="STUDY",
        help=f"a built-in study ({names}), or a Python file that defines `study` (default: %(default)s)",
    )
    run.add_argument(
        "--trials",
        type=_whole_number(1, MAX_TRIALS),
        metavar="N",
        help=f"such as 5000 or 1e6 (default: the file's `trials`, or {_DEFAULT_TRIALS})",
    )
    run.add_argument("--seed", type=_whole_number(0, 2**32 - 1), default=0, metavar="S", help="(default: 0)")
    return parser


def _use_every_core() -> None:
    """One CPU device a core, unless the user chose a number or JAX has already started."""
    if "JAX_NUM_CPU_DEVICES" in os.environ or "device_count" in os.environ.get("XLA_FLAGS", ""):
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", cores or 1)


def _load(name: str) -> dict[str, Any]:
    """The variables of a study's file."""
    path = builtin.files().get(name, Path(name))
    if not path.is_file():
        raise ValueError(
            f"Unknown study {name!r}: it is not a file, and the built-in studies are {', '.join(builtin.files())}."
        )
    if name not in builtin.files():
        sys.path.insert(0, str(path.resolve().parent))  # as for a script, so that it can import its neighbours
    try:
        variables = runpy.run_path(str(path))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{where}: {type(error).__name__}: {error}") from error
    if not isinstance(variables.get("study"), Study):
        raise ValueError(f"{path} must define `study = jaxobc.Study(...)`.")
    return variables


def _with_stderr(means: Any, stderrs: Any) -> list[str]:
    places = 5 if (stderrs < 1e-4).any() else 4
    pairs = zip(means.values, stderrs.values, strict=True)
    return [f"{mean:.{places}f} +/- {stderr:.{places}f}" if mean == mean else "-" for mean, stderr in pairs]


def _table(sizes: Sequence[int], columns: list[tuple[str, list[str]]]) -> str:
    cells = [[heading, *values] for heading, values in [("n", [str(n) for n in sizes]), *columns]]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    return "\n".join("   ".join(row) for row in zip(*padded, strict=True))


def _report(results: Any, published: Mapping[str, Mapping[int, float]]) -> str:
    sizes = results["n"].values.tolist()
    errors, estimates = [], []
    for rule in results["rule"].values:
        own = results.sel(rule=rule)
        errors.append((rule, _with_stderr(own["error_mean"], own["error_stderr"])))
        if rule in published:
            errors.append(("published", [f"{published[rule][n]:.4f}" if n in published[rule] else "-" for n in sizes]))
        if own["failed"].any():
            errors.append(("failed", [f"{count:,}" for count in own["failed"].values]))
        for estimator in results["estimator"].values if "estimator" in results.dims else ():
            pair = own.sel(estimator=estimator)
            estimates.append((f"{rule}: {estimator}", _with_stderr(pair["estimate_mean"], pair["estimate_stderr"])))
            estimates.append(("RMS", [f"{rms:.4f}" for rms in pair["estimate_rms"].values]))
    text = f"Mean true error +/- its standard error\n{_table(sizes, errors)}"
    return text + (f"\n\nMean error estimate +/- its standard error\n{_table(sizes, estimates)}" if estimates else "")


def _run(name: str, trials: int | None, seed: int) -> None:
    _use_every_core()
    variables = _load(name)
    study, key = variables["study"], jax.random.key(seed)
    trials = checks.whole_number("trials", trials or variables.get("trials", _DEFAULT_TRIALS), 1, MAX_TRIALS)
    print(f"Compiling {name} ...", file=sys.stderr)
    start = time.perf_counter()
    sweep(key, study, trials=1, progress=False)
    compiled = time.perf_counter()
    results = sweep(key, study, trials=trials)
    speed = trials / (time.perf_counter() - compiled)
    print(_report(results, variables.get("published", {})))
    print(
        f"\n{trials:,} trials, seed {seed}, {results.attrs['dtype']}. Device: {results.attrs['device']}. "
        f"{speed:,.0f} trials a second, after {compiled - start:.1f} s of compilation."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        _run(options.study, options.trials, options.seed)
    except ValueError as error:
        print(f"jaxobc: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("jaxobc: interrupted", file=sys.stderr)
        return 130
    return 0

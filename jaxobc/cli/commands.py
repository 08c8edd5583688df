"""The command line's arguments and subcommands."""

import argparse
import math
import os
import runpy
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxobc.base import checks
from jaxobc.base.version import VERSION
from jaxobc.cli import figure
from jaxobc.cli.report import report
from jaxobc.cli.timing import timed
from jaxobc.compiler import disk
from jaxobc.storage.saving import save
from jaxobc.studies import builtin
from jaxobc.studies.simulation import MAX_TRIALS
from jaxobc.studies.study import Study
from jaxobc.studies.sweeps.driver import sweep
from jaxobc.studies.sweeps.grid import as_grid
from jaxobc.studies.sweeps.merging import merge
from jaxobc.studies.sweeps.stopping import ToleranceWarning, as_tolerance

_DEFAULT_TRIALS = 10_000


def _whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            return checks.whole_number("it", float(text.replace(",", "")), least, most)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}") from None

    return parse


def _tolerance(text: str) -> dict[str, float]:
    measure, _, number = text.rpartition("=")
    try:
        tolerance = {measure or "error": float(number)}
        as_tolerance(tolerance)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number, or such as estimate_rms=1e-4") from None
    return tolerance


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxobc", description="Optimal Bayesian classification in JAX.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="list the built-in studies").set_defaults(action=_list)

    run = commands.add_parser("run", help="run a study", description="Run a study and print its results.")
    run.set_defaults(action=_run)
    run.add_argument(
        "study",
        nargs="?",
        default="five-class",
        metavar="STUDY",
        help="a name from `jaxobc list`, or a Python file that defines `study` (default: %(default)s)",
    )
    run.add_argument(
        "--trials",
        type=_whole_number(1, MAX_TRIALS),
        metavar="N",
        help=f"such as 5000 or 1e6 (default: the file's `trials`, or {_DEFAULT_TRIALS}; with --tolerance, no limit)",
    )
    run.add_argument(
        "--tolerance",
        type=_tolerance,
        metavar="T",
        help="stop once every error's standard error is this small; or another measure's, as in estimate_rms=1e-4",
    )
    run.add_argument("--seed", type=_whole_number(0, 2**32 - 1), default=0, metavar="S", help="(default: 0)")
    run.add_argument(
        "--start", type=_whole_number(0, MAX_TRIALS), default=0, metavar="I", help="the first trial, in a job array"
    )
    run.add_argument("--out", metavar="FILE", help="a netCDF file to save to as it runs, and to resume from")
    run.add_argument("--no-cache", action="store_true", help="neither read nor keep compiled code")

    join = commands.add_parser("merge", help="join and print results", description="Join the parts of a sweep.")
    join.set_defaults(action=_merge)
    join.add_argument("files", nargs="+", metavar="FILE", help="files from `run --out`")
    join.add_argument("--out", metavar="FILE", help="a new file for the joined results")
    for command in (run, join):
        command.add_argument("--plot", metavar="FILE", help="draw the results in a .png, .pdf or .svg file")
    return parser


def _load(name: str) -> dict[str, Any]:
    """The variables of a study's file."""
    path = builtin.files().get(name, Path(name))
    if not path.is_file():
        raise ValueError(f"Unknown study {name!r}: it is not a file, nor one of those that `jaxobc list` shows.")
    if name not in builtin.files():
        sys.path.insert(0, str(path.resolve().parent))  # as for a script, so that it can import its neighbours
    try:
        variables = runpy.run_path(str(path))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{where}: {type(error).__name__}: {error}") from error
    study = variables.get("study")
    if not (callable(study) if variables.get("grid") else isinstance(study, Study)):
        raise ValueError(f"{path} must define `study = jaxobc.Study(...)`, or a `grid` and a function `study` of it.")
    return variables


def _list(options: argparse.Namespace) -> None:
    width = max(map(len, builtin.files()))
    for name, path in builtin.files().items():
        print(f"{name:<{width}}  {builtin.summary(path)}")
    print(f"\nTheir files, to read or copy, are in {Path(builtin.__file__).parent}")


def _run(options: argparse.Namespace) -> None:
    if options.no_cache:
        os.environ[disk.SWITCH] = "0"
    variables = _load(options.study)
    usual = MAX_TRIALS - options.start if options.tolerance else variables.get("trials", _DEFAULT_TRIALS)
    trials = checks.whole_number("trials", options.trials or usual, 1, MAX_TRIALS)
    grid = as_grid(variables.get("grid"))
    published = variables.get("published", {})
    if options.plot is not None:
        figure.check(options.plot, math.prod(map(len, grid.values())), [options.out])
    key = jax.random.key(options.seed)
    settings = {"grid": grid, "start": options.start, "out": options.out, "tolerance": options.tolerance}
    print(f"Compiling {options.study} ...", file=sys.stderr)
    with warnings.catch_warnings():
        warnings.simplefilter("always", ToleranceWarning)
        warnings.showwarning = lambda message, *_: print(f"jaxobc: warning: {message}", file=sys.stderr)
        results, seconds = timed(lambda: sweep(key, variables["study"], trials, **settings))
    trials = int(results.attrs["trials"])
    if jax.process_index() == 0:
        timing = f"{trials / seconds.running:,.0f} trials a second, after {seconds.compiling:.1f} s of compilation."
        closing = (
            f"{trials:,} trials, seed {options.seed}, {results.attrs['dtype']}. Device: {results.attrs['device']}."
        )
        closing += f" {timing if options.out is None else f'Saved in {options.out}.'}"
        _present(results, published, closing, options.plot)


def _present(results: Any, published: Any, closing: str, plot: str | None) -> None:
    """Print the tables and draw the figure, each even if the other fails."""
    try:
        print(f"{report(results, published)}\n\n{closing}", flush=True)
    finally:
        if plot is not None:
            figure.draw(plot, results, published)


def _merge(options: argparse.Namespace) -> None:
    if options.out is not None and os.path.lexists(options.out):
        raise ValueError(f"{options.out} exists. Give --out a new file.")
    results = merge(options.files)
    if options.plot is not None:
        figure.check(options.plot, math.prod(results["error_mean"].shape[:-2]), [options.out, *options.files])
    if options.out is not None:
        save(options.out, results)
    closing = f"{results.attrs['trials']:,.0f} trials, in the ranges {results.attrs['ranges']}."
    _present(results, {}, closing, options.plot)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        options.action(options)
    except (ValueError, OSError) as error:
        print(f"jaxobc: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("jaxobc: interrupted", file=sys.stderr)
        return 130
    return 0

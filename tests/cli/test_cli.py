"""The command line."""

import os
import runpy
import subprocess
import sys
import types

import numpy as np
import pytest

import jaxobc as obc
from jaxobc.cli import main, timing
from jaxobc.compiler import target
from jaxobc.studies import builtin
from jaxobc.studies.sweeps import driver, runner
from tests import reference

STUDY = """
import jaxobc as obc
truth = obc.gaussian_population(mean=[[-1], [1]], cov=1)
study = obc.Study(truth=truth, rules={"100% {lda}": obc.rules.lda()}, sizes=[2, 100000])
"""


@pytest.mark.essential
def test_the_five_class_curve_matches_the_published_one(tmp_path):
    command = [sys.executable, "-m", "jaxobc", "run", "--trials", "2e4", "--out", tmp_path / "five.nc"]
    subprocess.run(command, capture_output=True, check=True)
    variables, results = runpy.run_path(str(builtin.files()["five-class"])), obc.load(tmp_path / "five.nc")
    ours = results.sel(rule="obc")
    np.testing.assert_allclose(ours["error_mean"], variables["curve"], atol=0.005)
    np.testing.assert_allclose(ours["error_sd"], reference.FIVE_CLASS_SD, atol=0.005)
    assert (ours["error_mean"] < results["error_mean"].sel(rule="lda")).all()


@pytest.mark.slow
def test_a_study_file_runs_from_anywhere(tmp_path):
    (tmp_path / "my study.py").write_text(STUDY)
    command = [sys.executable, "-m", "jaxobc", "run", "my study.py", "--trials", "1e3", "--seed", "4"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[1].split() == ["n", "100%", "{lda}", "failed"]
    assert lines[2].split() == ["2", "-", "1,000"]
    assert lines[3].split()[:3] == ["100000", "0.15866", "+/-"]
    assert "1,000 trials, seed 4" in lines[-1] and "trials a second" in lines[-1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is found by XDG_CACHE_HOME")
def test_compiled_code_is_kept_for_the_next_run_unless_refused(tmp_path):
    listener = """
import jax, sys
jax.monitoring.register_event_duration_secs_listener(lambda event, _, **names: print(names, file=sys.stderr))
"""
    (tmp_path / "study.py").write_text(listener + STUDY)
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAXOBC_CACHE": "1"}

    def run(*options):
        command = [sys.executable, "-m", "jaxobc", "run", "study.py", "--trials", "10", *options]
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True, check=True)
        assert "cpu_aot_loader" not in done.stderr
        return done.stdout.splitlines()[:-1], "jit(mapped)" not in done.stderr

    table, is_loaded = run("--no-cache")
    assert not is_loaded
    assert not (tmp_path / "jaxobc").exists()
    run()
    assert (tmp_path / "jaxobc").stat().st_mode & 0o777 == 0o700
    assert run() == (table, True)


def test_an_accelerator_compiles_a_study_once_and_that_is_not_running_time(tmp_path, capsys, monkeypatch):
    """On the clock here, a sweep's program takes 100 s to compile and each of its rounds 2 s to run."""
    spent, compile, collected = [], runner.compile_side_by_side, driver.collected
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(runner, "compile_side_by_side", lambda *arguments: spent.append(100) or compile(*arguments))
    monkeypatch.setattr(driver, "collected", lambda *arguments: spent.append(2) or collected(*arguments))
    monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=lambda: sum(spent)))
    (study := tmp_path / "study.py").write_text(STUDY.replace("2, 100000", "6"))
    with target.planned_for("gpu"):
        assert main(["run", str(study), "--trials", "1000"]) == 0
    assert spent == [100, 2]
    assert "500 trials a second, after 100.0 s of compilation" in capsys.readouterr().out


def test_a_tolerance_needs_no_number_of_trials(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (study := tmp_path / "study.py").write_text(STUDY.replace("2, 100000", "6") + "trials = 5")
    assert main(["run", str(study), "--tolerance", "1e-3", "--out", str(tmp_path / "a.nc")]) == 0
    results = obc.load(tmp_path / "a.nc")
    assert 9e-4 < results["error_stderr"].item() <= 1e-3
    assert f"{results.attrs['trials']:,} trials" in capsys.readouterr().out
    assert main(["run", str(study), "--tolerance", "1e-3", "--trials", "300"]) == 0
    assert "jaxobc: warning: After all 300 trials" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["run", "--tolerance", "0"])
    assert "is not a positive number" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Unknown study"),
        ("x = 1", "must define `study"),
        ("study = (", "SyntaxError"),
        (STUDY.replace("cov=1", "cov=-1"), "line 3: ValueError: cov must be positive definite"),
    ],
)
def test_a_bad_study_is_explained(tmp_path, capsys, monkeypatch, text, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    if text is not None:
        (tmp_path / "bad.py").write_text(text)
    assert main(["run", str(tmp_path / "bad.py")]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("option", [["--trials", "0"], ["--trials", "many"], ["--trials", "1.5"], ["--seed", "-1"]])
def test_a_bad_option_is_explained(capsys, option):
    with pytest.raises(SystemExit):
        main(["run", *option])
    assert "is not a whole number" in capsys.readouterr().err


@pytest.mark.slow
def test_every_built_in_study_is_listed_and_builds(capsys):
    assert main(["list"]) == 0
    listed = capsys.readouterr().out
    for name, path in builtin.files().items():
        variables = runpy.run_path(str(path))
        point = {axis: values[-1] for axis, values in variables.get("grid", {}).items()}
        study = variables["study"](**point) if point else variables["study"]
        assert f"{name} " in listed and builtin.summary(path) and isinstance(study, obc.Study)


@pytest.mark.long
def test_hughes_peaking_in_parts(tmp_path, capsys):
    parts = [str(tmp_path / name) for name in ("0.nc", "1.nc")]
    for index, part in enumerate(parts):
        assert main(["run", "hughes", "--trials", "2e4", "--start", str(20_000 * index), "--out", part]) == 0
    assert "== bins = 4 ==" in (printed := capsys.readouterr().out) and f"{1 - 0.679071:.4f}" in printed
    assert main(["merge", *parts, "--out", parts[0]]) == 2 == main(["merge", parts[0], parts[0]])
    assert (
        main(["merge", *parts, "--out", str(tmp_path / "all.nc")]) == 0 and "40,000 trials" in capsys.readouterr().out
    )
    results, exact = obc.load(tmp_path / "all.nc"), runpy.run_path(str(builtin.files()["hughes"]))["published"]
    expected = [[list(exact(bins)["obc"].values())] for bins in results["bins"].values]
    assert (abs(results["error_mean"] - expected) < 4 * results["error_stderr"]).all()

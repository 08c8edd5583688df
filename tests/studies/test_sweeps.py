"""Grids, parts and files of sweeps: the same results however they are gathered, and nothing lost."""

import errno
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray
from scipy import stats
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jaxobc as obc
from jaxobc.compiler import layout, shortcuts
from jaxobc.compiler.jaxprs import footprint
from jaxobc.storage import files
from jaxobc.studies import blocks
from jaxobc.studies.description import describe
from jaxobc.studies.kernel import traced_trial
from tests import programs, sweeper
from tests.sweeper import KEPT, run


def assert_same(ours, theirs):
    xarray.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)
    assert all(ours.attrs[name] == theirs.attrs[name] for name in ("trials", "ranges", "study_digest"))


def test_summaries_are_those_of_the_trials_for_any_blocks_and_devices(key, monkeypatch):
    results, trials = run(KEPT), jax.device_get(obc.simulate(key, sweeper.study(), KEPT))
    for name, values in {"error": trials.error, "estimate": trials.estimate, "metric_value": trials.metric}.items():
        np.testing.assert_allclose(results[name], values, rtol=1e-5)
    paired = trials.error[0, 0] - trials.error[1, 0]
    expected = {
        "error_sd": trials.error.std(-1, ddof=1),
        "estimate_rms": np.sqrt(((trials.estimate - trials.error[:, None]) ** 2).mean(-1)),
        "metric_stderr": stats.sem(trials.metric, -1),
        "error_difference": paired.mean() * np.array([[[0], [1]], [[-1], [0]]]),
        "error_difference_stderr": stats.sem(paired) * (1 - np.eye(2))[..., None],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(results[name], values, rtol=1e-4)
    monkeypatch.setattr(layout, "trials_in_block", lambda *_: 8)
    assert_same(run(KEPT, devices=jax.devices()[:1]), results)


def test_parts_merge_and_indices_do_not_wrap(tmp_path):
    first, last = run(2000, out=tmp_path / "a.nc"), run(5000, start=2500, keep_trials=500)
    last.to_netcdf(tmp_path / "b.nc", engine="scipy")
    assert json.loads(obc.merge([last, first]).attrs["ranges"]) == [[0, 2000], [2500, 7500]]
    assert_same(obc.merge(tmp_path / "b.nc", run(500, start=2000), str(tmp_path / "a.nc")), run(7500))
    across = run(20, start=2**32 - 10, out=tmp_path / "far.nc")
    assert_same(obc.merge(run(10, start=2**32 - 10), run(10, start=2**32)), obc.load(tmp_path / "far.nc"))
    assert (
        across["trial"][-1] == 2**32 + 9
        and (across["error"].values[..., 10:] != first["error"].values[..., :10]).mean() > 0.5
    )
    options = {"trials": 10, "start": 2000, "keep_trials": True}
    for message, other in {
        "trials 1,990 to 1,999 would be counted twice": run(20, start=1990),
        "the key differs": obc.sweep(jax.random.key(1), sweeper.study(), **options),
        "differs, in truth.beta": obc.sweep(jax.random.key(0), sweeper.study(2), **options),
        "not the whole": last.sel(rule=["1"]),
    }.items():
        with pytest.raises(ValueError, match=message):
            obc.merge(first, other)


@pytest.mark.usefixtures("always_unrolled")
def test_a_grid_shares_random_numbers_and_one_compilation(key, tmp_path, compilations):
    def study(strength, note, seed):
        return sweeper.study(strength)

    options = {
        "grid": {"strength": [2, 1], "note": [None, "b", obc.rules.lda], "seed": [2**31]},
        "keep_trials": KEPT,
        "progress": False,
    }
    alone, compiled = run(5000), len(compilations)
    obc.sweep(key, study, 1000, out=tmp_path / "grid.nc", **options)
    results = obc.sweep(key, study, 5000, out=tmp_path / "grid.nc", **options)
    assert len(compilations) == compiled
    assert results["error_mean"].dims == ("strength", "note", "seed", "rule", "n")
    assert results["note"].values.tolist() == ["None", "b", "lda"]
    xarray.testing.assert_allclose(results.sel(strength=1, note="b", seed=2**31, drop=True), alone, rtol=1e-5)
    assert (results["error_sd"].sel(strength=2) < results["error_sd"].sel(strength=1)).all()


def test_a_file_resumes_extends_and_opens_in_plain_xarray(tmp_path):
    out = tmp_path / "out.nc"
    run(1000, out=out)
    assert_same(run(9000, out=out), whole := run(9000))
    written = out.stat().st_mtime_ns
    assert_same(run(9000, out=out), whole)
    assert out.stat().st_mtime_ns == written and os.listdir(tmp_path) == ["out.nc"]
    plain = xarray.load_dataset(out)
    assert_same(plain, whole)
    assert plain.attrs["format_version"] == 1 and plain.attrs["jax_version"] == jax.__version__
    assert json.loads(plain.attrs["study"])["truth"]["beta"]["values"] == [[2, 1], [1, 2]]


def test_what_is_refused_is_left_as_it_was(key, tmp_path):
    out = tmp_path / "out.nc"
    run(100, keep_trials=10, out=out)
    good = out.read_bytes()

    def refused(message, contents, study=None, key=key, **options):
        out.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            obc.sweep(key, study or sweeper.study(), **{"trials": 200} | options, out=out)
        assert out.read_bytes() == contents

    refused("the key differs", good, key=jax.random.key(1))
    refused("the study differs", good, sweeper.study(1.0001))
    refused("holds trials 0 to 99", good, trials=50)
    refused("holds trials 0 to 99", good, start=100)
    refused("did not keep", good, keep_trials=11)
    with files.locked(out):
        refused("Another writer", good)
    number = good.index(np.array(obc.load(out)["moments"][1, 0, 0, 0], ">f8").tobytes())
    for place in (1, 20, good.index(b"[[0, 100]]") + 5, number + 7):
        refused("damaged", good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :])
    for contents in (b"", b"my thesis", good[:-40], good[:200]):
        refused("damaged", contents)
    obc.save(out, sweeper.study().truth)
    refused("not the whole of a sweep", out.read_bytes())


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_is_named_with_the_way_out(code, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    results = run(10, out=(out := tmp_path / "out.nc"))
    before = out.read_bytes()
    monkeypatch.setattr("fcntl.flock", flock)
    for write in (lambda: run(20, out=out), lambda: obc.save(out, results)):
        with pytest.raises(
            OSError, match=rf"out.nc: .* not support flock \({os.strerror(code)}\).* local disk"
        ) as caught:
            write()
        assert caught.value.errno == code and out.read_bytes() == before


def test_a_function_that_reads_other_values_is_another_study(key, tmp_path):
    def sweep(level):
        rules = {"own": lambda key, X, y, weights, loss: obc.function_classifier(lambda x: level[x])}
        study = obc.Study(truth=obc.discrete_population(p=[[1, 0], [0, 1]]), rules=rules, sizes=[1])
        return obc.sweep(key, study, 2, out=tmp_path / "out.nc", progress=False)

    assert sweep(jax.numpy.array([0, 1]))["error_mean"] == 0 == sweep(jax.numpy.array([0, 1]))["error_mean"]
    with pytest.raises(ValueError, match="what its own functions compute"):
        sweep(jax.numpy.array([1, 0]))


@pytest.mark.parametrize("inside_own_rule", [False, True])
def test_a_changed_scikit_learn_rule_is_another_study(inside_own_rule):
    def described(column):
        rule = obc.rules.sklearn(make_pipeline(FunctionTransformer(lambda X: X[:, [column]]), GaussianNB()))
        rules = {"host": (lambda *arguments: rule(*arguments)) if inside_own_rule else rule}
        return describe(obc.Study(truth=obc.gaussian_population(mean=np.eye(2), cov=1), rules=rules, sizes=[4]))

    assert described(0) == described(0) != described(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 10**12, "keep_trials": True}, r"48,000.0 GB.*Keep at most"),
        ({"start": -1}, "start must be from 0"),
        ({"out": "missing/out.nc"}, "does not exist"),
        ({"out": "."}, "is a directory"),
        ({"devices": []}, "distinct devices"),
        ({"grid": {"a": [1]}}, "must be a function"),
        ({"grid": {"n": [1]}}, "ASCII identifier that the results do not use"),
        ({"grid": {"a": range(10**12)}}, "more than 65,536 points"),
        ({"grid": {"strength": [1, 1.0]}, "study": sweeper.study}, "must be distinct"),
        ({"grid": {"strength": [-1]}, "study": sweeper.study}, "At the grid point {'strength': -1}: beta"),
    ],
)
def test_bad_sweeps(key, options, message):
    with pytest.raises(ValueError, match=message):
        obc.sweep(key, **{"study": sweeper.study(), "trials": 10} | options)


def test_blocks_follow_memory_and_a_trial_that_cannot_fit_is_refused(key, monkeypatch):
    truth = obc.gaussian_population(mean=[[0], [1]], cov=1)
    options = {"truth": truth, "rules": {"mean": obc.rules.nearest_mean()}}
    with pytest.raises(ValueError, match=r"One trial of this study needs about [\d,.]+ GB"):
        obc.sweep(key, obc.Study(**options, estimators={"b": obc.estimators.bolstered()}, sizes=[10**7]), trials=1)
    study, devices = obc.Study(**options, sizes=[10], sampling="random"), tuple(jax.devices())
    trial = footprint(traced_trial(study).jaxpr), np.dtype("f4"), False
    roomy = blocks.block_size(*trial, devices)
    monkeypatch.setattr(blocks, "device_memory", lambda _: 2**16)
    assert blocks.block_size(*trial, devices) < roomy


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts the sweeping program, after an optional prefix. All runs share their compiled code."""
    cache = {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "JAXOBC_CACHE": "1", "JAX_PLATFORMS": "cpu"}
    started = []

    def start(*arguments, command=lambda words: words):
        words = command([sys.executable, "-m", "tests.sweeper", *map(str, arguments)])
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        started.append(
            subprocess.Popen(words, cwd=Path(__file__).parent.parent.parent, env=os.environ | cache, **options)
        )
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def wait_for_growth(out, process):
    before = out.stat().st_mtime_ns if out.exists() else 0
    while not out.exists() or out.stat().st_mtime_ns == before:
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.01)


@pytest.mark.slow
def test_kills_on_four_devices_and_a_full_disk_lose_nothing(start, tmp_path):
    out, held = tmp_path / "out.nc", []
    for delay in np.random.default_rng(0).uniform(0, 0.3, 2):
        wait_for_growth(out, process := start("kill", out, 10**12))
        with pytest.raises(ValueError, match="Another writer"):
            run(10**12, out=out)
        time.sleep(delay)
        process.kill()
        process.wait()
        held.append(obc.load(out).attrs["trials"])
    before = out.read_bytes()
    assert "What it held is intact" in start("full", out, 10**12).communicate()[1] and out.read_bytes() == before
    assert held == sorted(set(held))
    assert_same(run(held[-1] + 1000, out=out), run(held[-1] + 1000))
    assert os.listdir(tmp_path) == ["out.nc"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(start, tmp_path, number):
    wait_for_growth(out := tmp_path / "out.nc", process := start("signal", out, 10**12))
    first = obc.load(out).attrs["trials"]  # no other checkpoint is due
    process.send_signal(number)
    assert process.wait() == -number
    held = obc.load(out)
    assert held.attrs["trials"] > first
    assert_same(held, run(held.attrs["trials"]))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.slow
def test_a_distributed_sweep_saves_then_tells_jax_of_sigterm_and_ends(start, tmp_path):
    """An earlier sweep in the process must have given JAX's handler back."""
    wait_for_growth(out := tmp_path / "out.nc", process := start("preempted", out, 10**12, free_port()))
    first = obc.load(out).attrs["trials"]  # no other checkpoint is due
    process.terminate()
    printed, errors = process.communicate(timeout=60)
    assert (process.returncode, printed) == (128 + signal.SIGTERM, "JAX had notice\n"), errors
    held = obc.load(out).attrs["trials"]
    assert held > first
    assert_same(run(held + 100, out=out), run(held + 100))


@pytest.mark.slow
def test_two_processes_share_and_resume_a_sweep(start, tmp_path):
    """Gloo picks its own interface, so it runs only in a network namespace that has nothing but loopback."""
    confined = ["unshare", "--map-root-user", "--net", "sh", "-c"]
    probe = subprocess.run(shlex.join([*confined, "ip link set lo up"]), shell=True, capture_output=True)
    port = free_port()

    def both(words):
        first, second = (shlex.join([*words, str(process), str(port)]) for process in (0, 1))
        script = f"{first} & {second} && wait $!"
        return ["sh", "-c", script] if probe.returncode else [*confined, f"ip link set lo up; {script}"]

    process = start("files" if probe.returncode else "gloo", tmp_path / "out.nc", 20_001, command=both)
    printed, errors = process.communicate(timeout=200)
    assert process.returncode == 0, errors
    assert_same(results := obc.load(tmp_path / "out.nc"), run(20_001))
    assert printed.count(repr(results["error_mean"].values[0, 0].item())) == 2 and "2 processes" in results.device


def mean_point(key, trial):
    return trial.X.mean()


def gaussian_study(kind):
    """A function of the user's own puts the trial's program in the study's digest."""
    prior = obc.gaussian_model(nu=2, m=[[0], [1]], covariance="known", Sigma=1)
    if kind == "sequential":
        fewest = obc.policies.by_class(lambda key, posterior, counts: counts.argmin())
        return obc.SequentialStudy(truth=prior, prior=prior, policies={"fewest": fewest}, steps=1, samples=16)
    return obc.Study(truth=prior, rules={"lda": obc.rules.lda()}, metrics={"mean": mean_point}, sizes=[8])


def is_unrolled(jaxpr):
    return "unrolled_" in str(jaxpr)


@pytest.mark.slow
def test_only_many_trials_are_unrolled_and_the_study_stays_the_same(key):
    study = gaussian_study("ordinary")
    with layout.repeats(1):  # or the trace would count as a jit, which may be called often
        assert not is_unrolled(jax.make_jaxpr(lambda key: obc.simulate(key, study, 1000))(key))
        assert is_unrolled(jax.make_jaxpr(lambda key: obc.simulate(key, study, layout.OFTEN))(key))
    with layout.repeats(layout.OFTEN):
        again = gaussian_study("ordinary")
        description = describe(again)
    assert description == describe(study)
    assert jax.tree.structure(again) == jax.tree.structure(study)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ordinary", "sequential"])
def test_a_long_sweep_extends_a_short_one_and_has_its_trials(key, kind, tmp_path):
    study = gaussian_study(kind)
    few = 32
    many = layout.OFTEN
    with shortcuts.turned_off("padding"):  # or a sample would have enough points to unroll its draw
        assert not is_unrolled(programs.text(study, few))
    assert is_unrolled(programs.text(study, many))
    short = obc.sweep(key, study, few, keep_trials=few, out=tmp_path / "out.nc")
    long = obc.sweep(key, study, many, keep_trials=few)
    assert short.attrs["study_digest"] == long.attrs["study_digest"]
    for errors in (long["error"], obc.simulate(key, study, few).error):
        np.testing.assert_allclose(errors, short["error"], rtol=1e-4)
    extended = obc.sweep(key, study, many, keep_trials=few, out=tmp_path / "out.nc")
    assert extended.attrs["trials"] == many
    xarray.testing.assert_allclose(extended, long, rtol=1e-4, atol=1e-6)

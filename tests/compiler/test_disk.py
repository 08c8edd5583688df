"""The cache on disk saves time, changes no result, and holds nothing of the user's."""

import errno
import os
import pickle
import platform
import re
import shutil
import subprocess
import sys
import zlib

import jax
import numpy as np
import pytest
import xarray
from jax.experimental.serialize_executable import serialize

import jaxobc as obc
from jaxobc.compiler import cache, disk, layout, loading, names
from jaxobc.studies.stages import traces

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the folder is found by XDG_CACHE_HOME")

SECRET = np.float32(3.1415e-3)


def forget():
    """As a new process has."""
    for each in (cache.CALLS, cache.TRACES, cache.STUDIES, cache.STAGES, traces.TRACED):
        each.keep(0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(disk.SWITCH)
    forget()
    return tmp_path / "jaxobc"


def prior():
    return obc.discrete_model(beta=[[2, SECRET], [1, 2]])


def call():
    return obc.update(prior(), [0, 1, 1], [0, 1, 1]).beta


def everything():
    def bee(model):
        return obc.estimate_error(obc.update(model, [0, 1, 1], [0, 1, 1])).value

    study = obc.Study(truth=prior(), rules={"my secret rule": obc.rules.optimal(prior())}, sizes=[4])
    return jax.grad(bee)(prior()).beta, obc.sweep(jax.random.key(0), study, 50, keep_trials=True)


def contents(folder):
    return b"".join(zlib.decompress(path.read_bytes()[32:]) for path in folder.iterdir())


def test_results_are_the_same_from_no_cache_an_empty_one_and_a_warm_one(folder, monkeypatch, compilations, capfd):
    settings = dict(jax.config.values)
    with monkeypatch.context() as off:
        off.setenv(disk.SWITCH, "0")
        gradient, results = everything()
    assert not folder.exists()
    for is_warm in (False, True):
        forget()
        compilations.clear()
        if is_warm:
            monkeypatch.delattr(traces, "traced_afresh")
        again = everything()
        assert bool(compilations) != is_warm
        np.testing.assert_array_equal(again[0], gradient)
        xarray.testing.assert_identical(again[1], results)
    assert jax.config.values == settings
    assert capfd.readouterr() == ("", "")
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}
    assert not re.search(b"|".join([re.escape(SECRET.tobytes()), b"secret", b"test_disk"]), contents(folder))


def test_users_code_stays_off_the_disk(folder):
    def own(key, X, y, weights, loss):
        return obc.function_classifier(lambda x: x.astype("f4") * SECRET - SECRET / 3)

    def used(rules):
        obc.sweep(jax.random.key(0), obc.Study(truth=prior(), rules=rules, sizes=[4]), 2)
        return {*folder.iterdir()}

    before = used({"histogram": obc.rules.histogram()})
    obc.predict(own(*[None] * 5), np.ones(3, int))
    assert before <= used({"own": own})
    assert SECRET.tobytes() not in contents(folder)
    assert names.name_of_program(own) is names.name_of_program(b"a pattern of gaps") is None
    assert names.name_of_program(jax.grad(layout.to_grain)) is None is not names.name_of_program(layout.to_grain)


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-9], lambda old: old[:99] + b"?" + old[100:]])
def test_a_damaged_entry_costs_a_compilation_and_is_replaced(folder, damage, compilations):
    expected = call()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    for is_mended in (False, True):
        forget()
        compilations.clear()
        np.testing.assert_array_equal(call(), expected)
        assert bool(compilations) != is_mended


def test_an_entry_under_another_name_or_that_others_may_write_is_not_read(folder):
    disk.write("one", 1)
    (folder / "two").write_bytes((folder / "one").read_bytes())
    assert (disk.read("one"), disk.read("two")) == (1, None)
    for path in (folder / "one", folder):
        mode = path.stat().st_mode
        path.chmod(mode | 0o020)
        assert disk.read("one") is None
        path.chmod(mode)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_nothing_else(folder, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    np.testing.assert_allclose(call(), [[3, SECRET], [1, 4]])
    assert not [*folder.iterdir()]


def test_the_folder_keeps_to_its_bound_and_to_what_was_used_last(folder, monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 2**15)
    rng = np.random.default_rng(0)
    for number in range(100):
        disk.write(str(number), rng.bytes(1000))
        os.utime(folder / str(number), (number, number))
        assert disk.read("0")
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 2**15
    assert disk.read("99") and not disk.read("1")


def test_a_name_follows_the_source_the_settings_and_the_processor(folder, monkeypatch):
    def name():
        return names.name_of_program(names.settings())

    seen = {name()}
    for context in (jax.enable_x64(), jax.default_matmul_precision("bfloat16"), layout.repeats(4)):
        with context:
            seen.add(name())
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    seen.add(name())
    for owner, field, value in [
        (jax, "__version__", "9"),
        (names, "_source", lambda: "edited"),
        (names, "_processor", list),
    ]:
        monkeypatch.setattr(owner, field, value)
        seen.add(name())
    assert len(seen - {None}) == 8


def test_source_that_changed_after_the_import_has_no_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(names, "PACKAGE", tmp_path)
    (tmp_path / "module.py").write_text("x = 1")
    assert names._source.__wrapped__() is None
    monkeypatch.setattr(names, "_IMPORTED", np.inf)
    first = names._source.__wrapped__()
    (tmp_path / "module.py").write_text("x = 2")
    assert names._source.__wrapped__() not in (first, None)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the features are those of x86")
def test_loading_reports_a_missing_feature_but_no_hint_for_llvm(capfd):
    """The stored program claims the hints of a CPU with AVX-512, and an instruction set that is long extinct."""
    with jax.default_device(cpu := jax.devices("cpu")[0]):
        program, *structures = serialize(jax.jit(lambda x: x + 1).lower(1.0).compile())
    claims = b",+prefer-no-gather,+prefer-no-scatter,+xop,-x"
    program = re.sub(rb",-[-\w,.]{%d}" % (len(claims) - 2), claims, program, count=1)
    assert loading.loaded((program, *structures), [cpu])(1.0) == 2
    assert re.findall(r"Target machine feature (\S+)", capfd.readouterr().err) == ["+xop"]


WITH_LAPACK = """
import pickle, sys, jax, numpy as np, jaxobc as obc
compiled = []
jax.monitoring.register_event_duration_secs_listener(lambda event, _, **names: compiled.append(names.get("fun_name")))
prior = obc.gaussian_model(nu=1, m=np.zeros((2, 40)), kappa=50, S=1)
X = np.random.default_rng(0).normal(size=(6, 40))
chances = np.asarray(obc.predict_proba(obc.update(prior, X, np.arange(6) % 2), X))
pickle.dump((chances, "jit(_effective)" in compiled), sys.stdout.buffer)
"""


@pytest.mark.slow
def test_jobs_fill_one_folder_at_once_and_the_next_loads_calls_to_lapack(folder):
    def start():
        return subprocess.Popen([sys.executable, "-c", WITH_LAPACK], stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    first, second = (each.communicate() for each in [start(), start()])
    later = start().communicate()
    assert first[1] == second[1] == later[1] == b""
    chances, has_compiled = pickle.loads(later[0])
    assert not has_compiled
    np.testing.assert_array_equal(chances, pickle.loads(first[0])[0])


@pytest.mark.slow
def test_code_that_came_from_the_cache_of_jax_is_not_kept(folder, tmp_path):
    """It would load, and then fail to run."""
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    def chances():
        done = subprocess.run([sys.executable, "-c", WITH_LAPACK], env=os.environ | settings, capture_output=True)
        return pickle.loads(done.stdout)[0]

    first = chances()
    shutil.rmtree(folder, ignore_errors=True)
    np.testing.assert_array_equal([chances(), chances()], [first, first])

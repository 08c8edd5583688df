"""A file is replaced without being shown to others, and a reader that holds it open does not end a sweep."""

import errno
import os
import stat

import pytest

import jaxobc as obc
from jaxobc.storage import files
from tests.sweeper import run


@pytest.fixture
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(file):
    return stat.S_IMODE(os.stat(file).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o664])
@pytest.mark.parametrize("left_by_a_kill", [False, True])
def test_the_temporary_file_is_never_more_readable(mode, left_by_a_kill, tmp_path, monkeypatch, open_umask):
    out, stale = tmp_path / "out", tmp_path / ".out.tmp"
    out.write_bytes(b"old")
    out.chmod(mode)
    if left_by_a_kill:
        stale.write_bytes(b"stale")
        os.link(stale, tmp_path / "watched")
    modes = []
    real_open = os.open

    def watched_open(path, *arguments):
        descriptor = real_open(path, *arguments)
        modes.extend([mode_of(descriptor)] * os.path.isfile(path))
        return descriptor

    monkeypatch.setattr(os, "open", watched_open)
    files.replace(out, b"new")
    assert modes == [mode & stat.S_IRWXU]
    assert mode_of(out) == mode and out.read_bytes() == b"new"
    assert not left_by_a_kill or (tmp_path / "watched").read_bytes() == b"stale"


def test_a_new_file_follows_the_umask(tmp_path, open_umask):
    files.replace(tmp_path / "out", b"new")
    assert mode_of(tmp_path / "out") == 0o644


@pytest.mark.parametrize("may_take_group", [True, False])
def test_the_rights_of_one_group_do_not_pass_to_another(may_take_group, tmp_path, monkeypatch):
    def refused(*_):
        raise PermissionError

    groups = [os.getegid() + 1] if os.geteuid() == 0 else [each for each in os.getgroups() if each != os.getegid()]
    if not groups:
        pytest.skip("The user has only one group.")
    (out := tmp_path / "out").write_bytes(b"old")
    os.chown(out, -1, groups[0])
    out.chmod(0o640)
    if not may_take_group:
        monkeypatch.setattr(os, "chown", refused)
    files.replace(out, b"new")
    assert (out.stat().st_gid, mode_of(out)) == ((groups[0], 0o640) if may_take_group else (os.getegid(), 0o600))


@pytest.fixture
def hold(monkeypatch):
    """Makes so many tries at replacing a file fail, as they do on Windows while a reader has it open."""
    real_replace = os.replace

    def hold(tries):
        refusals = iter(range(tries))

        def replace(source, target):
            if next(refusals, None) is not None:
                raise PermissionError(errno.EACCES, "Access is denied")
            real_replace(source, target)

        monkeypatch.setattr(os, "replace", replace)

    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    return hold


@pytest.mark.parametrize("tries", [1, 50])
def test_a_sweep_outlasts_a_reader(tries, hold, tmp_path):
    hold(tries)
    assert run(5000, out=tmp_path / "out.nc").identical(obc.load(tmp_path / "out.nc"))


def test_a_reader_that_never_leaves_costs_no_results(hold, tmp_path):
    run(100, out=(out := tmp_path / "out.nc"))
    before = out.read_bytes()
    hold(10**9)
    with pytest.warns(RuntimeWarning, match="Close any program that has it open.* lacks the latest trials"):
        results = run(5000, out=out)
    assert results.attrs["trials"] == 5000
    with pytest.raises(PermissionError, match="Close any program"):
        obc.save(out, results)
    assert out.read_bytes() == before and os.listdir(tmp_path) == ["out.nc"]

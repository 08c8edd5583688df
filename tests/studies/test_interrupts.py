"""Signals that a sweep holds back, and handlers that C code installed. `faulthandler` provides one."""

import ctypes
import faulthandler
import signal
import subprocess
import sys

import pytest

from jaxobc.studies.sweeps.interrupts import Interrupts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's struct sigaction")


class Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_char * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def installed():
    ctypes.CDLL(None).sigaction(signal.SIGTERM, None, ctypes.byref(action := Action()))
    return signal.getsignal(signal.SIGTERM), action.handler, action.flags


@pytest.fixture
def native(tmp_path):
    """Installs a C handler over one of Python's, and gives a function that counts its calls."""
    before, log = signal.getsignal(signal.SIGTERM), tmp_path / "log"
    with log.open("w") as file:

        def install(handler, chain=False):
            signal.signal(signal.SIGTERM, handler)
            faulthandler.register(signal.SIGTERM, file, all_threads=False, chain=chain)
            return lambda: log.read_text().count("most recent call first")

        yield install
        faulthandler.unregister(signal.SIGTERM)
    signal.signal(signal.SIGTERM, before)


def test_a_native_handler_is_given_back_with_its_flags(native):
    native(signal.SIG_DFL)
    before = installed()
    with Interrupts(active=True):
        assert all(ours != theirs for ours, theirs in zip(installed(), before, strict=True))
    assert installed() == before


def test_a_native_handler_gets_the_held_signal_and_then_the_program_ends(native):
    calls, before = native(signal.SIG_DFL), installed()
    with pytest.raises(SystemExit) as caught, Interrupts(active=True) as interrupts:
        interrupts.holding = True
        signal.raise_signal(signal.SIGTERM)
        assert calls() == 0
        interrupts.deliver()
    assert (caught.value.code, calls(), installed()) == (143, 1, before)


@pytest.mark.parametrize("chain", [False, True])
def test_pythons_handler_follows_the_native_one_once_and_may_let_the_sweep_go_on(native, chain):
    seen = []
    calls, before = native(lambda *_: seen.append(calls()), chain), installed()
    with Interrupts(active=True) as interrupts:
        interrupts.holding = True
        for done in ([], [1]):
            signal.raise_signal(signal.SIGTERM)
            assert seen == done
            interrupts.deliver()
    assert (seen, installed()) == ([1, 2], before)


def test_a_second_signal_ends_the_process_without_an_orderly_exit():
    program = """
import faulthandler, signal
from jaxobc.studies.sweeps.interrupts import Interrupts
faulthandler.register(signal.SIGTERM, all_threads=False)
with Interrupts(active=True) as interrupts:
    interrupts.holding = True
    for count in (1, 2):
        signal.raise_signal(signal.SIGTERM)
        print(count, flush=True)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("most recent call first")) == (-signal.SIGTERM, "1\n", 1)

"""Compiled code to bytes and back."""

import contextlib
import copyreg
import functools
import os
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.extend.mlir.passmanager import PassManager

from jaxobc.compiler.layout import IS_JAX_0_10

_FALSE_ALARM = re.compile(rb".*cpu_aot_loader.* feature \+prefer-no-(gather|scatter) is not .*\n")
_STDERR = 2
_LOCK = threading.Lock()


def has_own_cache() -> bool:
    """Whether JAX keeps compiled code on disk itself. What it loads from there serializes without its kernels."""
    return bool(jax.config.values["jax_compilation_cache_dir"] and jax.config.values["jax_enable_compilation_cache"])


def strip_locations(lowered: Any) -> None:
    """Compiled code would hold the names of the files and functions that called it, which are the user's."""
    module = lowered.compiler_ir()
    with module.context:
        PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)


def _by_constructor(aval: Any) -> tuple[Any, ...]:
    make = functools.partial(jax.core.ShapedArray, sharding=aval.sharding, memory_space=aval.memory_space)
    return make, (aval.shape, aval.dtype, aval.weak_type)


def serialized(compiled: Any) -> tuple[Any, ...]:
    """JAX 0.12 compares arrays' types by identity, so one that is unpickled field by field would equal no other."""
    with _LOCK:
        copyreg.pickle(jax.core.ShapedArray, _by_constructor)
        try:
            return serialize(compiled)
        finally:
            del copyreg.dispatch_table[jax.core.ShapedArray]


@contextlib.contextmanager
def _without_false_alarms() -> Iterator[None]:
    """Hides two false errors of JAX 0.10 on a CPU with AVX-512. Every other line is passed on.

    XLA adds two hints for LLVM to such a CPU's features. Its loader then looks for them among the real ones, and writes
    an error of 2 kB for each to the file descriptor. No flag prevents that but the one that turns AVX-512 off.
    """
    with _LOCK, tempfile.TemporaryFile() as log, open(os.dup(_STDERR), "wb") as stderr:
        os.dup2(log.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), _STDERR)
            log.seek(0)
            stderr.writelines(line for line in log if not _FALSE_ALARM.match(line))


@functools.cache
def _link_lapack() -> None:
    """JAX finds LAPACK when it first lowers a call to it. Until then, loaded code that makes one would crash."""
    jax.jit(jax.lax.linalg.cholesky).trace(np.ones((1, 1), np.float32)).lower(lowering_platforms=("cpu",))


def loaded(stored: tuple[Any, ...], devices: Sequence[Any]) -> Any:
    """The compiled function that was `serialized`."""
    code, inputs, outputs = stored
    if b"lapack_" in code:
        _link_lapack()
    with _without_false_alarms() if IS_JAX_0_10 else contextlib.nullcontext():
        return deserialize_and_load(code, inputs, outputs, devices[0].client, devices)

"""Agreement among the processes of a ``jax.distributed`` run. With one process it all costs nothing."""

import io
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_ERRORS: dict[bytes, type[Exception]] = {b"V": ValueError, b"O": OSError, b"R": RuntimeError}


def _all_gather(array: np.ndarray) -> np.ndarray:
    from jax.experimental.multihost_utils import process_allgather

    return np.asarray(process_allgather(array))


def exchange(message: bytes) -> list[bytes]:
    """Every process's message, in the order of the processes."""
    if jax.process_count() == 1:
        return [message]
    lengths = _all_gather(np.array([len(message)], "<u8").view(np.uint8)).copy().view("<u8").ravel().tolist()
    padded = message.ljust(2 ** max(*lengths, 1024).bit_length(), b"\0")  # few lengths, so few compilations
    return [
        row[:length].tobytes()
        for row, length in zip(_all_gather(np.frombuffer(padded, np.uint8)), lengths, strict=True)
    ]


def exchange_arrays(arrays: list[np.ndarray]) -> list[list[Any]]:
    """Every process's arrays, in their own precision whatever JAX's is."""
    if jax.process_count() == 1:
        return [arrays]
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return [list(np.load(io.BytesIO(message), allow_pickle=False).values()) for message in exchange(buffer.getvalue())]


def by_leader(action: Callable[[], bytes | None]) -> bytes:
    """What an action gives on process 0, for all processes. If it fails there, all raise."""
    failure: Exception | None = None
    try:
        result = action() if jax.process_index() == 0 else None
        message = b"." + (result or b"")
    except Exception as error:
        code = next((code for code, kind in _ERRORS.items() if isinstance(error, kind)), b"R")
        failure = error
        message = code + str(error).encode(errors="replace")
    message = exchange(message)[0]
    if message[:1] != b".":
        raise failure or _ERRORS[message[:1]](message[1:].decode())
    return message[1:]


def share(trials: range, process: int) -> range:
    """One process's part of some trials."""
    size = -(-len(trials) // jax.process_count())
    return trials[process * size : (process + 1) * size]

"""Where the estimators compute. A process takes most of a GPU's memory with its first array there."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import jax
from sklearn.base import BaseEstimator


def _as_device(name: str | None) -> Any:
    """A name, and not a ``jax.Device``, since that can be neither cloned nor pickled."""
    if name is None:
        if "cpu" not in (jax.config.values["jax_platforms"] or "cpu").split(","):
            return jax.local_devices()[0]
        name = "cpu"
    parts = re.fullmatch(r"(\w+)(?::(\d+))?", name) if isinstance(name, str) else None
    if parts is None:
        raise ValueError(f'device must be None or a name such as "cpu", "gpu" or "gpu:1", not {name!r}.')
    try:
        return jax.local_devices(backend=parts[1])[int(parts[2] or 0)]
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"JAX has no device {name!r} here. For the CPU, use set_params(device=None).") from error


class OnDevice(BaseEstimator):
    """An estimator that makes JAX's arrays only within `_computing`, and pickles none."""

    device: str | None = None  # for pickles of 0.1.0, which lack it

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        with jax.default_device(_as_device(self.device)), jax.enable_x64():
            yield

    def __getstate__(self) -> dict[str, Any]:
        """With NumPy's arrays in the parameters. A worker would unpickle JAX's onto its default device."""
        parameters = self.get_params(deep=False)
        hosted = jax.tree.map(lambda leaf: jax.device_get(leaf) if isinstance(leaf, jax.Array) else leaf, parameters)
        return super().__getstate__() | hosted

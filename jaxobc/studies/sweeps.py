"""The sweep driver: a host loop that feeds blocks of trials to the devices and keeps only their moments."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxobc.base import checks
from jaxobc.base.version import VERSION
from jaxobc.studies import moments
from jaxobc.studies.kernel import block_size, epoch_seed, run_block
from jaxobc.studies.protocols import UserEstimator
from jaxobc.studies.results import labelled
from jaxobc.studies.simulation import expect_study
from jaxobc.studies.study import Study, class_counts, needs, with_rules

if TYPE_CHECKING:
    import xarray

MAX_TRIALS = 2**53  # counts are merged in float64
_MAX_BLOCKS = 256  # for each device in one call
_SECONDS_A_CALL = 0.2  # long enough to hide the host's work, short enough for progress and Ctrl-C


class _Layout(NamedTuple):
    """A study's structure, and which of its leaves are one array.

    A prior that is the truth, a rule's and an estimator's is passed once, so XLA computes its posterior once.
    """

    structure: Any
    places: tuple[int, ...]


def _distinct_leaves(study: Study) -> tuple[_Layout, list[Any]]:
    leaves, structure = jax.tree.flatten(study)
    distinct = {id(leaf): leaf for leaf in leaves}
    return _Layout(structure, tuple(list(distinct).index(id(leaf)) for leaf in leaves)), list(distinct.values())


@functools.lru_cache(maxsize=64)
def _compiled(layout: _Layout, mesh: Mesh, block: int) -> Callable[..., Array]:
    """A function that gives the moments of each block of the `count` trials from lane `first` on."""

    def shard(leaves: list[Any], counts: Array | None, seed: Array, first: Array, count: Array) -> Array:
        study = layout.structure.unflatten([leaves[place] for place in layout.places])
        device = jax.lax.axis_index("trials").astype(jnp.uint32)

        @jax.jit
        def one(step: Array) -> Array:
            offsets = (step * mesh.size + device) * block + jnp.arange(block, dtype=jnp.uint32)
            return moments.summarise(run_block(study, counts, seed, first + offsets), offsets < count)

        def store(step: Array, table: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(table, one(step), step, 0)

        table = jnp.zeros((_MAX_BLOCKS, *one.eval_shape(count).shape), study.truth.dtype)
        return jax.lax.fori_loop(jnp.uint32(0), (count - 1) // (block * mesh.size) + 1, store, table)

    return jax.jit(
        jax.shard_map(shard, mesh=mesh, in_specs=PartitionSpec(), out_specs=PartitionSpec("trials"), check_vma=False)
    )


def _specialised(study: Study, counts: Array | None) -> Study:
    # A user's estimator may read a classifier's scores, which a faster rule need not keep.
    if counts is None or any(isinstance(estimator, UserEstimator) for estimator in study.estimators.values()):
        return study
    setting = jax.device_get((counts, study.loss))
    return with_rules(study, {name: rule.specialised(*setting) for name, rule in study.rules.items()})


def _chunks(key: Array, study: Study, trials: int, devices: tuple[Any, ...]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a number of trials and their moments. The next call is queued before the last is read."""
    counts = class_counts(study)
    study = _specialised(study, counts)
    block = block_size(study, counts, devices[0].platform)
    layout, leaves = _distinct_leaves(study)
    mesh = Mesh(np.array(devices), ("trials",))
    run, stride = _compiled(layout, mesh, block), block * len(devices)
    arguments = jax.device_put(jax.device_get((leaves, counts)), jax.NamedSharding(mesh, PartitionSpec()))
    seed = functools.cache(lambda epoch: np.asarray(epoch_seed(key, epoch)))
    done, blocks, queued = 0, 1, None
    while done < trials:
        epoch, first = divmod(done, 2**32)
        count = min(blocks * stride, trials - done, 2**32 - first, 2**31)
        start = time.perf_counter()
        launched = count, run(*arguments, seed(epoch), np.uint32(first), np.uint32(count))
        if queued is not None:
            yield jax.device_get(queued)
        if time.perf_counter() - start < _SECONDS_A_CALL / 2:
            blocks = min(2 * blocks, _MAX_BLOCKS)
        done, queued = done + count, launched
    if queued is not None:
        yield jax.device_get(queued)


def sweep(
    key: Array, study: Study, trials: int, *, progress: bool | None = None, devices: Sequence[Any] | None = None
) -> "xarray.Dataset":
    """Run a study and summarise it, in memory that does not grow with the number of trials.

    Args:
        key: A JAX random key. Trial i depends on it and on i alone.
        study: The study.
        trials: The number of trials.
        progress: Whether to show a progress bar on stderr. By default it appears after two seconds.
        devices: The devices to share the trials. By default all local ones.

    Returns:
        `error_mean`, `error_sd`, `error_stderr` and `failed` over (rule, n); with estimators also `estimate_mean`,
        `estimate_bias` and `estimate_rms` over (rule, estimator, n), and their standard errors. A failed trial is
        counted and left out. Spreads and RMS values have the noise of sampled integration removed.
    """
    from tqdm.auto import tqdm

    expect_study(study)
    key, trials = checks.random_key(key), checks.whole_number("trials", trials, 1, MAX_TRIALS)
    if checks.is_traced(key, study):
        raise ValueError("sweep runs on the host and cannot be traced. Under jit, vmap or grad, use simulate.")
    devices = tuple(jax.local_devices() if devices is None else devices)
    if not devices or not all(isinstance(device, jax.Device) for device in devices):
        raise ValueError("devices must be a list of at least one device from jax.local_devices().")
    parts: list[np.ndarray] = []
    with tqdm(
        total=trials, unit=" trials", unit_scale=True, disable=progress is False, delay=0 if progress else 2
    ) as bar:
        for count, summary in _chunks(key, study, trials, devices):
            parts = [moments.merge(*parts, summary)]
            bar.update(int(count))
    attributes = {
        "key": jax.random.key_data(key).tolist(),
        "sampling": study.sampling,
        "draw": "points" if needs(study) is None else "statistics",
        "dtype": str(study.truth.dtype),
        "device": f"{len(devices)} x {devices[0].device_kind}",
        "jaxobc_version": VERSION,
        "jax_version": jax.__version__,
    }
    return labelled(parts[0], study, trials, attributes)

"""Settings for the tests and the docstring examples."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # test processes share a GPU

import jax
import pytest

import jaxobc

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
collect_ignore_glob = ["jaxobc/studies/builtin/*"]


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, obc=jaxobc)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Each compiled kernel takes memory maps, of which a Linux process has about 65,000."""
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def key():
    return jax.random.key(0)

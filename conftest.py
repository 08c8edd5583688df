"""Settings for the tests and the docstring examples."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # test processes share a GPU

import jax
import jaxlib
import pytest

import jaxobc

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
collect_ignore_glob = ["jaxobc/studies/builtin/*"]


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the long simulations, and only them")
    parser.addoption("--optimised", action="store_true", help="compile the other tests as users' code is compiled")


def pytest_configure(config):
    """Nearly all of a short test's time is compilation, so on a CPU LLVM does not optimise them."""
    config.addinivalue_line("markers", "long: a long simulation, which runs under --long")
    if config.getoption("--long") or config.getoption("--optimised"):
        return
    if jaxlib.__version__.startswith("0.10."):  # later ones lack the flag
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")


def pytest_collection_modifyitems(config, items):
    others = [item for item in items if bool(item.get_closest_marker("long")) != config.getoption("--long")]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if item not in others]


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

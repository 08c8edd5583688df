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
    parser.addoption("--optimised", action="store_true", help="compile every test as users' code is; twice as slow")


def pytest_configure(config):
    """Nearly all the suite's time is compilation, so LLVM does not optimise, except where a test asks for it."""
    config.addinivalue_line("markers", "optimised: runs long enough to be worth optimising")
    if not config.getoption("--optimised") and jaxlib.__version__.startswith("0.10."):  # later ones lack the flag
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"


@pytest.fixture(autouse=True)
def _optimisation(request):
    wanted = request.config.getoption("--optimised") or request.node.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", not wanted and jax.default_backend() == "cpu")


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

"""Settings for the tests and the docstring examples."""

import contextlib
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # test processes share a GPU
os.environ["JAXOBC_CACHE"] = "0"  # tests patch the library, which the names of its programs cannot show

import jax
import pytest

import jaxobc
from jaxobc.compiler import cache, layout, target
from jaxobc.studies.stages import traces
from tests.comparisons import refuse_nan

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
refuse_nan()
collect_ignore_glob = ["jaxobc/studies/builtin/*"]


TIERS = {
    "slow": "the tests that compile a great deal, such as the laws of each family of models",
    "essential": "the published curve, studies on the plain path and a calibration, compiled as users' code is",
    "exhaustive": "the laws of every variant of a family, the docstrings' examples, and other repetitive checks",
    "long": "long simulations and examples, compiled as users' code is",
}


def pytest_addoption(parser):
    for tier, meaning in TIERS.items():
        parser.addoption(f"--{tier}", action="store_true", help=f"run only {meaning}")
    parser.addoption("--optimised", action="store_true", help="compile the other tests as users' code is compiled")
    parser.addoption("--gpu-layout", action="store_true", help="lay out as for a GPU, whatever the device")


def pytest_configure(config):
    """Nearly all the time goes on compiling, so on a CPU LLVM optimises only the essential and the long tier."""
    for tier, meaning in TIERS.items():
        config.addinivalue_line("markers", f"{tier}: {meaning}, which run under --{tier}")
    if any(map(config.getoption, ("--essential", "--long", "--optimised"))):
        return
    if layout.IS_JAX_0_10:  # later ones lack the flag
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")


def pytest_collection_modifyitems(config, items):
    def is_chosen(item):
        usual = "exhaustive" if isinstance(item, pytest.DoctestItem) else None
        own = next((tier for tier in reversed(TIERS) if item.get_closest_marker(tier)), usual)
        return all((tier == own) == config.getoption(f"--{tier}") for tier in TIERS)

    config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item)])
    items[:] = filter(is_chosen, items)
    for item in items if any(map(config.getoption, ("--essential", "--exhaustive", "--long"))) else ():
        item.add_marker(pytest.mark.timeout(1200))


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, obc=jaxobc, __name__="example")  # so that an example's class is a user's


@pytest.fixture(autouse=True, scope="session")
def _layout(pytestconfig):
    with target.planned_for("gpu") if pytestconfig.getoption("--gpu-layout") else contextlib.nullcontext():
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Each compiled kernel takes memory maps, of which a Linux process has about 65,000."""
    yield
    for each in (cache.CALLS, cache.TRACES, cache.STUDIES, cache.STAGES, traces.TRACED):
        each.keep(0)
    jax.clear_caches()


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles."""
    seen = []

    def note(event, seconds, **_):
        seen.extend([seconds] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture
def always_unrolled(monkeypatch):
    """Even one problem under ``jit``, or a short study, gets the program of a large batch."""
    monkeypatch.setattr(layout, "SOME", layout.OFTEN)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def key():
    return jax.random.key(0)

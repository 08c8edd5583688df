"""What the hardware allows, and what is paid before the first result."""

import json
import runpy
import sys
import tempfile
import time

import numpy as np
from harness import Job, figure, heading, in_process, measured, path_to, row


def _finished(function, *arguments):
    return lambda: function(*arguments).block_until_ready().ravel()[:1]


def arithmetic():
    """Multiply-adds in a large float32 matrix product, which keeps every vector unit busy."""
    import jax

    if jax.default_backend() == "cpu":
        matrix = np.ones((2048, 2048), np.float32)
        return lambda: (matrix @ matrix)[0, :1], len(matrix) ** 3
    matrix = jax.numpy.ones((8192, 8192))
    return _finished(jax.jit(lambda a: jax.numpy.matmul(a, a, precision="highest")), matrix), len(matrix) ** 3


def bandwidth():
    """Bytes read from an array far larger than any cache."""
    import jax

    array = jax.numpy.ones((8, 2**14, 2**10))
    return _finished(jax.jit(lambda a: a.sum((0, 2))), array), array.nbytes


def floor(seconds_a, seconds_b, seconds_e):
    """docs/performance.md derives the counts. A multiply-add is one operation, and so is an integer step."""
    rate, speed = (1 / measured(Job(f"speed.costs.{name}", devices=1)).seconds for name in ("arithmetic", "bandwidth"))
    yield f"\nCeilings: {figure(rate / 1e9)} operations a ns and {figure(speed / 1e9)} GB/s."
    yield heading("floor", "operations", "their time, ns", "bytes", "their time, ns", "measured, ns", "over the floor")
    counts = ("A", 11_600, 0, seconds_a), ("B", 215_000, 45_760, seconds_b), ("E", 720_000, 0, seconds_e)
    for name, operations, size, seconds in counts:
        times = operations / rate, size / speed
        cells = operations, times[0] * 1e9, size, times[1] * 1e9, seconds * 1e9, seconds / max(times)
        yield row(name, *map(figure, cells))


def _timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _eager():
    times = {
        "import jax": _timed(lambda: __import__("jax")),
        "then import jaxobc": _timed(lambda: __import__("jaxobc")),
    }
    from speed import workloads

    import jaxobc as obc

    prior, (X, y, x) = workloads.prior(5, shared=True), (each[0] for each in workloads.scoring_data(5, 1, 10))
    posterior = obc.update(workloads.prior(5, shared=True), X[:-1], y[:-1])
    calls = {
        "update": lambda: obc.update(prior, X, y),
        "predict_proba": lambda: obc.predict_proba(posterior, x),
        "estimate_error": lambda: obc.estimate_error(posterior),
    }
    for name, call in calls.items():
        times[f"{name}, first call"] = _timed(call)
        times[f"{name}, later calls"] = np.median([_timed(call) for _ in range(200)])
    return times


def _first_result(name, sizes=None):
    import jax
    from speed import workloads

    import jaxobc as obc
    from jaxobc.studies import builtin

    def run():
        variables = runpy.run_path(str(builtin.files()[name])) if sizes is None else {}
        study = variables.get("study") or workloads.obc_study(sizes=range(20, 20 + 2 * sizes, 2))
        obc.sweep(jax.random.key(0), study, 1, grid=variables.get("grid"), progress=False)

    return _timed(run)


def _edits():
    def result(**options):
        import jax
        from speed import workloads

        import jaxobc as obc

        obc.sweep(jax.random.key(0), workloads.obc_study(shared=False, **options), 1, progress=False)

    return {
        "first result, from starting Python": _timed(lambda: result(sizes=[20, 40])),
        "then other sizes": _timed(lambda: result(sizes=[30, 60])),
        "then with QDA too": _timed(lambda: result(sizes=[30, 60], others=["qda"])),
    }


def edits(checkouts):
    """What a user waits for while changing E. `checkouts` has a folder for each version's name."""
    times = [_call("_edits", JAX_ENABLE_COMPILATION_CACHE="0", **path_to(each)) for each in checkouts.values()]
    yield heading("E at two sizes, s", *checkouts)
    for name in times[0]:
        yield row(name, *(f"{each[name]:.1f}" for each in times))


def _call(function, *arguments, **environment):
    return in_process(__file__, json.dumps([function, *arguments]), **environment)


def startup(setting):
    yield heading("one eager call, D = 5", "ms")
    for name, seconds in _call("_eager").items():
        yield row(name, figure(seconds * 1e3))
    yield heading("A's first result with", "s")
    for sizes in (1, 10, 100):
        yield row(f"{sizes} sample size{'s' * (sizes > 1)}", f"{_call('_first_result', 'A', sizes):.1f}")
    with tempfile.TemporaryDirectory() as folder:
        cache = {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        _, again = (_call("_first_result", "A", 1, **cache) for _ in range(2))
    yield row("1 sample size, from the persistent cache", f"{again:.1f}")


def built_ins(setting):
    from jaxobc.studies import builtin

    yield heading("built-in study", "first result, s")
    for name in builtin.files():
        yield row(name, f"{_call('_first_result', name):.1f}")


if __name__ == "__main__":
    function, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[function](*arguments)))

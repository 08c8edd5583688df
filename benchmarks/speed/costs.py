"""What the hardware allows, and what is paid before the first result."""

import json
import runpy
import sys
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


def floor(seconds_a, seconds_b):
    """The least time that the arithmetic of A and B could take. A multiply-add or an integer step is one operation.

    A makes 60 Threefry words at 117 operations each, 50 normal quantiles at 55 and 10 chi transforms at 75. Its algebra
    takes about 500 and its distribution functions 600. A block stays in cache.
    B takes about 105 for each point and class, and reads and writes each number once. Its checks of the data and its
    statistics are not counted.
    """
    rate, speed = (1 / measured(Job(f"speed.costs.{name}", devices=1)).seconds for name in ("arithmetic", "bandwidth"))
    yield f"\nCeilings: {figure(rate / 1e9)} operations a ns and {figure(speed / 1e9)} GB/s."
    yield heading("floor", "operations", "their time, ns", "bytes", "their time, ns", "measured, ns", "over the floor")
    counts = ("A", 11_600, 0, seconds_a), ("B", 215_000, 45_760, seconds_b)
    for name, operations, size, seconds in counts:
        times = operations / rate, size / speed
        cells = operations, times[0] * 1e9, size, times[1] * 1e9, seconds * 1e9, seconds / max(times)
        yield row(name, *map(figure, cells))


def _first_result(name):
    import jax
    from speed import workloads

    import jaxobc as obc
    from jaxobc.studies import builtin

    start = time.process_time()
    if name in ("A", "E"):
        variables = {"study": workloads.obc_study(shared=name == "A")}
    else:
        variables = runpy.run_path(str(builtin.files()[name]))
    obc.sweep(jax.random.key(0), variables["study"], 1, grid=variables.get("grid"), progress=False)
    return time.process_time() - start


def first_results(checkouts):
    """Of one trial. `checkouts` has a folder for each version's name."""
    # Importing the library here would count in the peak memory of every later process.
    names = in_process("-c", "import json; from jaxobc.studies.builtin import files; print(json.dumps([*files()]))")
    yield heading("first result, CPU seconds", *checkouts)
    for name in ("A", "E", *names):
        call = __file__, json.dumps(["_first_result", name])
        yield row(name, *(f"{in_process(*call, **path_to(each)):.1f}" for each in checkouts.values()))


if __name__ == "__main__":
    function, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[function](*arguments)))

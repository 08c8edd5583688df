"""What the tests of the unrolling pass share: its comparison with the plain function, and a look at what it emits."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.compiler.jaxprs import inner_jaxprs
from jaxobc.compiler.unrolling import unrolled
from jaxobc.numerics.linalg import dense


def normal(*shape, seed=0, dtype="f4"):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def definite(*shape, dtype="f4"):
    roots = normal(*shape, shape[-1], dtype=dtype)
    return roots @ roots.mT + np.eye(shape[-1], dtype=dtype)


def apart(x):
    """The same array, which the pass holds as scalars. It would leave whole an argument that nothing combines."""
    return x[None].any(0) if x.dtype == bool else jax.lax.reduce_sum(x[None], [0])


def equations(jaxpr):
    """Those that call no other jaxpr, at any depth."""
    for equation in jaxpr.eqns:
        inner = [*inner_jaxprs(equation)]
        yield from (each for body in inner for each in equations(body)) if inner else [equation]


def primitives(function, *arguments):
    return [each.primitive.name for each in equations(jax.make_jaxpr(function)(*arguments))]


def on_arrays(jaxpr):
    """The primitives that compute more than one number at a time, and do not only pack scalars."""
    names = {each.primitive.name for each in equations(jaxpr) if any(math.prod(v.aval.shape) > 1 for v in each.outvars)}
    return names - {"stack", "concatenate", "reshape"}


def assert_same(found, expected, tolerance=1e-5, name=""):
    """In structure, type and value, with NaN in the same places."""
    assert jax.tree.structure(found) == jax.tree.structure(expected), name
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, equal_nan=True, err_msg=name)
        elif theirs.dtype != jax.dtypes.float0:
            np.testing.assert_array_equal(ours, theirs, err_msg=name)


def assert_alike(cases, transform=lambda function: function, tolerance=1e-5, is_nested=False):
    """Each named function and its arguments, transformed, with the pass and without. They share one compilation."""

    def both(given):
        return {
            name: [transform(form)(*given[name]) for form in (unrolled(function, is_nested), function)]
            for name, (function, *_) in cases.items()
        }

    results = jax.jit(both)({name: arguments for name, (_, *arguments) in cases.items()})
    for name, (found, expected) in results.items():
        assert_same(found, expected, tolerance, name)
    return {name: found for name, (found, _) in results.items()}


STEPS = (
    lambda a, b: jnp.tanh(a @ b),
    lambda a, b: dense.matmul(a, b.T) / 2,
    lambda a, b: dense.cholesky(a @ a.T + jnp.eye(2)),
    lambda a, b: dense.solve_lower(False, jnp.tril(a, -1) + jnp.diag(1 + b[0] ** 2), b),
    lambda a, b: jnp.linalg.solve(a @ a.T + jnp.eye(2), b),
    lambda a, b: jnp.where(a > b + 0.1, a, b[::-1]),
    lambda a, b: a - b.max(0, keepdims=True),
    lambda a, b: jax.nn.softmax(a) * jax.lax.stop_gradient(b),
    lambda a, b: jnp.stack([a[b[0].argmin()], b.cumsum(1)[1]]),
    lambda a, b: jnp.logaddexp(a, b * jnp.eye(2)),
    lambda a, b: jnp.sort(a, 0) + b.at[0, 1].set(1),
    lambda a, b: jax.lax.map(lambda row: jnp.sin(b @ row), a),
    lambda a, b: jax.lax.fori_loop(0, 2, lambda _, c: jnp.cos(c + b), a),
    lambda a, b: jnp.tile(a, (8, 1)).mean(0, keepdims=True) + jnp.triu(b),
)


def composition(seed, length=5):
    """A random function of two matrices of side 2, which reads every step that it takes."""

    def function(a, b):
        rng = np.random.default_rng(seed)
        values = [a, b]
        for step in rng.choice(STEPS, length):
            values.append(step(*(values[place] for place in rng.integers(len(values), size=2))))
        return sum(values[1:], a)

    return function

"""An eager call is a program of its own, and has the derivatives of the plain function."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxobc.compiler import layout, target
from jaxobc.compiler.calls import jit
from jaxobc.compiler.jaxprs import operations
from jaxobc.numerics.derivatives import no_derivative

X = np.array([0.5, 2.0], "f4")
Y = np.array([1.5, 0.0], "f4")


def plain(x, y):
    return {"moved": jnp.sin(x) * (1 + y), "steep": jnp.sqrt(x * y), "of y": y + 1, "count": (x > 1).sum()}


def through(function):
    """One output has an infinite slope and is not read. Another refuses a derivative, and has none."""

    def value(x):
        result = function(x, Y)
        return result["moved"] ** 2 * no_derivative(result["of y"], "refused")

    return value


def mixed(function):
    return jax.grad(lambda y: jax.grad(lambda x: function(x, y)["moved"].sum())(X).sum())(Y)


def pulled_under(transform):
    return lambda f: transform(jax.vjp(through(f), X)[1])(np.eye(2, dtype="f4")[0])


DERIVATIVES = {
    "grad": lambda f: jax.value_and_grad(lambda x: through(f)(x).sum())(X),
    "jvp": lambda f: jax.jvp(through(f), [X], [Y]),
    "jacfwd": lambda f: jax.jacfwd(through(f))(X),
    "jacrev": lambda f: jax.jacrev(through(f))(X),
    "hessian": lambda f: jax.hessian(through(f))(X),
    "mixed": mixed,
    "a batch of gradients": lambda f: jax.vmap(jax.jacrev(through(f)))(np.stack([X, X + 1])),
    "the gradient of a batch": lambda f: jax.jacrev(jax.vmap(through(f)))(np.stack([X, X + 1])),
    "a jitted pullback": pulled_under(jax.jit),
    "a differentiated pullback": pulled_under(jax.jacrev),
    "a jitted linearisation": lambda f: jax.jit(jax.linearize(through(f), X)[1])(Y),
    "a derivative in the direction": lambda f: jax.jacrev(lambda t: jax.jvp(through(f), [X], [t])[1])(Y),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_derivatives_are_those_of_the_plain_function(name):
    ours = DERIVATIVES[name](jit()(plain))
    chex.assert_tree_all_finite(ours)
    chex.assert_trees_all_close(ours, DERIVATIVES[name](plain), rtol=1e-6)


def test_a_gradient_reuses_the_call_and_adds_one_program(compilations):
    call = jit()(lambda x: jnp.cos(x).sum())
    jax.grad(jit()(jnp.sum))(X)  # what any gradient needs
    call(X)
    compilations.clear()
    gradients = [jax.grad(call)(x) for x in (X, Y)]
    assert len(compilations) == 1
    np.testing.assert_allclose(gradients, -np.sin([X, Y]), rtol=1e-6)


def test_a_call_follows_the_settings_and_the_device_of_its_moment():
    call = jit()(lambda x: x + jnp.ones(2))
    assert call(X).dtype == np.float32
    with jax.enable_x64(), jax.numpy_dtype_promotion("standard"):
        assert call(X).dtype == np.float64
    last = jax.devices()[-1]
    assert call(jax.device_put(X, last)).devices() == {last}
    with jax.default_device(last):
        assert call(X).devices() == {last}
    assert not call(X).committed


def test_debugging_finds_the_operation_that_made_a_nan():
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="log"):
        jit()(lambda x: jnp.log(x) + 1)(-X)


def test_operations_count_products_and_loops():
    def steps(a):
        return jax.lax.scan(lambda b, _: (b @ a, None), a, length=7)[0]

    assert operations(jax.make_jaxpr(steps)(np.ones((3, 3)))) == 7 * 3**3


def test_only_little_work_on_a_cpu_is_compiled_with_less_effort():
    level = "xla_backend_optimization_level"
    with target.replanned_for("cpu"):
        assert layout.call_options(100)[level] == 0
        assert level not in layout.call_options(1e12) | layout.sweep_options(1e12, 1000)
    with target.replanned_for("gpu"):
        assert layout.call_options(100) == {}

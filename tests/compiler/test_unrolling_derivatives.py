"""An unrolled function has the plain one's derivatives, with its rules and guards, and no cache confuses two."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxobc.compiler.calls import jit
from jaxobc.compiler.unrolling import unrolled
from jaxobc.numerics import derivatives, extremes
from jaxobc.numerics.linalg import dense
from tests.compiler.unrolling import apart, assert_alike, assert_same, composition, definite, normal, primitives

X = np.array([0.5, 2], "f4")


def forward(function):
    return lambda *primals: jax.jvp(function, primals, jax.tree.map(jnp.cos, primals))


def reverse(function):
    return jax.value_and_grad(lambda *primals: jnp.sin(function(*primals)).sum())


def slope(function):
    return lambda *primals: reverse(function)(*primals)[1]


ORDERS = {
    "forward": forward,
    "reverse": reverse,
    "forward over reverse": lambda function: forward(slope(function)),
    "reverse over reverse": lambda function: reverse(slope(function)),
}


def with_slope(factor):
    """The identity, with a user's own derivative."""
    function = jax.custom_jvp(lambda x: x)
    function.defjvps(lambda step, _, x: factor * x * step)
    return function


def with_pullback(factor):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, x), lambda x, slope: (factor * x * slope,))
    return function


@pytest.mark.parametrize(("order", "seeds"), [*zip(ORDERS, [(20,), (22, 23), (25,), (26,)], strict=True)])
def test_random_compositions(x64, order, seeds):
    arguments = normal(2, 2, dtype="f8"), normal(2, 2, seed=1, dtype="f8")
    found = assert_alike({str(seed): (composition(seed), *arguments) for seed in seeds}, ORDERS[order], 1e-9)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))


@pytest.mark.parametrize("is_nested", [False, True])
def test_gradients_in_what_a_batch_shares_and_in_its_members(is_nested):
    def gradients(form):
        def total(shared, own):
            return jax.vmap(form(lambda x: composition(30)(shared, x)))(own).sum()

        return jax.jit(jax.grad(total, (0, 1)))(normal(2, 2), normal(3, 2, 2))

    assert_same(gradients(lambda function: unrolled(function, is_nested)), gradients(lambda function: function), 1e-4)


@pytest.mark.parametrize("order", ORDERS)
def test_a_derivative_of_a_batch_has_the_batch_where_the_value_does(order):
    """The batch is as long as the other axes, so that to take one for another is no error of shape."""
    functions = {
        "product": lambda shared, x: jnp.sin(shared @ x),
        "whole": lambda shared, x: jnp.sort(jnp.sin(x), 0) * shared,
        "kept axis": lambda shared, x: lax.cummax(lax.sin(x), 1),
        "shared entries": lambda shared, x: jnp.concatenate([shared, apart(x)])[:2],
        "shared residuals": lambda shared, x: (jnp.concatenate([shared, apart(x)]) ** 3).reshape(2, 2, 2).sum(0),
    }

    def every(form, shared, own):
        def batched(function, shared, own):
            return jax.vmap(form(lambda x: function(shared, x)), 2)(own) * own

        derivative = ORDERS[order]
        in_own = {name: derivative(functools.partial(batched, each, shared))(own) for name, each in functions.items()}
        return in_own, {
            name: derivative(functools.partial(batched, each))(shared, own) for name, each in functions.items()
        }

    arguments = normal(2, 2), normal(2, 2, 2)
    found, expected = jax.jit(lambda *given: [every(form, *given) for form in (unrolled, lambda f: f)])(*arguments)
    assert_same(found, expected, 1e-4)


def test_a_result_that_reads_nothing_of_a_batch_is_not_batched():
    function = unrolled(lambda a, b: (a @ a, a @ b))
    assert jax.eval_shape(jax.vmap(function, (None, 0), (None, 0)), X, normal(3, 2))[0].shape == ()


def test_a_gradient_is_unrolled_too():
    def function(a):
        return dense.solve_lower(False, dense.cholesky(a), a).sum()

    assert "dot_general" in primitives(jax.grad(function), definite(2))
    assert not {"dot_general", "cholesky", "reduce_sum"} & {*primitives(jax.grad(unrolled(function)), definite(2))}


@pytest.mark.parametrize("order", ORDERS)
def test_rules_and_stopped_gradients_are_kept(order):
    functions = {
        "stopped": lambda x: x * lax.stop_gradient(x) + x * x,
        "custom_jvp": lambda x: with_slope(3)(x) * x,
        "constant with a slope": lambda x: derivatives.likelihood_ratio(x * x) * x,
        "materialised slopes": derivatives.with_materialized_slopes(lambda x: x**3),
        "partly constant": derivatives.with_materialized_slopes(lambda x: x * x * jnp.array([0.0, 1])),
        "ties": lambda x: jnp.stack([x[0], 2 * x[0] - 0.5, x[1] / 4]).max() * jnp.maximum(x, 2),
        "least": lambda x: extremes.lowest(jnp.stack([x[0], x[1] / 4])) * x,
        "checkpoint": jax.checkpoint(lambda x: jnp.sin(x @ x) * x),
        "unrolled twice": unrolled(lambda x: x * lax.stop_gradient(x @ x) * x),
    }
    if "forward" not in order:
        functions["custom_vjp"] = lambda x: with_pullback(3)(x) * x
    assert_alike({name: (lambda x, f=f: f(apart(x)), X) for name, f in functions.items()}, ORDERS[order])


def test_forward_mode_passes_a_loop_of_unknown_length_and_whole_numbers():
    def function(x):
        return lax.while_loop(lambda y: y @ y < 50, lambda y: y * x.sum(), x), x.argmax(), x > 1

    assert_alike({"while": (function, X)}, forward)


@pytest.mark.parametrize("order", ["forward", "reverse"])
@pytest.mark.parametrize("outside", [lambda function: function, jax.jit, jax.vmap], ids=["eager", "jit", "vmap"])
def test_guards_raise(order, outside):
    def trace(function):
        return jax.eval_shape(ORDERS[order](function), np.stack([X, X]))

    with pytest.raises(NotImplementedError, match="never"):
        trace(outside(unrolled(lambda x: derivatives.no_derivative(x.sum(), "never"))))
    once = outside(unrolled(lambda x: derivatives.no_second_derivative(x.sum(), "once") ** 2))
    trace(once)
    with pytest.raises(NotImplementedError, match="once"):
        trace(slope(once))


@pytest.mark.parametrize("order", ORDERS)
def test_guards_let_pass_what_does_not_move(order):
    def guarded(form):
        def parts(x, fixed):
            return x @ x * x, derivatives.no_derivative(fixed.sum(), "within"), lax.stop_gradient(x).sum(), fixed

        def function(x):
            moving, *still = form(parts)(x, X)
            return moving * sum(each.sum() for each in derivatives.no_derivative(still, "after"))

        return jax.jit(ORDERS[order](function))(X)

    assert_same(guarded(unrolled), guarded(lambda function: function))


def test_a_lost_slope_is_nan_at_its_own_entry():
    def function(x):
        return derivatives.undefined_slope(apart(x), x > 1).sum()

    assert np.isnan(jax.jit(jax.grad(unrolled(function)))(X)).tolist() == [False, True]


def in_a_loop(function):
    return lambda x: lax.fori_loop(0, 1, lambda _, y: function(y), x)


def only_in_the_slope(function):
    """The identity, with the slope of a function. Like some of the library's, its rule reads what it does not."""
    attached = jax.custom_jvp(derivatives.undefined_slope.fun)
    attached.defjvps(None, lambda step, *_: step)
    return lambda x: attached(x, function(x))


TWINS = {
    "stopped": [lambda x: x * x, lambda x: x * lax.stop_gradient(x)],
    "custom_jvp": [with_slope(2), with_slope(3)],
    "custom_vjp": [with_pullback(2), with_pullback(3)],
    "unread constant": [only_in_the_slope(lambda x, c=c: x * np.array([c, 1], "f4")) for c in (2, 3)],
    "unread rule": [only_in_the_slope(with_slope(factor)) for factor in (2, 3)],
    "unread loop": [only_in_the_slope(in_a_loop(with_slope(factor))) for factor in (2, 3)],
    "unread map": [only_in_the_slope(lambda x, f=f: lax.map(with_slope(f), x)) for f in (2, 3)],
    "unread callback": [
        only_in_the_slope(lambda x, f=f: x * jax.pure_callback(lambda: np.float32(f), X[0])) for f in (2, 3)
    ],
}


@pytest.mark.parametrize("name", TWINS)
def test_functions_of_one_value_and_two_slopes_share_no_program(name):
    @jit()
    def call(function, x):
        return function(x)

    def total(function):
        return lambda x: function(apart(x)).sum()

    def every(x):
        forms = (lambda f: f, unrolled, lambda f: lambda x: call(jax.tree_util.Partial(f), x))
        return [[jax.grad(form(total(function)))(x) for function in TWINS[name]] for form in forms]

    expected, *others = jax.jit(every)(X)
    assert not np.allclose(*expected)
    for found in others:
        assert_same(found, expected)


def test_the_slope_of_a_maximum_does_not_need_two_computations_to_round_alike():
    slopes = jax.grad(unrolled(lambda x: jnp.exp(apart(x)).max()))
    assert "eq" not in primitives(slopes, normal(3))
    np.testing.assert_allclose(slopes(np.array([0, 1, 1], "f4")), [0, np.e / 2, np.e / 2], rtol=1e-6)

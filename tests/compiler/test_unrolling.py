"""An unrolled function is the plain one, under every transformation and whatever it holds that the pass cannot read."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.sharding import PartitionSpec

from jaxobc.base.poison import poison
from jaxobc.compiler import target
from jaxobc.compiler.unrolling import unrolled
from jaxobc.numerics.linalg import dense
from tests.compiler.unrolling import apart, assert_alike, assert_same, composition, definite, normal, primitives


@pytest.mark.parametrize(
    ("platform", "is_nested", "first_seed"), [("cpu", False, 0), ("cpu", True, 4), ("gpu", False, 8), ("gpu", True, 12)]
)
def test_random_compositions_of_shared_and_varying_operands(platform, is_nested, first_seed):
    def both(shared, own, seed):
        function = jax.tree_util.Partial(composition(seed), shared)
        return [jax.vmap(form)(own) for form in (unrolled(function, is_nested), function)]

    def every(shared, own):
        return [both(shared, own, seed) for seed in range(first_seed, first_seed + 2)]

    with target.replanned_for(platform):
        run = jax.vmap(every, (0, None)) if is_nested else every
        results = jax.jit(run)(normal(3, 2, 2) if is_nested else normal(2, 2), normal(5, 2, 2))
    for found, expected in results:
        assert np.isfinite(expected).all()
        assert_same(found, expected, 1e-4)


def test_any_tree_goes_in_and_comes_out():
    held = normal(3)
    cases = {
        "tree": (lambda x, n: {"sum": x["a"].sum() * n, "same": x, "none": None}, {"a": held, "b": ()}, 2.0),
        "constants": (lambda x: (jnp.float32(1), jnp.eye(2), held.sum() + x @ held, jnp.asarray(held)), held),
        "no argument": (lambda: jnp.arange(3).sum(),),
        "no result": (lambda x: (), held),
    }
    assert_alike(cases)


def test_a_result_is_weakly_typed_only_if_the_plain_one_is():
    def function(x, weak):
        return weak.astype("f4"), jnp.asarray(2.0), weak * 2, weak * np.float32(1), jnp.stack([x, x]).sum(0) * weak

    found, expected = (jax.eval_shape(form, np.float32(1), jnp.asarray(1.0)) for form in (unrolled(function), function))
    assert found == expected


def test_the_body_of_a_map_is_unrolled():
    def mapped(a, rows):
        lower = dense.cholesky(a)
        mask = jnp.eye(2)

        def solved(row):
            return dense.solve_lower(False, lower * mask, row[:, None]).sum(), a[0, 0], jnp.ones(2)

        return lax.map(solved, rows), lax.map(lambda row: lax.map(lambda x: x * a.sum(), row), rows)

    def without_inputs(a, rows):
        return lax.scan(lambda *_: (None, (a @ a).sum()), None, length=3, reverse=True)[1]

    arguments = definite(2), normal(12, 2)
    names = primitives(unrolled(mapped), *arguments)
    assert not {"reduce_sum", "cholesky", "triangular_solve"} & {*names}
    batch = jax.tree.map(lambda leaf: np.stack([leaf, 2 * leaf]), arguments)
    assert_alike({"map": (mapped, *batch), "without inputs": (without_inputs, *batch)}, jax.vmap)


def test_loops_branches_keys_and_callbacks_stay_whole():
    def doubled(x):
        return jax.pure_callback(lambda x: 2 * np.asarray(x), x, x, vmap_method="expand_dims")

    def drawn(impl, x):
        key = jax.random.fold_in(jax.random.key(1, impl=impl), (x > 0).sum())
        return x + jax.vmap(jax.random.normal)(jax.random.split(key, 3))

    functions = {
        "scan": lambda x: lax.scan(lambda total, each: (total + each * x.sum(), total), x[0], x),
        "while": lambda x: lax.while_loop(lambda y: y @ y < 50, lambda y: 2 * y, x),
        "cond": lambda x: lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x),
        "checkpoint": jax.checkpoint(lambda x: x @ x),
        "callback": doubled,
        "threefry": lambda x: drawn("threefry2x32", x),
        "another generator": lambda x: drawn("rbg", x),
    }
    assert_alike({name: (lambda x, f=f: f(apart(x)), normal(2, 3)) for name, f in functions.items()}, jax.vmap)


@pytest.mark.parametrize("is_differentiated", [False, True])
def test_effects_happen_once_each_and_in_order(is_differentiated):
    seen = []

    def note(value):
        seen.append(float(value))

    def function(x):
        fixed = lax.stop_gradient(x)
        io_callback(note, None, fixed.sum(), ordered=True)
        lax.map(lambda each: io_callback(note, None, each, ordered=True), fixed)
        io_callback(note, None, fixed.max(), ordered=True)
        return x @ x

    run = jax.grad(unrolled(function)) if is_differentiated else unrolled(function)
    jax.block_until_ready(jax.jit(run)(np.array([1, 2], "f4")))
    jax.effects_barrier()
    assert seen == [3, 1, 2, 2]


@pytest.mark.parametrize("is_nested", [False, True])
def test_under_shard_map_values_and_gradients_vary_as_the_plain_ones(is_nested):
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "i")
    split = PartitionSpec("i")

    def on_devices(form):
        def on_device(shared, own):
            def function(x):
                product = dense.cholesky(x @ x.T + jnp.eye(2)) @ shared
                key = jax.random.wrap_key_data(lax.bitcast_convert_type(lax.stop_gradient(x[0]), "u4"))
                rows = lax.map(lambda row: row @ shared[0], product)
                picked = jnp.concatenate([apart(shared), x])[:2]
                return rows * jax.random.uniform(key), jnp.where(False, x, 1), shared.sum(0), picked, x[0, 0] ** 0

            results, pull = jax.vjp(jax.vmap(form(function)), own)
            types.append([jax.typeof(each) for each in results])
            return results, pull(results)

        sharded = jax.shard_map(on_device, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split)
        return jax.jit(sharded)(normal(2, 2), normal(6, 2, 2))

    types = []
    assert_same(on_devices(lambda function: unrolled(function, is_nested)), on_devices(lambda function: function))
    assert types[0] == types[1]


def marked_cases():
    """Functions of a matrix that fail for the second of three."""
    matrices = definite(3, 3)
    marked = matrices.copy()
    marked[1, 2, 2] = np.nan
    cases = {
        "poison": (lambda a: poison(apart(a), ~jnp.isnan(a[2, 2]))[0, 0], marked),
        "poisoned flag": (lambda a: poison((a[0] > 0).astype("f4").sum(), a[2, 2] > 0) * a[0, 0], marked),
        "times zero": (lambda a: (0 * apart(a) * a).sum(), marked),
        "weight of zero": (lambda a: jnp.array([1.0, 1, 0]) @ (a * a)[2], marked),
        "zero matrix": (lambda a: (jnp.zeros((2, 3)) @ (a * a)).sum(), marked),
        "triangle": (lambda a: (jnp.tril(jnp.ones((3, 3))) @ (a * a)).sum(), marked),
        "solve": (lambda a: dense.solve_lower(False, a, jnp.eye(3)).sum(), marked),
        "solve for zero": (lambda a: dense.solve_lower(False, a, jnp.zeros((3, 1))).sum(), marked),
    }
    for place in range(3):
        indefinite = matrices.copy()
        indefinite[1, place, place] = -1
        cases[f"pivot {place}"] = lambda a: jnp.linalg.cholesky(a)[0, 0], indefinite
    singular = np.array([[1, 2, 3], [0, 2, 3], [3, 2, 1]], "f4")
    return cases | {"pivot of zero": (lambda x: jnp.linalg.cholesky(jnp.diag(apart(x)))[2, 2], singular)}


def test_a_failure_marks_the_value_and_gradient_of_its_own_member_alone():
    cases = marked_cases()

    def every(given):
        return {name: jax.vmap(jax.value_and_grad(unrolled(cases[name][0])))(given[name]) for name in cases}

    values = assert_alike(cases, jax.vmap)
    for name, (value, slope) in jax.jit(every)({name: batch for name, (_, batch) in cases.items()}).items():
        for each in (values[name], value, slope):
            assert np.isnan(each).reshape(3, -1).any(1).tolist() == [False, True, False], name


def test_under_shard_map_a_whole_equation_takes_scalars_that_have_ceased_to_vary():
    def on_devices(form):
        def on_device(shared, own):
            def function(x):
                fixed = jnp.exp(jnp.ones_like(x).sum())
                return fixed + jnp.tile(x * shared, 200)

            results, pull = jax.vjp(jax.vmap(form(function)), own)
            return results, pull(results)

        mesh = jax.sharding.Mesh(jax.devices("cpu"), "i")
        split = PartitionSpec("i")
        sharded = jax.shard_map(on_device, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split)
        return jax.jit(sharded)(normal(2), normal(6, 2))

    assert_same(on_devices(lambda function: unrolled(function, True)), on_devices(lambda function: function))


def test_what_runs_on_other_axes_of_a_mesh_stays_whole():
    def function(x):
        square = jax.sharding.auto_axes(lambda each: each @ each.T, out_sharding=PartitionSpec())
        return square(x * x).sum(0)

    with jax.set_mesh(jax.make_mesh((2,), ("i",), devices=jax.devices("cpu"))):
        x = jax.device_put(normal(4, 2, 3), PartitionSpec("i"))
        assert_same(jax.jit(jax.vmap(unrolled(function)))(x), jax.jit(jax.vmap(function))(x))

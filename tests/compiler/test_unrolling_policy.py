"""The pass is applied where a small problem runs often, and nowhere else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from jaxobc.compiler import layout, shortcuts, target
from jaxobc.compiler.batching import each_of, visible_batch
from jaxobc.compiler.calls import jit
from jaxobc.compiler.unrolling import unrolled
from jaxobc.compiler.unrolling.schedule import is_unrolled
from jaxobc.numerics.special.counts import log_negative_binomial
from tests import programs
from tests.compiler.unrolling import equations, on_arrays, primitives
from tests.families import Means

MEANS = np.array([[0, 0], [1, 1]], "f4")


@pytest.fixture(autouse=True)
def _on_a_cpu():
    with target.replanned_for("cpu"):
        yield


def has_scalars(jaxpr):
    return any(map(is_unrolled, equations(jaxpr)))


def is_unrolled_in(call):
    """Whether a library function is unrolled when `call` runs it. An eager call leaves no trace but the one within."""
    seen = []

    @jit()
    def square(x):
        seen.append(has_scalars(jax.make_jaxpr(lambda x: each_of(jnp.sum, x[None]))(x)))
        return x @ x

    call(square)
    return seen[-1]


def vectors(*counts):
    return np.ones((*counts, 2), "f4")


def test_a_call_is_unrolled_in_a_batch_under_jit_in_a_large_batch_or_on_an_accelerator():
    assert not is_unrolled_in(lambda function: function(vectors()))
    assert not is_unrolled_in(lambda function: jax.grad(function)(vectors()))
    assert not is_unrolled_in(lambda function: jax.vmap(function)(vectors(100)))
    assert is_unrolled_in(lambda function: jax.vmap(function)(vectors(layout.OFTEN)))
    assert is_unrolled_in(lambda function: jax.vmap(jax.vmap(function))(vectors(256, 256)))
    assert not is_unrolled_in(lambda function: jax.jit(lambda x: function(x)).trace(vectors()))
    assert is_unrolled_in(lambda function: jax.jit(jax.vmap(function)).trace(vectors(32)))
    with target.replanned_for("gpu"):
        assert is_unrolled_in(lambda function: function(vectors()))


def test_a_batch_of_public_calls_under_jit_is_unrolled_unless_the_shortcut_is_off():
    model = obc.gaussian_model(nu=2, m=MEANS, kappa=6, S=3)

    def traced():
        return jax.make_jaxpr(jax.vmap(lambda X: obc.update(model, X, np.array([0, 1, 1]))))(vectors(32, 3))

    assert has_scalars(traced())
    with shortcuts.turned_off("unrolling"):
        assert not has_scalars(traced())


def test_the_batch_is_that_of_all_the_maps_over_some_values():
    seen = []
    jax.vmap(lambda row: jax.vmap(lambda x: seen.extend(map(visible_batch, (1.0, row, x))))(row))(vectors(3))
    assert seen == [1, 3, 6]


@pytest.mark.parametrize(("points", "expected"), [(10, False), (layout.OFTEN, True)])
def test_many_points_are_unrolled(points, expected):
    population = obc.gaussian_population(mean=MEANS, cov=np.eye(2) + 1)
    with layout.repeated(1):  # as in an eager call
        assert has_scalars(jax.make_jaxpr(lambda X: obc.log_density(population, X))(vectors(points))) == expected


def test_the_points_of_one_problem_are_unrolled_under_jit_which_may_yet_be_mapped():
    population = obc.gaussian_population(mean=MEANS, cov=np.eye(2) + 1)
    assert has_scalars(jax.make_jaxpr(lambda X: obc.log_density(population, X))(vectors(32)))


def is_unrolled_in_sweep(model, trials):
    truth = obc.gaussian_population(mean=MEANS[:, :1], cov=1)
    study = obc.Study(truth=truth, rules={"obc": obc.rules.optimal(model)}, sizes=[4], samples=64)
    return any(has_scalars(each.jaxpr) for each in programs.traces(study, trials))


def test_a_sweep_is_unrolled_if_it_is_long_for_its_device():
    model = obc.gaussian_model(nu=2, m=MEANS[:, :1], kappa=6, S=3, shared=True)
    assert not is_unrolled_in_sweep(model, 100)
    assert is_unrolled_in_sweep(model, layout.OFTEN)
    with target.replanned_for("gpu"):
        assert not is_unrolled_in_sweep(model, layout.OFTEN)
        assert is_unrolled_in_sweep(model, 10**8)


def test_a_users_own_family_is_unrolled():
    model = Means(jnp.full(2, 0.5), jnp.asarray(MEANS), jnp.ones(2))

    def traced():
        return primitives(jax.vmap(lambda X: obc.update(model, X, np.array([0, 1, 1])).m), vectors(32, 3))

    assert "dot_general" not in traced()
    with shortcuts.turned_off("unrolling"):
        assert "dot_general" in traced()


@pytest.mark.parametrize("transform", [lambda function: function, jax.grad], ids=["value", "gradient"])
def test_an_unrolled_batch_of_five_folds_is_not_unrolled_again(transform):
    def over_folds(folds):
        return each_of(lambda x: jnp.exp(x @ x), folds).sum()

    with layout.repeated(layout.OFTEN):
        assert primitives(transform(unrolled(over_folds)), vectors(5)).count("exp") == 1
        assert primitives(unrolled(transform(over_folds)), vectors(5)).count("exp") == 1
    assert primitives(unrolled(lambda x: jnp.exp(x.sum(1))), vectors(5)).count("exp") == 5


def test_a_function_of_too_many_scalars_stays_plain(monkeypatch):
    monkeypatch.setattr(layout, "MOST_SCALARS", 30)
    with shortcuts.turned_off("caches"):
        small, large = (jax.make_jaxpr(unrolled(lambda a: a @ a))(np.eye(side, dtype="f4")) for side in (2, 3))
    assert not on_arrays(small)
    assert on_arrays(large) == {"dot_general"}


@pytest.mark.parametrize("transform", [lambda function: function, jax.grad], ids=["value", "gradient"])
def test_a_long_elementwise_formula_is_not_copied_for_each_entry(transform):
    def logs(count):
        function = unrolled(lambda x: log_negative_binomial(x, 2 * x, 3 * x).sum())
        return primitives(transform(function), np.ones(count, "f4")).count("log")

    assert logs(8) == logs(1) == logs(2) / 2


@pytest.mark.parametrize(
    "look_up",
    [
        lambda table, start, count: table[start + jnp.arange(count)],
        jax.lax.dynamic_slice_in_dim,
    ],
    ids=["gather", "dynamic slice"],
)
def test_many_rows_of_a_long_table_are_not_read_by_a_choice_for_each(look_up):
    def reads_whole(rows, count):
        function = unrolled(lambda table, places: look_up(table, places.sum(), count).sum())
        return bool({"gather", "dynamic_slice"} & {*primitives(function, vectors(rows), np.ones(2, "i4"))})

    assert not reads_whole(rows=10, count=8)
    assert not reads_whole(rows=50, count=1)
    assert reads_whole(rows=50, count=8)


def test_a_row_that_the_batch_shares_is_read_as_a_slice():
    def function(row, table):
        return unrolled(lambda own: jax.lax.dynamic_index_in_dim(own, row).sum())(table)

    table = np.arange(32, dtype="f4").reshape(16, 2)
    assert "dynamic_slice" in primitives(function, np.uint32(5), table)
    assert function(np.uint32(5), table) == table[5].sum()

"""Each rule and expansion of the unrolling pass gives what its primitive does, and gives it as scalars."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxobc.compiler.fusion import materialize, rounded
from jaxobc.compiler.unrolling import unrolled
from jaxobc.compiler.unrolling.graph import ELEMENTWISE
from jaxobc.numerics.linalg import dense
from tests.compiler.unrolling import apart, assert_alike, assert_same, definite, normal, on_arrays, primitives

EDGES = np.array([0.3, -1.5, 0, np.inf, np.nan], "f4")
INTEGERS = np.array([7, -8, 2**31 - 1], "i4")
WORDS = np.array([3, 2**31 + 5, 31], "u4")
FLAGS = np.array([True, False, True])


def assert_rules_hold(cases, tolerance=1e-5):
    def on_scalars(function):
        return lambda *arrays: function(*map(apart, arrays))

    cases = {name: (on_scalars(function), *arguments) for name, (function, *arguments) in cases.items()}
    for name, (function, *arguments) in cases.items():
        assert not on_arrays(jax.make_jaxpr(unrolled(function))(*arguments)), name
    return assert_alike(cases, tolerance=tolerance)


def elementwise_cases():
    unary = """neg abs sqrt log is_finite sign floor ceil square rsqrt exp expm1 log1p logistic tanh sin cos sinh cosh
    asinh erf erfc erf_inv lgamma digamma"""
    binary = "add sub mul div rem max min eq ne lt le gt ge pow atan2 nextafter"
    bitwise = "and or xor shift_left shift_right_logical shift_right_arithmetic"
    cases = {name: (ELEMENTWISE[name], EDGES) for name in unary.split()}
    cases |= {name: (ELEMENTWISE[name], EDGES, EDGES[[1, 1, 2, 4, 0]]) for name in binary.split()}
    cases |= {name: (ELEMENTWISE[name], WORDS, WORDS[::-1]) for name in bitwise.split()}
    cases |= {f"integer {name}": (ELEMENTWISE[name], INTEGERS, INTEGERS[::-1]) for name in binary.split()[:7]}
    cases |= {f"boolean {name}": (ELEMENTWISE[name], FLAGS, np.roll(FLAGS, 1)) for name in ("and", "or", "xor", "lt")}
    return cases | {
        "not": (lambda a, b: (~a, ~b), FLAGS, WORDS),
        "clamp": (lambda x: lax.clamp(np.float32(-1), x, x[0]), EDGES),
        "select_n": (lambda i, x: lax.select_n(i, x, -x, x * x), np.array([2, 0, 1], "i4"), EDGES[:3]),
        "integer_pow": (lambda x: (x**3, x**-2), EDGES),
        "convert_element_type": (lambda x, i: (x.astype("i4"), x.astype(bool), i.astype("u1")), EDGES[:3], INTEGERS),
        "bitcast_convert_type": (lambda x: lax.bitcast_convert_type(x, "u4"), EDGES),
    }


def test_elementwise_operations():
    cases = elementwise_cases()
    assert cases.keys() >= ELEMENTWISE.keys()
    assert_rules_hold(cases)


def test_constants_are_folded_as_xla_computes_them():
    def folded(function, *constants):
        """A constant that is not stacked with a variable would be computed whole."""

        def beside(x):
            results = jax.tree.leaves(function(*map(jnp.asarray, constants)))
            return [jnp.append(each, apart(x).astype(each.dtype)) for each in results]

        return beside, np.ones(1, "f4")

    assert_alike({name: folded(*case) for name, case in elementwise_cases().items()})


def test_neutral_constants_are_dropped_only_where_they_are_neutral():
    def with_constants(names, constants, x):
        def function(x):
            pairs = [pair for each in constants for pair in itertools.permutations([x, jnp.full_like(x, each)])]
            return jnp.stack([ELEMENTWISE[name](*pair) for name in names.split() for pair in pairs])

        return function, x

    assert_rules_hold(
        {
            "floats": with_constants("add sub mul div", [0, 1, 2], EDGES[2:]),
            "words": with_constants("add sub mul and or", [0, 1], WORDS[:2]),
            "flags": with_constants("and or xor", [False, True], FLAGS[:2]),
            "halves": (lambda x, y: ((x + x) / 2, (x + y) / 2, (x - x) / 2), EDGES, EDGES[::-1]),
        }
    )


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in (0, 2))])
def test_rearrangements_and_reductions(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.permutation([2, 3, 1 + seed]).tolist())
    axis, *others = order = rng.permutation(3).tolist()
    x = normal(*shape)
    padding = [*map(tuple, rng.integers(0, 2, (3, 3)).tolist())]
    functions = {
        "iota": lambda x: x + lax.broadcasted_iota("f4", shape, axis),
        "broadcast": lambda x: -lax.broadcast_in_dim(x, (shape[0], 2, *shape[1:]), (0, 2, 3)),
        "reshape": lambda x: lax.reshape(x, (x.size // 2, 2), order),
        "squeeze": lambda x: jnp.copy(lax.stop_gradient(x[:, 0])),
        "slice": lambda x: (x[::2, 1:], x[0, 0, 0]) if shape[1] > 1 else x[1:, :, ::2],
        "split": lambda x: jnp.split(x, [1], int(np.argmax(shape))),
        "unstack": lambda x: jnp.unstack(x, axis=axis),
        "pad": lambda x: lax.pad(x, x[0, 0, 0], padding),
        "transpose": lambda x: x.transpose(order),
        "rev": lambda x: jnp.flip(x, others),
        "tile": lambda x: jnp.tile(x, (2, 1, 2)),
        "stack": lambda x: (jnp.stack([x, -x], axis), jnp.concatenate([x, -x], axis)),
        "triangles": lambda x: (jnp.tril(x), jnp.diagonal(x, 0, *others)),
        "reductions": lambda x: [each(x, others) for each in (jnp.sum, jnp.prod, jnp.max, jnp.min)],
        "tests": lambda x: ((x > 0).any(axis), (x > 0).all(axis), (x > 0).sum()),
        "cumsum": lambda x: (lax.cumsum(x, axis), lax.cumsum(x, axis, reverse=True)),
        "products": lambda x: [jnp.einsum(each, x, x + 1) for each in ("ijk,ijl->lik", "ijk,ljk->il", "ijk,ijk->")],
        "outer": lambda x: lax.dot_general(x[0, 0], x[:, 0], (((), ()), ((), ()))),
    }
    assert_rules_hold({name: (function, x) for name, function in functions.items()})


def test_extremes_take_the_first_tie_or_the_first_nan():
    rows = np.array([*itertools.product([-np.inf, 1, np.nan], repeat=3)], "f4").reshape(9, 3, 3)
    cases = {
        "floats": (lambda x: (x.argmin(2), x.argmax(2), x.min(2), x.max(2)), rows),
        "integers": (lambda x: (x.argmin(0), x.argmax(1)), np.array([[1, 1, 0], [1, 2, 2]], "i4")),
        "flags": (lambda x: (x.argmin(), x.argmax()), FLAGS),
    }
    assert_rules_hold(cases)


@pytest.mark.parametrize("is_traced", [True, False])
def test_indices_in_and_out_of_range(is_traced):
    x = normal(3, 4)
    places = np.array([-5, -1, 2, 3, 9], "i4")
    windows = lax.GatherDimensionNumbers((0, 2), (), (1, 0))
    cases = {
        "dynamic slice": (lambda x, i: [lax.dynamic_slice(x, (each, i[2]), (2, 1)) for each in i], x, places),
        "unsigned": (lambda x, i: x.at[i].get(mode="fill", fill_value=7), WORDS, np.array([1, 2**32 - 1], "u4")),
        "flags": (lambda x, i: x.at[i].get(mode="fill"), ~FLAGS, places),
        "along an axis": (lambda x, i: jnp.take_along_axis(x, i[:3, None], 1), x, places),
        "batched": (jax.vmap(lambda row, i: row[i], (1, 0)), x, places[1:]),
    }
    for mode in ("clip", "fill"):
        gather = functools.partial(lax.gather, dimension_numbers=windows, slice_sizes=(2, 1), mode=mode)
        cases[f"columns {mode}"] = lambda x, i, mode=mode: x.at[1:, i].get(mode=mode), x, places
        cases[f"windows {mode}"] = gather, x, np.array([[0, 1], [3, 2], [-1, 0], [4, 1]], "i4")
    if is_traced:
        assert_rules_hold(cases)
    else:
        assert_alike({name: (lambda x, f=f, i=i: f(apart(x), jnp.asarray(i)), x) for name, (f, x, i) in cases.items()})


def test_an_index_may_be_too_narrow_to_reach_the_end():
    numbers = lax.GatherDimensionNumbers((), (0,), (0,))

    def picked(x, i):
        return lax.dynamic_slice(x, [i.sum(dtype="i1")], [1]), lax.gather(x, apart(i), numbers, (1,), mode="fill")

    assert_alike({"int8": (picked, normal(130), np.array([[127]], "i1"))})


def test_an_index_may_be_too_narrow_for_an_axis_that_it_does_not_index():
    numbers = lax.GatherDimensionNumbers((), (0, 1), (0,))

    def picked(x, i):
        return lax.gather(x, apart(i), numbers, (1, 1), mode="fill")

    assert_alike({"int8": (picked, normal(2, 130), np.array([[1]], "i1"))})


def test_triangular_solves_with_every_flag(x64):
    cases = {}
    for flags in itertools.product([False, True], repeat=4):
        options = dict(zip(("left_side", "lower", "transpose_a", "unit_diagonal"), flags, strict=True))
        b = normal(3, 2, dtype="f8")
        a = normal(3, 3, dtype="f8") + 3 * np.eye(3)
        cases[str(options)] = functools.partial(lax.linalg.triangular_solve, **options), a, b if flags[0] else b.T
    assert_rules_hold(cases, 1e-12)


def test_factorisations(x64):
    singular = np.array([[0.0, 1, 2], [0, 2, 4], [0, 4, 1]])
    cases = {
        f"lu {shape}": (lax.linalg.lu, normal(*shape, dtype="f8")) for shape in [(1, 1), (2, 3), (2, 3, 2), (4, 4)]
    }
    cases |= {f"cholesky {shape}": (jnp.linalg.cholesky, definite(*shape, dtype="f8")) for shape in [(1,), (2, 3)]}
    cases |= {
        "singular": (lax.linalg.lu, singular),
        "solve": (jnp.linalg.solve, normal(3, 3, dtype="f8"), normal(3, dtype="f8")),
        "inverse": (jnp.linalg.inv, normal(3, 3, dtype="f8")),
        "cho_solve": (lambda a, b: jax.scipy.linalg.cho_solve((a, True), b), definite(2, dtype="f8"), np.ones(2)),
    }
    assert_rules_hold(cases, 1e-11)
    assert_alike({"slogdet": (lambda a: jnp.linalg.slogdet(apart(a)), normal(4, 4, dtype="f8"))}, tolerance=1e-11)


def test_kernels_are_read_as_their_definitions(x64):
    a = definite(2, 3, dtype="f8")
    lower = np.linalg.cholesky(a)
    b = normal(2, 3, 2, dtype="f8")
    cases = {
        "matmul": (dense.matmul, a, b),
        "cholesky": (dense.cholesky, a),
        "inverse": (dense.inverse_lower, lower),
        "solve": (functools.partial(dense.solve_lower, False), lower, b),
        "transposed solve": (functools.partial(dense.solve_lower, True), lower[:1], b),
        "orthonormal": (dense.orthonormal_rows, b.mT),
        "triangle": (lambda x: dense.strictly_lower(x.reshape(2, 15), 6), normal(6, 5, dtype="f8")),
        "identities": (lambda x: rounded(materialize(x)), b),
    }
    assert_rules_hold(cases, 1e-11)
    with jax.numpy_dtype_promotion("standard"):
        assert_alike({"of two types": (dense.matmul, a.astype("f4"), b)}, tolerance=1e-11)


@pytest.mark.parametrize("is_partitionable", [True, pytest.param(False, marks=pytest.mark.exhaustive)])
def test_random_bits_are_the_same_bits(x64, is_partitionable):
    def draws(key):
        first, second = jax.random.split(key)
        return jax.random.bits(first, (3,), "u4"), jax.random.bits(second, (), "u8"), jax.random.bits(key, (1, 2), "u1")

    with jax.threefry_partitionable(is_partitionable):
        keys = jax.random.split(jax.random.key(5))
        assert not {"random_bits", "random_split", "threefry2x32"} & {*primitives(unrolled(draws), keys[0])}
        assert_same(jax.jit(jax.vmap(unrolled(draws)))(keys), jax.jit(jax.vmap(draws))(keys))


def test_cases_that_no_rule_knows_stay_whole():
    x = normal(2, 3)
    functions = {
        "cropping": lambda x: lax.pad(x, np.float32(0), [(-1, 1, 0), (0, 0, 1)]),
        "narrower words": lambda x: lax.bitcast_convert_type(x, "u2"),
        "wider words": lambda x: lax.bitcast_convert_type(x[:, :2].astype("u2"), "u4"),
        "half precision": lambda x: x.astype("f2").sum(0).astype("f4"),
        "wider product": lambda x: jnp.matmul(x.astype("i1"), x.astype("i1").T, preferred_element_type="i4"),
        "boolean product": lambda x: (x > 0) @ (x.T > 0),
        "complex": lambda x: abs(lax.complex(x, x).sum(0)),
        "empty": lambda x: (x[:0].sum(0), x[:, :0] @ x.T[:0], jnp.concatenate([x[:0], x])),
        "long": lambda x: jnp.tile(x, (40, 9)).sum(0),
        "sort": lambda x: (jnp.sort(x), x.at[0, 1].add(1), lax.cummax(x, 1)),
    }
    assert_alike({name: (lambda x, f=f: f(apart(x)), x) for name, f in functions.items()})

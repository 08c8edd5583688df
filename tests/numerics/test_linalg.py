"""The small-matrix algebra, plain and unrolled, against NumPy."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax.test_util import check_grads

from jaxobc.base.poison import poison
from jaxobc.compiler import target
from jaxobc.compiler.batch_last import vmap_last
from jaxobc.compiler.unrolling import unrolled
from jaxobc.numerics import extremes, linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.special import pairs
from tests.oracle import random_matrix

RNG = np.random.default_rng(0)
A = np.array([random_matrix(RNG, 3) for _ in range(2)])
L, B, V = np.linalg.cholesky(A), RNG.normal(size=(2, 3, 3)), RNG.normal(size=(2, 3))
INVERSE = np.linalg.inv(L)
WIDE = RNG.normal(size=(3, 6))

CASES = {
    "matmul": (linalg.matmul, (A, B), A @ B),
    "shared matvec": (linalg.matvec, (B[:1], V), V @ B[0].T),
    "cholesky": (linalg.cholesky, (A,), L),
    "solve": (linalg.solve_lower, (L, V), np.einsum("kij,kj->ki", INVERSE, V)),
    "shared solve": (lambda a, b: linalg.solve_lower(a, b, transpose=True), (L[:1], V), V @ INVERSE[0]),
    "right divide": (linalg.right_divide, (B, L), B @ INVERSE),
    "whitened": (linalg.whitened, (L, A[::-1]), INVERSE @ A[::-1] @ INVERSE.mT),
    "symmetrise": (linalg.symmetrise, (B,), (B + B.mT) / 2),
    "log det": (linalg.log_det_one_plus, (A,), np.linalg.slogdet(np.eye(3) + A)[1]),
    "tiny log det": (lambda a: 1e20 * linalg.log_det_one_plus(a), (1e-20 * A,), np.trace(A, axis1=1, axis2=2)),
    "orthonormal": (linalg.orthonormal_rows, (WIDE,), np.linalg.solve(np.linalg.cholesky(WIDE @ WIDE.T), WIDE)),
}


@pytest.fixture(params=["dense", "unrolled"])
def form(request):
    return unrolled if request.param == "unrolled" else lambda function: function


@pytest.mark.parametrize("name", CASES)
def test_matches_numpy(x64, form, name):
    function, arguments, expected = CASES[name]
    result = jax.jit(form(function))(*arguments)
    np.testing.assert_allclose(result, expected, rtol=1e-11, atol=1e-13)


def test_pivot_test_rejects_collinear_scatters_and_accepts_full_ones_in_any_units(form):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2, 500, 12, 3)).astype(np.float32)
    X[0, ..., 2] = X[0, ..., 0] - 2 * X[0, ..., 1]
    X *= np.array([1e-7, 1, 1e7], np.float32)
    scatters = (X.mT @ X).reshape(-1, 1, 3, 3)
    definite = jax.vmap(form(lambda a: linalg.is_definite(a, linalg.cholesky(a))))(scatters)
    assert definite.reshape(2, -1).mean(1).tolist() == [0, 1]


def test_argmin_takes_the_first_tie_and_marks_nan(form):
    values = jnp.array([[2, 1, 1], [0, np.nan, -1], [np.inf] * 3])
    assert jax.vmap(form(extremes.argmin))(values).tolist() == [1, -1, 0]


def test_poison_reaches_the_gradient():
    assert np.isnan(jax.grad(lambda x: poison(x, jnp.array(False)))(1.0))


def test_dense_derivatives_to_second_order(x64):
    def function(a):
        return linalg.solve_lower(linalg.cholesky(a), jnp.asarray(V))

    assert np.isfinite(jax.jit(function)(A)).all()  # check_grads takes NaN to equal NaN
    check_grads(jax.jit(jax.vmap(function)), (np.stack([A, 2 * A]),), order=2, atol=1e-5, rtol=1e-5, eps=1e-6)


def test_lapack_is_never_batched_on_a_cpu():
    """Concurrent batched calls deadlock jaxlib's thread pool."""
    batched = jax.jit(jax.vmap(lambda a: (linalg.solve_lower(linalg.cholesky(a), a[:, 0]), dense.eigh(a))))
    with target.replanned_for("cpu"):
        text = jax.export.export(batched, platforms=["cpu"])(np.zeros((7, 2, 4, 4), "f4")).mlir_module()
    operands = re.findall(r"custom_call @lapack.*: \(tensor<(\w+)>", text)
    assert len(operands) >= 3 and set(operands) == {"4x4xf32"}


def stack_of(side, count=70):
    rng = np.random.default_rng(side)
    return np.array([random_matrix(rng, side) for _ in range(count)]), rng.normal(size=(count, side, side))


@pytest.mark.parametrize("side", [1, 11, 33])
def test_long_stacks_match_numpy_with_every_operand_batched_or_one(x64, side):
    def algebra(a, b, fixed):
        lower = linalg.cholesky(a)
        solves = [linalg.solve_lower(lower, b[0], transpose=flag) for flag in (False, True)]
        return lower, linalg.matmul(a, b), linalg.right_divide(fixed, lower), linalg.matmul(fixed, b), *solves

    a, b = stack_of(side)
    lower = np.linalg.cholesky(a)
    inverse = np.linalg.inv(lower)
    expected = lower, a @ b, b[0] @ inverse, b[0] @ b, (inverse @ b[:, 0, :, None])[..., 0], (b[:, :1] @ inverse)[:, 0]
    for result, each in zip(jax.jit(jax.vmap(algebra, (0, 0, None)))(a, b, b[0]), expected, strict=True):
        np.testing.assert_allclose(result, each, rtol=1e-9, atol=1e-11)


def test_a_matrix_that_is_not_definite_spoils_no_other_in_its_stack():
    a = stack_of(11)[0].astype(np.float32)
    a[3, 5, 5] = -1
    definite = jax.vmap(lambda a: linalg.is_definite(a, linalg.cholesky(a)))(a)
    assert np.flatnonzero(~definite).tolist() == [3]


def test_batch_last_vmap_equals_vmap_through_maps_loops_and_keys():
    def function(common, own):
        key = jax.random.wrap_key_data(own["words"])
        rows = jax.lax.map(lambda scale: (jnp.where(common > 0, scale * own["a"], 1), scale), common[0])
        total = jax.lax.fori_loop(0, 3, lambda _, x: x @ own["a"], common)
        return rows, total, jax.nn.relu(own["a"]).sum(0), jax.random.normal(key, (2,)), common, 1.5

    batch = {"a": RNG.normal(size=(3, 3, 5)).astype("f4"), "words": np.arange(10, dtype="u4").reshape(2, 5)}
    arguments = jnp.asarray(B[0]), batch
    results = jax.jit(lambda *each: vmap_last(function, *each))(*arguments)
    chex.assert_trees_all_close(results, jax.vmap(function, (None, -1), -1)(*arguments), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 5e-7), (np.float64, 2e-15)])
def test_complex_pairs_match_numpy(x64, dtype, bound):
    rng = np.random.default_rng(0)
    z = 10.0 ** rng.uniform(-30, 30, 5000) * np.exp(1j * rng.uniform(-2.5, 2.5, 5000))
    pair = pairs.Pair(jnp.asarray(z.real, dtype), jnp.asarray(z.imag, dtype))
    z = np.asarray(pair.joined(), complex)
    np.testing.assert_allclose(pairs.angle(pair), np.angle(z), rtol=bound)
    np.testing.assert_allclose(pairs.reciprocal(pair).joined(), 1 / z, rtol=2 * bound)
    np.testing.assert_allclose(pairs.log1p(pair).joined(), scipy.special.log1p(z), rtol=2 * bound)
    x = rng.uniform(-50, 50, 5000).astype(dtype)
    assert (abs(np.asarray(pairs.sine(jnp.asarray(x))) - np.sin(np.float64(x))) < bound * (1 + abs(x))).all()


@pytest.mark.parametrize("side", [2, 5, 6, 11])
@pytest.mark.parametrize("count", [1, 8], ids=["gathered", "looped"])
def test_draws_fill_a_triangle_row_by_row(form, side, count):
    draws = np.random.default_rng(side).normal(size=(count, 2, side * (side - 1) // 2)).astype(np.float32)
    expected = np.zeros((count, 2, side, side), np.float32)
    expected[..., *np.tril_indices(side, -1)] = draws
    filled = jax.jit(jax.vmap(form(lambda each: linalg.strictly_lower(each, side))))(draws)
    np.testing.assert_array_equal(filled, expected)

"""The quadratic-form probability against oracles that use no characteristic function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from jaxobc.numerics.special.quadratic_form import sign_probabilities


def probability_positive(*arguments):
    return sign_probabilities(*arguments)[1]


pytestmark = pytest.mark.filterwarnings("error")

TOLERANCE = {np.float64: 1e-8, np.float32: 1e-5}
both_dtypes = pytest.mark.parametrize("dtype", [np.float64, np.float32])
both_laws = pytest.mark.parametrize("student", [False, True])
batched = jax.jit(jax.vmap(probability_positive))
BATCH = 400  # One batch shape, so that tests share compiled code.


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64():
        yield


def cdf(x, dof):
    return special.ndtr(x) if dof is None else special.stdtr(dof, x)


def scalar_oracle(a, b, c, dof):
    """P(a z^2 + 2 b z + c > 0) from the roots."""
    if a == 0:
        return float(c > 0) if b == 0 else cdf(c / (2 * abs(b)), dof)
    if b * b <= a * c:
        return float(a > 0)
    q = -(b + np.copysign(np.sqrt(b * b - a * c), b))
    between = abs(cdf(q / a, dof) - cdf(c / q, dof))
    return 1 - between if a > 0 else between


def planar_oracle(A, b, c, dof):
    """D = 2: the radial law is closed-form along each line through the origin; integrate over its angle."""

    def signed_mass(x):
        tail = np.exp(-x * x / 2) if dof is None else np.exp(-dof / 2 * np.log1p(x * x / dof))
        return np.sign(x) * (1 - tail) / 2

    def line(angle):
        u = np.array([np.cos(angle), np.sin(angle)])
        a, h = u @ A @ u, u @ b
        if a == 0:
            return 0.5 + signed_mass(c / (2 * abs(h)))
        if h * h <= a * c:
            return float(a > 0)
        q = -(h + np.copysign(np.sqrt(h * h - a * c), h))
        between = abs(signed_mass(q / a) - signed_mass(c / q))
        return 1 - between if a > 0 else between

    def null_angles(M):
        slopes = np.roots([M[1, 1], 2 * M[0, 1], M[0, 0]])
        return np.arctan(slopes[np.isreal(slopes)].real) % np.pi

    kinks = [*null_angles(A), *null_angles(np.outer(b, b) - c * A), np.pi / 2]
    return integrate.quad(line, 0, np.pi, points=kinks, epsabs=1e-11, epsrel=0, limit=500)[0] / np.pi


def rounded(x):
    """Values that both dtypes hold exactly."""
    return np.asarray(x, np.float32).astype(float)


def magnitudes(rng, low, high):
    return 10 ** rng.uniform(low, high, BATCH)


def signs(rng):
    return rng.choice([-1.0, 1.0], BATCH)


def draw_dof(rng, student):
    if not student:
        return None
    return rounded(np.choose(rng.integers(3, size=BATCH), [0.1, magnitudes(rng, -1, 1), magnitudes(rng, 1, 8)]))


def evaluate(dtype, A, b, c, dof):
    if A.ndim == 1:  # A scalar form gets an idle second coordinate, to share the code compiled for D = 2.
        A, b = np.pad(A[:, None, None], ((0, 0), (0, 1), (0, 1))), np.pad(b[:, None], ((0, 0), (0, 1)))
    return batched(*(None if x is None else x.astype(dtype) for x in (A, b, c, dof)))


def check(dtype, A, b, c, dof, expected):
    got = evaluate(dtype, A, b, c, dof)
    assert got.dtype == dtype
    assert np.all((got >= 0) & (got <= 1))
    np.testing.assert_allclose(got, expected, rtol=0, atol=TOLERANCE[dtype])


@both_dtypes
@both_laws
@pytest.mark.parametrize("orders", [1, 12])
def test_one_dimension(dtype, student, orders):
    rng = np.random.default_rng(0)
    scale, dof = magnitudes(rng, -15, 15), draw_dof(rng, student)
    a, b, c = (rounded(scale * signs(rng) * magnitudes(rng, -orders, 0) * (rng.random(BATCH) > 0.15)) for _ in "abc")
    expected = [scalar_oracle(a[i], b[i], c[i], dof[i] if student else None) for i in range(BATCH)]
    check(dtype, a, b, c, dof, expected)


@both_dtypes
@both_laws
def test_perfect_squares(dtype, student):
    rng = np.random.default_rng(1)
    a, root = signs(rng) * rng.integers(1, 30, BATCH), rng.integers(-128, 128, BATCH) / 16
    check(dtype, a, a * root, a * root**2, draw_dof(rng, student), a > 0)


@both_dtypes
@both_laws
def test_two_dimensions(dtype, student):
    """Includes drifts that change sign between the two scales, and exactly singular forms."""
    rng = np.random.default_rng(2)
    values = np.stack([signs(rng), signs(rng) * magnitudes(rng, -3, 0)], 1)
    b = values * rng.normal(size=(BATCH, 2)) * 4
    c = b[:, 0] ** 2 / values[:, 0] + rng.uniform(-0.5, 1.5, BATCH) * b[:, 1] ** 2 / values[:, 1]
    values[::5, 1] = 0
    A = values[:, :, None] * np.eye(2)
    dense = rng.normal(size=(BATCH // 2, 2, 2))
    A[::2] = dense + dense.transpose(0, 2, 1)
    A, b, c, dof = rounded(A), rounded(b), rounded(c), draw_dof(rng, student)
    pick = np.arange(BATCH) % 30
    expected = np.array([planar_oracle(A[i], b[i], c[i], dof[i] if student else None) for i in range(30)])
    if dtype == np.float32:  # Keep the forms that one rounding of c leaves within the tolerance.
        nudged = [planar_oracle(A[i], b[i], c[i] * (1 + 1e-7), dof[i] if student else None) for i in range(30)]
        stable = np.flatnonzero(np.abs(nudged - expected) < 3e-6)
        assert stable.size > 20
        pick = np.resize(stable, BATCH)
    check(dtype, A[pick], b[pick], c[pick], dof[pick] if student else None, expected[pick])


@both_laws
def test_many_equal_eigenvalues(student):
    rng, size, count = np.random.default_rng(3), 200, 12
    rank = rng.choice([3, 10, 50, size], count)
    sign, level = rng.choice([-1.0, 1.0], count), rng.uniform(0.001, 0.999, count)
    mask = np.arange(size) < rank[:, None]
    if student:
        dof, shift = draw_dof(rng, True)[:count], np.zeros(count)
        c = rounded(-np.minimum(rank * stats.f.ppf(level, rank, dof), 1e12))
        upper = stats.f.sf(-c / rank, rank, dof)
    else:
        dof, shift = np.full(count, np.inf), rng.integers(0, 8, count) / 4
        c = rounded(rank * shift**2 - stats.ncx2.ppf(level, rank, rank * shift**2))
        upper = stats.ncx2.sf(rank * shift**2 - c, rank, rank * shift**2)
    A = (sign[:, None] * mask)[:, :, None] * np.eye(size)
    check(np.float64, A, (sign * shift)[:, None] * mask, sign * c, dof, np.where(sign > 0, upper, 1 - upper))


@both_dtypes
def test_special_values(dtype):
    nan, inf = np.nan, np.inf
    rows = [  # a, b, c, dof, probability
        (0, 0, 0, 3, 0),
        (0, 0, 1e-30, 0.1, 1),
        (0, 0, -1, 0.1, 0),
        (1, 1, inf, 3, 1),
        (1, 1, -inf, 3, 0),
        (nan, 0, 1, 3, nan),
        (0, nan, 1, 3, nan),
        (0, 0, nan, 3, nan),
        (0, 0, 1, nan, nan),
        (1, 0, -1, 0, nan),
        (1, 0, -1, inf, 2 * special.ndtr(-1)),
    ]
    a, b, c, dof, expected = np.resize(np.array(rows, dtype), (BATCH, 5)).T
    got = evaluate(dtype, a, b, c, dof)
    np.testing.assert_array_equal(got[:10], expected[:10], equal_nan=True)
    np.testing.assert_allclose(got[10], expected[10], rtol=0, atol=TOLERANCE[dtype])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "student", "dtype"),
    [(jax.jacrev, True, np.float64), (jax.jacfwd, False, np.float32)],
)
def test_gradients_match_differences_of_the_oracle(mode, student, dtype):
    A = np.array([np.eye(2), np.zeros((2, 2)), [[1, 0.7], [0.7, -0.4]], [[1, 1], [1, 1]], -np.eye(2)])
    b = np.array([[0.3, -0.2], [0.5, 1], [0.2, 0.6], [0.4, -0.3], [0, 0]])
    c, dof = np.array([-1, 0.4, -0.3, -0.5, 2]), np.array([0.3, 6, 2.5, 8, 50])
    point = (A, b, c, dof)[: 3 + student]
    gradient = jax.jit(jax.vmap(mode(probability_positive, range(len(point)))))(*(x.astype(dtype) for x in point))
    rng, step = np.random.default_rng(4), 2e-5
    for which, part in enumerate(gradient):
        assert part.dtype == dtype
        for i in range(len(c)):
            direction = rng.normal(size=part.shape[1:])
            direction = (direction + direction.T) / 2
            ends = []
            for h in (step, -step):
                moved = [A[i], b[i], c[i], dof[i] if student else None]
                moved[which] = moved[which] + h * direction
                ends.append(planar_oracle(*moved))
            difference = (ends[0] - ends[1]) / (2 * step)
            assert np.sum(np.asarray(part[i]) * direction) == pytest.approx(difference, abs=1e-6)


def direct(c):
    return probability_positive(jnp.eye(2), jnp.ones(2), c)


def scanned(c):
    return jax.lax.scan(lambda total, _: (total + direct(c), None), 0.0, length=2)[0]


@pytest.mark.parametrize(
    ("function", "outer", "inner"),
    [(direct, jax.jacfwd, jax.jacfwd), (direct, jax.jacfwd, jax.jacrev), (scanned, jax.jacrev, jax.jacrev)],
)
@pytest.mark.exhaustive
def test_third_derivatives_are_refused(function, outer, inner):
    with pytest.raises(NotImplementedError, match="two derivatives only"):
        jax.eval_shape(outer(inner(inner(function))), -1.0)


@pytest.mark.exhaustive
@both_laws
@both_dtypes
@pytest.mark.parametrize("shape", [(2, 2), (2,), (1,)])
def test_second_derivatives_match_differences_of_the_oracle(student, dtype, shape):
    """An ellipse, a plane, a hyperbola, a centred ellipse, and a form that is never positive."""
    A = np.array([np.eye(2), np.zeros((2, 2)), [[1, 0.7], [0.7, -0.4]], -np.eye(2), -np.eye(2)])
    A = A if len(shape) == 2 else A.diagonal(0, 1, 2)[:, : shape[0]]
    b = np.array([[0.3, -0.2], [0.5, 1], [0.2, 0.6], [0, 0], [0.1, 0]])
    point = [A, b, np.array([-1, 0.4, -0.3, 2, -1]), np.array([0.3, 6, 2.5, 50, 4])][: 3 + student]
    steps = [np.random.default_rng(5).normal(size=each.shape) for each in point]
    steps[0] = (steps[0] + steps[0].mT) / 2 if len(shape) == 2 else steps[0]

    def ours(t, point, steps):
        return probability_positive(*(x + t * step for x, step in zip(point, steps, strict=True)))

    def theirs(t, i):
        A, b, c, *dof = (x[i] + t * step[i] for x, step in zip(point, steps, strict=True))
        return planar_oracle(A if A.ndim == 2 else A * np.eye(2), b, c, dof[0] if dof else None)

    bends = jax.jit(jax.vmap(jax.grad(jax.grad(ours)), (None, 0, 0)))
    found = bends(dtype(0), *([each.astype(dtype) for each in arrays] for arrays in (point, steps)))
    expected = [(theirs(3e-4, i) - 2 * theirs(0, i) + theirs(-3e-4, i)) / 9e-8 for i in range(5)]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5)


def test_shapes_are_checked():
    with pytest.raises(ValueError, match="Expected A"):
        probability_positive(jnp.eye(2), jnp.ones(3), 0.0)


@pytest.mark.parametrize("dof", [None, 3.0])
@pytest.mark.parametrize("size", [0.0, 0.4])
def test_a_multiple_of_the_identity_gives_the_value_and_gradient_of_its_diagonal(x64, dof, size):
    def probability(a, b, c, side):
        return probability_positive(jnp.broadcast_to(a, side), b, c, dof)

    arguments = 0.3, size * jnp.array([1.0, -2.0, 0.5, 0.0]), -1.5
    short, full = (jax.value_and_grad(probability, (0, 1, 2))(*arguments, side) for side in (1, 4))
    for result, expected in zip(*map(jax.tree.leaves, (short, full)), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-9)

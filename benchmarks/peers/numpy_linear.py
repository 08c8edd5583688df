"""Workload A and its variants in NumPy: batch last, in blocks that fit the cache, on triangles only."""

import math

import numpy as np
from scipy import special
from speed.workloads import PER_CLASS, hyperparameters

NODES = 24  # enough for 1e-5 on this workload, whose quadrics are nearly flat


def series(k):
    """For odd k, P(T > t) is a finite series in cos(arctan(t / sqrt(k)))**2. Highest power first."""
    return np.cumprod([1.0, *(2 * j / (2 * j + 1) for j in range(1, (k - 1) // 2))])[::-1].copy()


def t_tail(k, xp, t):
    if k > 500:
        return special.stdtr(k, -t)
    x = t / k**0.5
    cosine, total = 1 / (1 + x * x), 0
    for coefficient in series(k).tolist():
        total = total * cosine + coefficient
    return 0.5 - (xp.arctan(x) + x * cosine * total) / math.pi


def dot(a, b, out=None):
    """The sum over k of a[k, trial] b[k, ..., trial]."""
    return np.einsum("kb,k...b->...b", a, b, out=out)


def forward(L, b):
    x = np.empty_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - dot(L[i, :i], x[:i])) / L[i, i]
    return x


def positive(values, squares, c, count=1, k=None):
    """P(sum_j values[j] z_j**2 + 2 b_j z_j + c > 0) for normal or t vectors, by Gil-Pelaez's inversion."""
    scale = np.sqrt(2 * count * (values**2).sum(0) + 4 * squares.sum(0) + (0 if k is None else 2 * c * c / k))
    steps = np.arange(0.5, NODES, dtype=c.dtype)[:, None]
    u, level, phase, g = steps * (0.35 / scale), 0, 0, [0, c]
    for value, square in zip(values, squares, strict=True):
        t = 2 * u * value
        size = 1 + t * t
        level, phase = level - count / 4 * np.log(size), phase + count / 2 * np.arctan(t)
        pull = 2 * u * square / size
        g = [g[0] - pull, g[1] - pull * t]
    if k is None:
        level, phase = level + u * g[0], phase + u * g[1]
    else:
        x, y = 1 - 2 / k * u * g[0], -2 / k * u * g[1]
        level, phase = level - k / 4 * np.log(x * x + y * y), phase - k / 2 * np.arctan2(y, x)
    return 0.5 + (np.exp(level) * np.sin(phase) / steps).sum(0) / math.pi


def quadric_errors(L, root, offsets, delta, ratios, k):
    """The true error and BEE where the counts differ, in the coordinates of L about class 0's posterior mean."""
    weights = ratios ** (len(L) / (k + len(L)))
    beta, length = weights[1] / ratios[1], (delta * delta).sum(0)
    alpha, gamma = weights[0] / ratios[0] - beta, weights[0] - weights[1] - beta * length
    T, centres = forward(L, root), forward(L, offsets.swapaxes(0, 1)).swapaxes(0, 1)
    values, vectors = np.linalg.eigh(np.einsum("ikb,jkb->bij", T, T))
    values, error, estimate = np.ascontiguousarray(values.T), [], []
    for y, centre in enumerate(centres):
        b = np.einsum("bij,ib->jb", vectors, alpha * centre + beta * delta)
        c = (centre * (alpha * centre + 2 * beta * delta)).sum(0) + gamma
        error.append(positive(alpha * values, values * b * b, c))
        spread, square = ratios[y][None] / k, (alpha * y + beta) ** 2 * length
        estimate.append(positive(alpha * spread, spread * square, y * (alpha + 2 * beta) * length + gamma, len(L), k))
    return [(first + 1 - second).mean() / 2 for first, second in (error, estimate)]


def contender(side=5, per_class=PER_CLASS, double=False, random=False):
    dtype, block = np.float64 if double else np.float32, 4096 if side <= 5 else 1024 if side <= 20 else 256
    (nu, kappa, scale, m), n = hyperparameters(side), 2 * per_class
    m, k, blocks = m[:, :, None].astype(dtype), int(kappa + n - side + 1), 2**23 // max(side, 4) ** 2 // block
    blocks //= 4 if random else 1
    A, root, W, L = np.zeros((4, side, side, block), dtype)

    def bartlett(rng, dofs):
        for i, dof in enumerate(dofs):  # more features than degrees of freedom leave columns of zeros
            rng.standard_normal(dtype=dtype, out=A[i, : min(i, np.sum(dofs > 0))])
            A[i, i] = np.sqrt(2 * rng.standard_gamma(dof / 2, block, dtype)) if dof > 0 else 0
        A[:, np.sum(dofs > 0) :] = 0

    def one_block(rng):
        bartlett(rng, kappa - side + 1 + np.arange(side))
        for j in reversed(range(side)):
            root[j + 1 :, j] = -dot(A[j + 1 :, j], root[j + 1 :, j + 1 :].swapaxes(0, 1)) / A[j, j]
            root[j, j] = scale**0.5 / A[j, j]
        first = rng.binomial(n, 0.5, block).astype(dtype) if random else np.full(1, per_class, dtype)
        counts = np.stack([first, n - first])[:, None]
        offset, wobble = np.einsum("ijb,skjb->skib", root, rng.standard_normal((2, 2, side, block), dtype))
        offset *= nu**-0.5
        gap, shrink = offset + wobble * counts**-0.5, counts / (nu + counts)
        m_star, pulled = m + shrink * gap, nu * shrink * gap
        bartlett(rng, n - 2 - np.arange(side))
        for j in range(side):
            dot(A[j:, j], root[j:, j:].swapaxes(0, 1), out=W[j:, j])
        for j in range(side):
            column = dot(pulled[:, j], gap[:, j:]) + dot(W[j, : j + 1], W[j:, : j + 1].swapaxes(0, 1))
            column -= dot(L[j, :j], L[j:, :j].swapaxes(0, 1))
            column[0] += scale
            L[j:, j] = column / np.sqrt(column[0])
        z, ratios = forward(L, m_star[1] - m_star[0]), 1 + 1 / (nu + counts[:, 0])
        if random:
            return quadric_errors(L, root, m + offset - m_star[0], z, ratios, k)
        a = forward(L.swapaxes(0, 1)[::-1, ::-1], z[::-1])[::-1]
        heights = np.einsum("kib,ib->kb", m + offset - (m_star[0] + m_star[1]) / 2, a)
        heights /= np.sqrt((dot(a, root) ** 2).sum(0))
        error = (special.ndtr(heights[0]) + special.ndtr(-heights[1])) / 2
        return error.mean(), t_tail(k, np, np.sqrt((z * z).sum(0) * k / ratios[0]) / 2).mean()

    def run():
        rng = np.random.Generator(np.random.SFC64(0))
        return np.mean([one_block(rng) for _ in range(blocks)], 0, float)

    return run, blocks * block

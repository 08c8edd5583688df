"""Workload K in NumPy: LAPACK for a trial's matrices, and products with Sobol points that a block of trials shares."""

import functools

import numpy as np
from peers.resamples import in_blocks
from peers.sobol import shifted_uniforms
from scipy import special
from scipy.linalg import lapack
from speed.workloads import PER_CLASS as N
from speed.workloads import POINTS, hyperparameters


def inverted(lowers):
    flat = lowers.reshape(-1, *lowers.shape[-2:])
    return np.array([lapack.strtri(each.T, 0)[0].T for each in flat]).reshape(lowers.shape)


def classes(rng, side, trials):
    """The true means and roots, and the effective centres, roots and degrees of freedom, each (trial, class, ...)."""
    nu, kappa, scale, m = hyperparameters(side)
    diagonal = np.arange(side)
    bartlett = np.tril(rng.standard_normal((trials, 2, side, side), np.float32), -1)
    bartlett[..., diagonal, diagonal] = np.sqrt(rng.chisquare(kappa - side + 1 + diagonal, (trials, 2, side)))
    roots = scale**0.5 * inverted(bartlett)
    draws = roots @ rng.standard_normal((trials, 2, side, N + 1), np.float32)
    moved = draws[..., 0] * nu**-0.5
    gaps = moved + draws[..., 1] * N**-0.5
    draws[..., 1] = gaps * (nu * N / (nu + N)) ** 0.5
    S = draws[..., 1:] @ draws[..., 1:].mT + scale * np.eye(side, dtype=np.float32)
    dof = kappa + N - side + 1
    return m + moved, roots, m + N / (nu + N) * gaps, np.linalg.cholesky(S) * ((1 + 1 / (nu + N)) / dof) ** 0.5, dof


def counted_errors(means, roots, centres, whiteners, weights, dof, z):
    """The OBC decides for class 1 where the sum over y of weights[y] (dof + its squared distance) is positive."""
    side = means.shape[-1]
    precisions = whiteners.mT @ whiteners * weights[..., None, None]
    offsets = means[:, :, None] - centres[:, None]
    pulls = np.matvec(precisions[:, None], offsets)
    curvatures = roots.mT @ precisions.sum(1, keepdims=True) @ roots
    slopes = 2 * np.vecmat(pulls.sum(2), roots)
    levels = -(pulls * offsets).sum((2, 3)) - dof * weights.sum(1)[:, None]
    for form, level in zip(np.concatenate([curvatures, slopes[..., None]], -1), levels, strict=True):
        heights = np.einsum("kdp,dp->kp", (form.reshape(2 * side, -1) @ z).reshape(2, side, -1), z[:-1])
        first, second = map(np.count_nonzero, heights > level[:, None])
        yield (first + POINTS - second) / (2 * POINTS)


def least_risks(centres, lowers, whiteners, weights, dof, t):
    side = centres.shape[-1]
    own = np.log1p(np.einsum("dp,dp->p", t[:-1], t[:-1]) / dof)
    to_other = whiteners[:, ::-1] @ np.concatenate([lowers, (centres - centres[:, ::-1])[..., None]], -1)
    for matrix, peak in zip(to_other, np.log(-weights[:, ::-1] / weights), strict=True):
        u = (matrix.reshape(2 * side, -1) @ t).reshape(2, side, -1)
        logs = np.log1p(np.einsum("kdp,kdp->kp", u, u) / dof) - own + peak[:, None]
        yield (1 / (1 + np.exp(abs(logs) * ((dof + side) / 2)))).mean()


def block(side, rng, trials):
    means, roots, centres, lowers, dof = classes(rng, side, trials)
    whiteners = inverted(lowers)
    log_dets = np.log(np.diagonal(lowers, 0, -2, -1)).sum(-1)
    weights = np.exp((log_dets - log_dets.mean(1, keepdims=True)) * (2 / (dof + side))) * np.float32([1, -1])
    uniforms = shifted_uniforms(rng, side + 1)
    z = np.vstack([special.ndtri(uniforms[1:]), np.ones(POINTS)], dtype=np.float32)
    errors = [*counted_errors(means, roots, centres, whiteners, weights, dof, z)]
    z[:-1] *= np.float32(np.sqrt(dof / (2 * special.gammaincinv(dof / 2, uniforms[0]))))
    with np.errstate(over="ignore"):
        return errors, [*least_risks(centres, lowers, whiteners, weights, dof, z)]


def vectorised_numpy(side=20):
    return in_blocks(functools.partial(block, side), 2048, 32)

"""Workload A without jaxobc. All but scikit-learn draw the sample's statistics, not its points."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from peers import numpy_linear
from scipy import special, stats
from speed.workloads import PER_CLASS as N
from speed.workloads import hyperparameters, on_accelerator

D = 5
NU, KAPPA, SCALE, M = hyperparameters(D)
K = int(KAPPA + 2 * N - D + 1)
PULL, SHRINK, SPREAD = NU * N / (NU + N), N / (NU + N), K * (NU + N) / (NU + N + 1)
PRIOR_DOFS, SAMPLE_DOFS = KAPPA - D + 1 + np.arange(D), 2.0 * N - 2 - np.arange(D)

SERIES, t_tail = numpy_linear.series(K), functools.partial(numpy_linear.t_tail, K)


def vectorised_numpy(**options):
    return numpy_linear.contender(**options)


def threaded_numba(trials=2**22):
    """One thread a core, each with its own ziggurat generator; no allocation in the loop."""
    import numba

    @numba.njit(fastmath=True, inline="always", error_model="numpy")
    def bartlett(rng, dofs, A):
        for i in range(D):
            A[i, i] = math.sqrt(2 * rng.standard_gamma(dofs[i] / 2))
            for j in range(i):
                A[i, j] = rng.standard_normal()

    @numba.njit(fastmath=True, nogil=True, error_model="numpy")
    def loop(rng, count):
        A, root, W, L = np.zeros((D, D)), np.zeros((D, D)), np.zeros((D, D)), np.zeros((D, D))
        offset, gap, z, a = np.zeros((2, D)), np.zeros((2, D)), np.zeros(D), np.zeros(D)
        error = estimate = 0.0
        for _ in range(count):
            bartlett(rng, PRIOR_DOFS, A)
            for i in range(D):
                for j in range(i, -1, -1):
                    s = SCALE**0.5 if i == j else 0.0
                    for k in range(j + 1, i + 1):
                        s -= root[i, k] * A[k, j]
                    root[i, j] = s / A[j, j]
            for y in range(2):
                for i in range(D):
                    z[i], a[i] = rng.standard_normal() * NU**-0.5, rng.standard_normal() * N**-0.5
                    first = second = 0.0
                    for j in range(i + 1):
                        first += root[i, j] * z[j]
                        second += root[i, j] * a[j]
                    offset[y, i], gap[y, i] = first, first + second
            bartlett(rng, SAMPLE_DOFS, A)
            distance = 0.0
            for i in range(D):
                for j in range(i + 1):
                    s = 0.0
                    for k in range(j, i + 1):
                        s += root[i, k] * A[k, j]
                    W[i, j] = s
                rest = M[1, i] - M[0, i] + SHRINK * (gap[1, i] - gap[0, i])
                for j in range(i + 1):
                    s = PULL * (gap[0, i] * gap[0, j] + gap[1, i] * gap[1, j]) + W[i, j] * W[j, j]
                    for k in range(j):
                        s += W[i, k] * W[j, k] - L[i, k] * L[j, k]
                    if j < i:
                        L[i, j] = s * L[j, j]
                        rest -= L[i, j] * z[j]
                    else:
                        L[i, i] = 1 / math.sqrt(s + SCALE)  # the diagonal is held inverted
                z[i] = rest * L[i, i]
                distance += z[i] * z[i]
            variance = low = high = 0.0
            for i in range(D - 1, -1, -1):
                s = z[i]
                for k in range(i + 1, D):
                    s -= L[k, i] * a[k]
                a[i] = s * L[i, i]
                s = 0.0
                for k in range(i, D):
                    s += a[k] * root[k, i]
                variance += s * s
                middle = (M[0, i] + M[1, i] + SHRINK * (gap[0, i] + gap[1, i])) / 2
                low += a[i] * (M[0, i] + offset[0, i] - middle)
                high += a[i] * (M[1, i] + offset[1, i] - middle)
            scale = 1 / math.sqrt(2 * variance)
            error += (math.erfc(-low * scale) + math.erfc(high * scale)) / 4
            x = math.sqrt(distance * SPREAD / K) / 2
            cosine, total = 1 / (1 + x * x), 0.0
            for coefficient in SERIES:
                total = total * cosine + coefficient
            estimate += 0.5 - (math.atan(x) + x * cosine * total) / math.pi
        return error / count, estimate / count

    cores = len(os.sched_getaffinity(0))

    def run(trials=trials):
        with ThreadPoolExecutor(cores) as pool:
            generators = [np.random.Generator(np.random.SFC64(seed)) for seed in range(cores)]
            return np.mean(list(pool.map(lambda rng: loop(rng, trials // cores), generators)), 0)

    run.warm_up = lambda: run(cores)
    return run, trials


def plain_jax():
    """vmap over jax.numpy.linalg and jax.random."""
    import jax
    import jax.numpy as jnp
    from jax.scipy.linalg import solve_triangular

    jax.config.update("jax_default_matmul_precision", "highest")
    block, blocks = (2**18, 16) if on_accelerator() else (2**11, 2**5)

    def bartlett(key, dofs):
        first, second = jax.random.split(key)
        return jnp.diag(jnp.sqrt(jax.random.chisquare(first, dofs))) + jnp.tril(jax.random.normal(second, (D, D)), -1)

    def trial(key):
        keys = jax.random.split(key, 3)
        root = solve_triangular(bartlett(keys[0], PRIOR_DOFS), SCALE**0.5 * jnp.eye(D), lower=True)
        offset, wobble = jax.random.normal(keys[1], (2, 2, D)) @ root.T
        gap, W = offset * NU**-0.5 + wobble * N**-0.5, root @ bartlett(keys[2], SAMPLE_DOFS)
        m_star, L = M + SHRINK * gap, jnp.linalg.cholesky(SCALE * jnp.eye(D) + PULL * gap.T @ gap + W @ W.T)
        z = solve_triangular(L, m_star[1] - m_star[0], lower=True)
        a = solve_triangular(L, z, lower=True, trans=1)
        heights = (M + offset * NU**-0.5 - m_star.mean(0)) @ a / jnp.linalg.norm(a @ root)
        error = jax.scipy.special.ndtr(heights * jnp.array([1, -1])).mean()
        return jnp.array([error, t_tail(jnp, jnp.sqrt(z @ z * SPREAD) / 2)])

    @jax.jit
    def all_blocks(keys):
        return jax.lax.map(lambda key: jax.vmap(trial)(jax.random.split(key, block)).mean(0), keys).mean(0)

    return lambda: np.asarray(all_blocks(jax.random.split(jax.random.key(0), blocks))), block * blocks


def batched_torch():
    """Batches over torch.linalg, on a GPU if there is one."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    block, blocks = (2**18, 16) if device == "cuda" else (2**12, 2**4)
    m, eye = torch.tensor(M, device=device), torch.eye(D, device=device)
    shapes = torch.tensor(np.array([PRIOR_DOFS, SAMPLE_DOFS]) / 2, dtype=torch.float32, device=device)
    gamma, signs = torch.distributions.Gamma(shapes, 0.5), torch.tensor([1, -1], device=device)

    def one_block():
        A = torch.diag_embed(gamma.sample([block]).sqrt()) + torch.randn(block, 2, D, D, device=device).tril(-1)
        root = torch.linalg.solve_triangular(A[:, 0], SCALE**0.5 * eye, upper=False)
        offset, wobble = (torch.randn(block, 4, D, device=device) @ root.mT).split(2, 1)
        gap, W = offset * NU**-0.5 + wobble * N**-0.5, root @ A[:, 1]
        m_star, L = m + SHRINK * gap, torch.linalg.cholesky_ex(SCALE * eye + PULL * gap.mT @ gap + W @ W.mT).L
        z = torch.linalg.solve_triangular(L, (m_star[:, 1] - m_star[:, 0])[..., None], upper=False)
        a = torch.linalg.solve_triangular(L.mT, z, upper=True)
        heights = ((m + offset * NU**-0.5 - m_star.mean(1, True)) @ a)[..., 0] / (a.mT @ root).norm(dim=-1)
        estimate = t_tail(torch, ((z * z).sum((1, 2)) * SPREAD).sqrt() / 2)
        return torch.stack([torch.special.ndtr(heights * signs).mean(), estimate.mean()])

    def run():
        torch.manual_seed(0)
        return torch.stack([one_block() for _ in range(blocks)]).mean(0).cpu().numpy()

    return run, block * blocks


def scikit_learn(trials=300):
    """A loop of LDA fits. LDA is another rule and has no BEE, so this gives a time and no answer to check."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    y, prior = np.repeat([0, 1], N), stats.invwishart(KAPPA, SCALE * np.eye(D))

    def run():
        rng, errors = np.random.default_rng(0), []
        for root in np.linalg.cholesky(prior.rvs(trials, rng)):
            means = M + rng.standard_normal((2, D)) @ root.T * NU**-0.5
            fit = LinearDiscriminantAnalysis().fit(means[y] + rng.standard_normal((2 * N, D)) @ root.T, y)
            heights = (means @ fit.coef_[0] + fit.intercept_) / np.linalg.norm(fit.coef_[0] @ root)
            errors.append(special.ndtr(heights * [1, -1]).mean())

    return run, trials

"""Workload E as one would write it for a GPU, in plain JAX and in PyTorch. The points are random, and so noisier."""

import numpy as np
from peers.nonlinear import DOF, KAPPA, NU, PRIOR_DOFS, PULL, SAMPLE_DOFS, SCALE, SHRINK, WIDEN, D, M, N
from speed.workloads import POINTS, on_accelerator


def _means(xp, array, normal, chi_square, solve, block):
    """The mean true error and BEE of a block. Arrays are (trial, class, feature, column)."""
    eye, m = array(np.eye(D)), array(M)[..., None]

    def bartlett(dofs):
        return eye * xp.sqrt(chi_square(array(dofs), (block, 2, 1, D))) + xp.tril(normal((block, 2, D, D)), -1)

    root = solve(bartlett(PRIOR_DOFS), xp.broadcast_to(SCALE**0.5 * eye, (block, 2, D, D)))
    offset = root @ normal((block, 2, D, 1)) * NU**-0.5
    gap, W = offset + root @ normal((block, 2, D, 1)) * N**-0.5, root @ bartlett(SAMPLE_DOFS)
    centre, L = m + SHRINK * gap, xp.linalg.cholesky(WIDEN * (SCALE * eye + PULL * gap @ gap.mT + W @ W.mT))
    inverse, log_det = solve(L, xp.broadcast_to(eye, L.shape)), xp.log((L * eye).sum(-1)).sum(-1)

    def log_odds(x):
        squares = [((inverse[:, [y]] @ (x - centre[:, [y]])) ** 2).sum(-2) for y in (0, 1)]
        first, second = (log_det[:, y, None, None] + (KAPPA + N + 1) / 2 * xp.log1p(squares[y]) for y in (0, 1))
        return first - second

    odds = log_odds(m + offset + root @ normal((block, 2, D, POINTS))) * array([[1], [-1]])
    draws = L @ normal((block, 2, D, POINTS)) / xp.sqrt(chi_square(array(DOF), (block, 2, 1, POINTS)))
    return xp.stack([((xp.sign(odds) + 1) / 2).mean(), (1 / (1 + xp.exp(abs(log_odds(centre + draws))))).mean()])


def plain_jax():
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_default_matmul_precision", "highest")
    block, blocks = (2**13, 16) if on_accelerator() else (2**6, 2**5)

    def one_block(key):
        keys = iter(jax.random.split(key, 16))
        return _means(
            jnp,
            lambda values: jnp.asarray(values, jnp.float32),
            lambda shape: jax.random.normal(next(keys), shape),
            lambda dofs, shape: jax.random.chisquare(next(keys), dofs, shape),
            lambda lower, b: jax.scipy.linalg.solve_triangular(lower, b, lower=True),
            block,
        )

    all_blocks = jax.jit(lambda keys: jax.lax.map(one_block, keys).mean(0))
    return lambda: np.asarray(all_blocks(jax.random.split(jax.random.key(0), blocks))), block * blocks


def batched_torch():
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    block, blocks = (2**13, 16) if device == "cuda" else (2**6, 2**5)
    operations = (
        lambda values: torch.tensor(values, dtype=torch.float32, device=device),
        lambda shape: torch.randn(shape, device=device),
        lambda dofs, shape: torch.distributions.Chi2(dofs.expand(shape), validate_args=False).sample(),
        lambda lower, b: torch.linalg.solve_triangular(lower, b, upper=False),
    )

    def run():
        torch.manual_seed(0)
        return torch.stack([_means(torch, *operations, block) for _ in range(blocks)]).mean(0).cpu().numpy()

    return run, block * blocks

"""Workload G without jaxobc: its formula in JAX, for sorted labels and equal counts, with no guard against rounding."""

from speed.workloads import episodes, gradient_step


def by_hand(side=512, classes=20, sets=4):
    import jax
    import jax.numpy as jnp

    X, x, y, labels = episodes(side, classes, sets)
    shots = len(y) // classes

    def loss(X, x):
        m = X.reshape(classes, shots, side).sum(1) / (1 + shots)
        lengths = (m * m).sum(1)
        scale = (4 + (X * X).sum() - (1 + shots) * lengths.sum()) * (2 + shots) / (1 + shots)
        squares = (x * x).sum(1)[:, None] - 2 * jnp.matmul(x, m.T, precision="highest") + lengths
        logs = jax.nn.log_softmax(-(4 + X.size + side) / 2 * jnp.log1p(squares / scale))
        return -logs[jnp.arange(len(labels)), labels].mean()

    return gradient_step(loss, X, x)

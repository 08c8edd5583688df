"""The weights of cross-validation and of the bootstrap in NumPy, as (trial, row, refit), for sorted labels."""

import numpy as np
from speed.workloads import PER_CLASS

ROWS = 2 * PER_CLASS
LABELS = np.arange(ROWS) // PER_CLASS
SIGNS = np.float32(2 * LABELS - 1)
MEMBERS = np.float32(np.arange(2)[:, None] == LABELS)


def folds(rng, trials, repeats, count=5):
    dealt = np.broadcast_to(np.int8(np.arange(PER_CLASS) % count), (trials, repeats, 2, PER_CLASS))
    numbers = rng.permuted(dealt, axis=-1).reshape(trials, repeats, ROWS).mT
    return np.concatenate([numbers != fold for fold in range(count)], -1).view(np.int8)


def resamples(rng, trials, draws=100):
    cells = np.arange(trials * ROWS * draws, dtype=np.int32).reshape(trials, ROWS, draws)
    drawn = cells[:, :1] + draws * rng.integers(ROWS, size=cells.shape, dtype=np.int32)
    return np.bincount(drawn.ravel(), minlength=cells.size).astype(np.int8).reshape(cells.shape)


def held_out_error(is_wrong, weights):
    is_out = weights == 0
    return np.count_nonzero(is_wrong & is_out, (1, 2)) / np.count_nonzero(is_out, (1, 2))


def blend632(held_out, resubstituted):
    return 0.632 * held_out + 0.368 * resubstituted


def in_blocks(block, trials, size):
    """A contender, from a function of a generator and a count that gives each value of each trial."""
    np.empty(2**24, np.uint8)  # glibc then keeps arrays up to this size on its heap, and does not map them afresh

    def run():
        rng = np.random.Generator(np.random.SFC64(0))
        return np.mean([np.mean(block(rng, size), -1) for _ in range(trials // size)], 0)

    run.warm_up = lambda: None
    return run, trials

"""The time and the precision of `label_gain` for 1,000 pool points at D = 10. Run ``python -m speed.planning``."""

import statistics
import timeit

import jax
import numpy as np

import jaxobc as obc

MODELS = {"separate": {}, "shared": {"shared": True}, "diagonal": {"covariance": "diagonal"}}


def measure(options, n):
    key, means = jax.random.key(0), [np.zeros(10), np.full(10, 0.4)]
    prior = obc.gaussian_model(nu=2, m=means, dof=8, mean_covariance=1, **options)
    truth = obc.draw_population(key, prior)
    posterior = obc.update(prior, *obc.draw_sample(key, truth, (n, n)))
    pool, _ = obc.draw_sample(jax.random.key(1), truth, 1000)
    gains = obc.label_gain(posterior, pool, key=key)
    times = timeit.repeat(lambda: jax.block_until_ready(obc.label_gain(posterior, pool, key=key)), number=1, repeat=3)
    return statistics.median(times), float(gains.stderr.max() / gains.value.max())


if __name__ == "__main__":
    for name, options in MODELS.items():
        for n in (5, 15, 50):
            print("{}, {} a class: {:.2f} s, largest standard error {:.1%}".format(name, n, *measure(options, n)))

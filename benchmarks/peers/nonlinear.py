"""Workload E without jaxobc, by its methods: drawn statistics, Sobol points, one quadratic form, and the least risk."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import CORES
from scipy import special, stats
from speed.workloads import PER_CLASS as N
from speed.workloads import POINTS, hyperparameters

D = 5
NU, KAPPA, SCALE, M = hyperparameters(D)
PULL, SHRINK, WIDEN, POWER = NU * N / (NU + N), N / (NU + N), (NU + N + 1) / (NU + N), int(KAPPA + N + 1) // 2
PRIOR_DOFS, SAMPLE_DOFS, DOF = KAPPA - D + 1 + np.arange(D), N - 1.0 - np.arange(D), KAPPA + N - D + 1
single = np.float32


def fitted(function, low, high, degree):
    """A polynomial's coefficients, the highest first, in a variable that runs from -1 at `low` to 1 at `high`."""
    series = np.polynomial.chebyshev.chebinterpolate(lambda t: function(low + (high - low) * (t + 1) / 2), degree)
    return tuple(np.polynomial.chebyshev.cheb2poly(series)[::-1].astype(single))


def quantile_ratio(root):
    """The normal quantile at (1 + x) / 2, over x, where root**2 = -log2(1 - x**2)."""
    x = np.sqrt(1 - 2.0 ** -(root**2))
    return special.ndtri((1 + x) / 2) / x


LOG2, QUANTILE = fitted(np.log2, 1, 2, 6), fitted(quantile_ratio, 0, 5, 9)
INVERSE_CHI = fitted(lambda z: stats.chi.ppf(special.ndtr(z), DOF) ** -1, -6, 6, 7)


def threaded_numba(group=1, samples=POINTS):
    """With `group` > 1, so many trials share their points, and each turns them by random signs and a reflection."""
    import numba

    compiled = numba.njit(fastmath=True, nogil=True, error_model="numpy")
    inlined = numba.njit(fastmath=True, inline="always", error_model="numpy")
    sobol = (stats.qmc.Sobol(D + 1, rng=0).random(samples).T * 2**24).astype(np.int32).copy()

    @inlined
    def polynomial(coefficients, t):
        total = single(0)
        for coefficient in coefficients:
            total = total * t + coefficient
        return total

    @compiled
    def renew(rng, sobol, z, radii):
        """Numba does not vectorise a logarithm, so this one comes from the exponent and a polynomial."""
        for i in range(D + 1):
            shift = np.int32(rng.integers(0, 2**24))
            for p in range(samples):
                x = single(np.int32(sobol[i, p] ^ shift) | 1) * single(2.0**-23) - single(1)
                bits = single((single(1) - x) * (single(1) + x)).view(np.int32)
                mantissa = single(np.int32(bits & 0x7FFFFF)) * single(2.0**-22) - single(1)
                depth = abs(single(np.int32(127 - (bits >> 23))) - polynomial(LOG2, mantissa))
                z[i, p] = x * polynomial(QUANTILE, np.sqrt(depth) * single(0.4) - single(1))
        for p in range(samples):
            radii[p] = polynomial(INVERSE_CHI, z[D, p] * single(1 / 6))

    @inlined
    def bartlett(rng, dofs, A):
        for i in range(D):
            A[i, i] = math.sqrt(2 * rng.standard_gamma(dofs[i] / 2))
            for j in range(i):
                A[i, j] = rng.standard_normal()

    @compiled
    def fit(rng, y, root, mean, L, centre, A, W):
        """Class y's truth, and the centre and root of its effective density. Gives the root's determinant."""
        bartlett(rng, PRIOR_DOFS, A)
        for i in range(D):
            for j in range(i, -1, -1):
                s = SCALE**0.5 if i == j else 0.0
                for k in range(j + 1, i + 1):
                    s -= root[i, k] * A[k, j]
                root[i, j] = s / A[j, j]
        z, a, gap, determinant = W[D], W[D + 1], W[D + 2], 1.0
        bartlett(rng, SAMPLE_DOFS, A)
        for i in range(D):
            z[i], a[i], mean[i], gap[i] = rng.standard_normal() * NU**-0.5, rng.standard_normal() * N**-0.5, M[y, i], 0
            for j in range(i + 1):
                mean[i] += root[i, j] * z[j]
                gap[i] += root[i, j] * (z[j] + a[j])
                W[i, j] = 0
                for k in range(j, i + 1):
                    W[i, j] += root[i, k] * A[k, j]
            centre[i] = M[y, i] + SHRINK * gap[i]
            for j in range(i + 1):
                s = WIDEN * (PULL * gap[i] * gap[j] + W[i, j] * W[j, j] + (SCALE if i == j else 0.0))
                for k in range(j):
                    s += WIDEN * W[i, k] * W[j, k] - L[i, k] * L[j, k]
                L[i, j] = math.sqrt(s) if i == j else s / L[j, j]
            determinant *= L[i, i]
        return determinant

    @compiled
    def add_form(form, weight, L, centre, root, mean, turn, W):
        """Add weight (1 + the squared distance under L), as a triangular form in (z, 1), for x = mean + root turn z."""
        for i in range(D):
            for j in range(D + 1):
                s = mean[i] - centre[i] if j == D else 0.0
                for k in range(i + 1 if j < D else 0):
                    s += root[i, k] * turn[k, j]
                for k in range(i):
                    s -= L[i, k] * W[k, j]
                W[i, j] = s / L[i, i]
        for i in range(D + 1):
            for j in range(i + 1):
                s = 1.0 if j == D else 0.0
                for k in range(D):
                    s += W[k, i] * W[k, j]
                form[i, j] += weight * s * (1 if i == j else 2)

    @inlined
    def terms(form, z, p):
        bent = straight = square = single(0)
        for i in range(D):
            s = single(0)
            for j in range(i + 1):
                s += form[i, j] * z[j, p]
            bent, straight, square = bent + s * z[i, p], straight + form[D, i] * z[i, p], square + z[i, p] * z[i, p]
        return bent, straight, square

    @compiled
    def mistakes(form, z):
        total = single(0)
        for p in range(samples):
            bent, straight, _ = terms(form, z, p)
            total += single(bent + straight + form[D, D] > 0)
        return total

    @compiled
    def least_risks(form, z, radii):
        total = single(0)
        for p in range(samples):
            (bent, straight, square), r = terms(form, z, p), radii[p]
            own, other = single(1) + r * r * square, form[D, D] + r * (straight + r * bent)
            odds = (min(own, other) / max(own, other)) ** POWER
            total += odds / (single(1) + odds)
        return total

    @compiled
    def loop(rng, sobol, count):
        roots, means, Ls, centres = np.zeros((2, D, D)), np.zeros((2, D)), np.zeros((2, D, D)), np.zeros((2, D))
        A, W, turn, form = np.zeros((D, D)), np.zeros((D + 3, D + 1)), np.eye(D), np.zeros((D + 1, D + 1), single)
        z, radii, v, sums = np.zeros((D + 1, samples), single), np.zeros(samples, single), np.zeros(D), np.zeros(2)
        for trial in range(count):
            if trial % group == 0:
                renew(rng, sobol, z, radii)
            if group > 1:
                length = 0.0
                for i in range(D):
                    v[i] = rng.standard_normal()
                    length += v[i] * v[i]
                for j in range(D):
                    sign = 1.0 if rng.random() < 0.5 else -1.0
                    for i in range(D):
                        turn[i, j] = sign * ((i == j) - 2 * v[i] * v[j] / length)
            ratio = fit(rng, 1, roots[1], means[1], Ls[1], centres[1], A, W)
            ratio = (ratio / fit(rng, 0, roots[0], means[0], Ls[0], centres[0], A, W)) ** (1 / POWER)
            for y in range(2):
                weight, form[:] = ratio ** (1 - 2 * y), 0
                add_form(form, 1.0, Ls[y], centres[y], roots[y], means[y], turn, W)
                add_form(form, -weight, Ls[1 - y], centres[1 - y], roots[y], means[y], turn, W)
                sums[0] += mistakes(form, z)
                form[:] = 0
                add_form(form, weight, Ls[1 - y], centres[1 - y], Ls[y], centres[y], turn, W)
                sums[1] += least_risks(form, z, radii)
        return sums / (2 * samples * count)

    items = 2**17 * POINTS // max(samples, 256)

    def run(trials=items):
        with ThreadPoolExecutor(CORES) as pool:
            generators = [np.random.Generator(np.random.SFC64(seed)) for seed in range(CORES)]
            return np.mean(list(pool.map(lambda rng: loop(rng, sobol, trials // CORES), generators)), 0)

    run.warm_up = lambda: run(CORES)
    return run, items

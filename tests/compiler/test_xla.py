"""Programs that the excluded releases of JAX miscompile on a CPU."""

import numpy as np

import jaxobc as obc


def test_a_users_ellipsoid_is_right_at_every_one_of_many_points():
    rng = np.random.default_rng(0)
    x, root = (rng.normal(size=shape).astype(np.float32) for shape in ((40_000, 3), (3, 3)))
    ellipsoid = obc.function_classifier(lambda root, x: ((root @ x) ** 2).sum() - 4, root)
    excess = ((x @ root.T) ** 2).sum(1) - 4
    clear = abs(excess) > 1e-3
    np.testing.assert_array_equal(np.asarray(obc.predict(ellipsoid, x))[clear], (excess > 0)[clear])

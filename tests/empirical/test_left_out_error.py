"""The cross-fitted error of the learned prior."""

import numpy as np
import pytest

from tests.sklearn.test_sklearn import quiet


@pytest.mark.slow
def test_the_error_estimate_follows_a_loss_and_known_probabilities():
    """The sample is balanced and the population is not."""
    rng, y, loss, c = np.random.default_rng(0), np.arange(60) % 2, np.array([[0, 4], [1, 0]]), np.array([0.9, 0.1])
    test, misses, covered = rng.normal(size=(2, 2000, 1)) + np.array([0, 2])[:, None, None], [], []
    for _ in range(40):
        fitted = quiet(loss=loss, c=c).fit(rng.normal(size=(60, 1)) + 2 * y[:, None], y)
        error = c @ [loss[fitted.predict(points), label].mean() for label, points in enumerate(test)]
        low, high = fitted.error_interval()
        misses.append(fitted.error_ - error)
        covered.append(low < error < high)
    assert abs(np.mean(misses)) < 0.04 and np.mean(covered) > 0.75


def test_the_error_estimate_yields_to_the_labels_where_the_model_is_wrong():
    rng, y, misses = np.random.default_rng(0), np.arange(10_400) % 2, []
    for _ in range(8):
        points = rng.normal(size=(len(y), 1)) + (5 * (2 * y - 1) * (rng.random(len(y)) < 0.3))[:, None]
        fitted = quiet().fit(points[:400], y[:400])
        misses.append((fitted.error_ - 1 + fitted.score(points[400:], y[400:])) / fitted.error_rms_)
    assert abs(np.mean(misses)) < 4 / np.sqrt(8)


@pytest.mark.long
def test_the_error_on_pure_noise_does_not_flatter_even_after_selection():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    for select, side in [(10, 5000), (None, 16)]:
        errors = [quiet(select=select).fit(rng.normal(size=(40, side)), y).error_ for _ in range(5)]
        assert 0.42 < np.mean(errors) < 0.58
    signal = rng.normal(size=(40, 5000)) + 2.5 * y[:, None] * (np.arange(5000) % 500 == 0)
    fitted = quiet(select=10).fit(signal, y)
    assert fitted.features_.tolist() == list(range(0, 5000, 500)) and fitted.error_ < 0.05

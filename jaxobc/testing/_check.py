"""The entry to the checks."""

from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.spaces import Space
from jaxobc.compiler.meshes import off_mesh, without_mesh
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.testing._classifiers import check_classifier_laws
from jaxobc.testing._models import check_model_laws
from jaxobc.testing._populations import check_population_laws


def check(thing: Population | Model | Classifier, key: Array, *, samples: int = 2**15) -> None:
    """Test that your own population, model or classifier is mathematically consistent.

    It raises an `AssertionError` that names the first of these laws to fail:

    - A population's density is normalised and is that of its draws; a conditional one's, over its rows.
    - A model's `effective` is the average of what `sample` draws; `update` predicts a further point from the same
      population, and counts a weight as copies; and `log_evidence` is the sum of the log predictions.
    - A `marginal` describes those features of the draws, and `sample` draws as `sample_from` does.
    - Every method gives the same under ``jit`` and ``vmap``, and its gradient is that of finite differences. NaN
      equals nothing.

    A law that needs an absent method is left out. A sound family fails by chance less than once in 10,000 keys.
    It does not test `project`, `at_exposure`, `expected_population` or `log_probabilities`.

    Args:
        thing: One population, proper model or classifier. Keep it to a few features, where the tests are sharpest.
        key: A JAX random key.
        samples: The draws behind each statistical test. The default finds a density that is wrong by about 5%.

    Examples:
        >>> obc.testing.check(obc.linear_classifier(a=[1.0, 2.0], b=0.5), jax.random.key(0))
    """
    expect("thing", thing, Population, Model, Classifier)
    key = checks.random_key(key)
    samples = checks.whole_number("samples", samples, 2**10, 2**24)
    if checks.is_traced(thing, key):
        raise ValueError("check runs on the host, and cannot be traced.")
    if not isinstance(thing.space, Space):
        raise AssertionError(f"space must be obc.Reals(D), obc.Counts(D) or obc.Bins(n), not {thing.space!r}.")
    checks.fits("The draws", (samples, thing.classes, *thing.space.shape), "Check a case with fewer features.")
    with without_mesh():
        _check(*off_mesh((thing, key)), samples)


def _check(thing: Population | Model | Classifier, key: Array, samples: int) -> None:
    if isinstance(thing, Classifier):
        check_classifier_laws(thing, key)
    elif isinstance(thing, Population):
        check_population_laws(thing, key, samples)
    else:
        check_model_laws(thing, key, samples)

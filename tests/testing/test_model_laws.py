"""One small model of each built-in type meets `check`. The exhaustive tier has their variants."""

import jax
import pytest

import jaxobc as obc
from jaxobc.testing import check
from tests.models import test_counts, test_gaps, test_monte_carlo, test_poisson_lognormal, test_transfer
from tests.testing.test_check import SOUND, leaves

pytestmark = pytest.mark.slow


def transfer(covariance):
    prior = test_transfer.two_classes(covariance=covariance)
    return obc.transfer_prior(prior, prior, 2 * test_transfer.SOURCE, test_transfer.LABELS, draws=256)


MODELS = {
    "GaussianModel": SOUND["general False"],
    "DiscreteModel": SOUND["discrete model"],
    "DrawnPopulations": lambda: test_monte_carlo.drawn(jax.random.key(0), 16),
    "PoissonLognormalModel": lambda: test_poisson_lognormal.two_class_prior(chains=2, draws=4, thinning=8),
    "DrawnModels": lambda: test_gaps.posterior_by("gibbs"),
    "LowRankGaussianModel": SOUND["low-rank model"],
    "FiniteModel": SOUND["finite model"],
    "MixtureModel": SOUND["mixture model"],
    "TransformedModel": SOUND["transformed model"],
    "PoissonModel": test_counts.PRIORS["poisson"],
    "NegativeBinomialModel": test_counts.PRIORS["negative binomial"],
    "MultinomialModel": test_counts.PRIORS["multinomial"],
    "CategoricalModel": test_counts.PRIORS["categorical"],
    "UnevenGaussianModel": lambda: test_gaps.posterior_by("diagonal"),
    "KnownCovarianceModel": lambda: test_gaps.posterior_by("known"),
    "MonotoneGaussianModel": lambda: test_gaps.posterior_by("monotone", shared=True),
    "TransferModel": lambda: transfer("diagonal"),
    "DrawnTransferModel": lambda: transfer("general"),
}
COSTLY = "Drawn", "NegativeBinomial", "PoissonLognormal", "Transfer"
IN_CI = "GaussianModel", "DiscreteModel", "DrawnPopulations", "FiniteModel", "PoissonModel", "CategoricalModel"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in IN_CI)) for name in MODELS]
)
def test_the_laws(key, name):
    model = MODELS[name]()
    assert type(model).__name__ == name
    check(model, key, samples=2**12 if name.startswith(COSTLY) else 2**15)


def test_every_built_in_model_is_listed():
    """A blend's densities are normalised only roughly. Its members are Gaussian models."""
    assert {kind.__name__ for kind in leaves(obc.Model)} - set(MODELS) == {"BlendModel"}

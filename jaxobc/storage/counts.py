"""The tags and fields under which the families of counts are stored."""

from jaxobc.models.counts.categorical import CategoricalModel
from jaxobc.models.counts.lognormal import PoissonLognormalModel
from jaxobc.models.counts.multinomial import MultinomialModel
from jaxobc.models.counts.negative_binomial import NegativeBinomialModel
from jaxobc.models.counts.poisson import PoissonModel
from jaxobc.populations.counts.categorical import CategoricalPopulation
from jaxobc.populations.counts.compound import BetaNegativeBinomial, TabulatedNegativeBinomial
from jaxobc.populations.counts.lognormal import PoissonLognormalPopulation
from jaxobc.populations.counts.multinomial import DirichletMultinomialPopulation, MultinomialPopulation
from jaxobc.populations.counts.poisson import NegativeBinomialPopulation, PoissonPopulation
from jaxobc.storage.things import saved

saved(PoissonModel, "poisson model", "PoissonModel", "c alpha a b exposure")
saved(
    NegativeBinomialModel,
    "negative binomial model",
    "NegativeBinomialModel",
    "c alpha a b size log_size_weights rows exposure",
)
saved(MultinomialModel, "multinomial model", "MultinomialModel", "c alpha beta total")
saved(CategoricalModel, "categorical model", "CategoricalModel", "c alpha beta categories")
saved(
    PoissonLognormalModel,
    "poisson-lognormal model",
    "PoissonLognormalModel",
    "log_rates chains draws thinning exposure",
)
saved(PoissonPopulation, "poisson population", "PoissonPopulation", "c rate exposure")
saved(NegativeBinomialPopulation, "negative binomial population", "NegativeBinomialPopulation", "c rate size exposure")
saved(BetaNegativeBinomial, "beta negative binomial", "BetaNegativeBinomial", "c size log_size_weights a b")
saved(
    TabulatedNegativeBinomial,
    "tabulated negative binomial",
    "TabulatedNegativeBinomial",
    "c size log_size_weights centre offsets log_weights exposure",
)
saved(MultinomialPopulation, "multinomial population", "MultinomialPopulation", "c total p")
saved(
    DirichletMultinomialPopulation, "dirichlet-multinomial population", "DirichletMultinomialPopulation", "c total beta"
)
saved(CategoricalPopulation, "categorical population", "CategoricalPopulation", "c p categories")
saved(
    PoissonLognormalPopulation,
    "poisson-lognormal population",
    "PoissonLognormalPopulation",
    "c mean root seed points exposure",
)

"""The tags and fields under which models, populations and classifiers are stored."""

from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Bins, Counts, Reals, Space
from jaxobc.base.types import Estimate, Interval
from jaxobc.classifiers.bayes import BayesClassifier, RatioClassifier
from jaxobc.classifiers.function import FunctionClassifier
from jaxobc.classifiers.host import HostClassifier
from jaxobc.classifiers.neighbours import NeighboursClassifier
from jaxobc.classifiers.polynomial import LinearClassifier, QuadraticClassifier
from jaxobc.classifiers.selected import SelectedClassifier
from jaxobc.classifiers.table import TableClassifier
from jaxobc.classifiers.thresholded import ThresholdedClassifier
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.inference.diagnostic import DiagnosticRates
from jaxobc.inference.forecast import Forecast
from jaxobc.inference.model_check import ModelCheck
from jaxobc.inference.roc import ROC
from jaxobc.models.blend import BlendModel
from jaxobc.models.counts.categorical import CategoricalModel
from jaxobc.models.counts.lognormal import PoissonLognormalModel
from jaxobc.models.counts.multinomial import MultinomialModel
from jaxobc.models.counts.negative_binomial import NegativeBinomialModel
from jaxobc.models.counts.poisson import PoissonModel
from jaxobc.models.discrete import DiscreteModel
from jaxobc.models.finite import FiniteModel
from jaxobc.models.gaussian.gaps.known import KnownCovarianceModel
from jaxobc.models.gaussian.gaps.monotone import MonotoneGaussianModel
from jaxobc.models.gaussian.gaps.uneven import UnevenGaussianModel
from jaxobc.models.gaussian.low_rank import LowRankGaussianModel
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.mixture import MixtureModel
from jaxobc.models.monte_carlo import DrawnModels, DrawnPopulations
from jaxobc.models.transfer.diagonal import TransferModel
from jaxobc.models.transfer.domains import Domains
from jaxobc.models.transfer.general import DrawnTransferModel
from jaxobc.models.transformed import TransformedModel
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.linalg.structured import BlockFactor, LowRankFactor
from jaxobc.populations.bijectors.affine import Affine
from jaxobc.populations.bijectors.custom import Custom
from jaxobc.populations.bijectors.johnson import Johnson
from jaxobc.populations.blend import BlendPopulation
from jaxobc.populations.chained import ChainedPopulation
from jaxobc.populations.conditional import ConditionalPopulation
from jaxobc.populations.counts.categorical import CategoricalPopulation
from jaxobc.populations.counts.compound import BetaNegativeBinomial, TabulatedNegativeBinomial
from jaxobc.populations.counts.lognormal import PoissonLognormalPopulation
from jaxobc.populations.counts.multinomial import DirichletMultinomialPopulation, MultinomialPopulation
from jaxobc.populations.counts.poisson import NegativeBinomialPopulation, PoissonPopulation
from jaxobc.populations.discrete import DiscretePopulation
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.mixture import MixturePopulation
from jaxobc.populations.scale_mixture import ScaleMixturePopulation
from jaxobc.populations.structures import BlockDiagonal, Diagonal, LowRank
from jaxobc.populations.student import IndependentStudentPopulation, StudentPopulation, UnevenStudentPopulation
from jaxobc.populations.transformed import TransformedPopulation
from jaxobc.risk.routes import Route
from jaxobc.storage.tags import BY_TYPE, Pinned, pin

_GAUSSIAN = "c alpha nu m kappa dof S Sigma missing_rank covariance shared"
_DRAWN = "members log_weights r_hat effective_draws chains"

# Only these types, and users' registered ones, are ever built from a file.
# Each has its tag in files, its tag elsewhere, and its fields. It needs an entry in `rows.CHECKS` too.
_SAVED: list[tuple[type, str, str, str]] = [
    (GaussianModel, "gaussian model", "GaussianModel", _GAUSSIAN),
    (LowRankGaussianModel, "low-rank gaussian model", "LowRankGaussianModel", f"{_GAUSSIAN} S_factor"),
    (DiscreteModel, "discrete model", "DiscreteModel", "c alpha beta"),
    (FiniteModel, "finite model", "FiniteModel", "members log_weights"),
    (MixtureModel, "mixture model", "MixtureModel", "members log_weights"),
    (DrawnPopulations, "drawn populations", "DrawnPopulations", _DRAWN),
    (DrawnModels, "drawn models", "DrawnModels", _DRAWN),
    (TransformedModel, "transformed model", "TransformedModel", "base bijector"),
    (GaussianPopulation, "gaussian population", "GaussianPopulation", "c mean factor"),
    (StudentPopulation, "student population", "StudentPopulation", "c mean factor dof"),
    (
        IndependentStudentPopulation,
        "independent student population",
        "IndependentStudentPopulation",
        "c mean factor dof",
    ),
    (DiscretePopulation, "discrete population", "DiscretePopulation", "c p"),
    (MixturePopulation, "mixture population", "MixturePopulation", "c members shares"),
    (TransformedPopulation, "transformed population", "TransformedPopulation", "base bijector"),
    (PoissonModel, "poisson model", "PoissonModel", "c alpha a b exposure"),
    (
        NegativeBinomialModel,
        "negative binomial model",
        "NegativeBinomialModel",
        "c alpha a b size log_size_weights rows exposure",
    ),
    (MultinomialModel, "multinomial model", "MultinomialModel", "c alpha beta total"),
    (CategoricalModel, "categorical model", "CategoricalModel", "c alpha beta categories"),
    (
        PoissonLognormalModel,
        "poisson-lognormal model",
        "PoissonLognormalModel",
        "log_rates chains draws thinning exposure",
    ),
    (PoissonPopulation, "poisson population", "PoissonPopulation", "c rate exposure"),
    (NegativeBinomialPopulation, "negative binomial population", "NegativeBinomialPopulation", "c rate size exposure"),
    (BetaNegativeBinomial, "beta negative binomial", "BetaNegativeBinomial", "c size log_size_weights a b"),
    (
        TabulatedNegativeBinomial,
        "tabulated negative binomial",
        "TabulatedNegativeBinomial",
        "c size log_size_weights centre offsets log_weights exposure",
    ),
    (MultinomialPopulation, "multinomial population", "MultinomialPopulation", "c total p"),
    (
        DirichletMultinomialPopulation,
        "dirichlet-multinomial population",
        "DirichletMultinomialPopulation",
        "c total beta",
    ),
    (CategoricalPopulation, "categorical population", "CategoricalPopulation", "c p categories"),
    (
        PoissonLognormalPopulation,
        "poisson-lognormal population",
        "PoissonLognormalPopulation",
        "c mean root seed points exposure",
    ),
    (UnevenGaussianModel, "uneven gaussian model", "UnevenGaussianModel", "c alpha nu m dof S spherical shared"),
    (KnownCovarianceModel, "known-covariance model", "KnownCovarianceModel", "c alpha m precision Sigma"),
    (MonotoneGaussianModel, "monotone gaussian model", "MonotoneGaussianModel", "c alpha stages order"),
    (UnevenStudentPopulation, "uneven student population", "UnevenStudentPopulation", "c mean factor dof"),
    (ChainedPopulation, "chained population", "ChainedPopulation", "c stages order"),
    (Domains, "domains", "Domains", "target source kappa target_root source_root"),
    (TransferModel, "transfer model", "TransferModel", "relatedness domains"),
    (
        DrawnTransferModel,
        "drawn transfer model",
        "DrawnTransferModel",
        "members log_weights r_hat effective_draws chains relatedness domains seed",
    ),
    (ScaleMixturePopulation, "scale mixture population", "ScaleMixturePopulation", "c mean width dof log_shares"),
    (BlendModel, "blend model", "BlendModel", "members columns powers weights shares pooling"),
    (BlendPopulation, "blend population", "BlendPopulation", "members columns powers weights shares"),
    (LinearClassifier, "linear classifier", "LinearClassifier", "a b"),
    (QuadraticClassifier, "quadratic classifier", "QuadraticClassifier", "a b A"),
    (BayesClassifier, "bayes classifier", "BayesClassifier", "population loss"),
    (RatioClassifier, "ratio classifier", "RatioClassifier", "population loss"),
    (ThresholdedClassifier, "classifier at a threshold", "AtThreshold", "base threshold positive"),
    (TableClassifier, "table classifier", "TableClassifier", "regrets joint shows_joint"),
    (NeighboursClassifier, "neighbours classifier", "NeighboursClassifier", "X y weights regrets k"),
    (TransformedClassifier, "transformed classifier", "TransformedClassifier", "base bijector"),
    (SelectedClassifier, "selected classifier", "SelectedClassifier", "base selected features"),
    (Factor, "factor", "Factor", "root stretch full"),
    (BlockFactor, "block factor", "BlockFactor", "root"),
    (LowRankFactor, "low-rank factor", "LowRankFactor", "root loadings stretch"),
    (Affine, "affine", "Affine", "A b"),
    (Johnson, "johnson", "Johnson", "gamma delta xi lam family"),
    (Reals, "reals", "Reals", "shape bins"),
    (Counts, "counts", "Counts", "shape bins"),
    (Bins, "bins", "Bins", "shape bins"),
]
SAVED: dict[str, Pinned] = {}
SAVED_TYPES: dict[type, Pinned] = {}

for _kind, _in_files, _tag, _fields in _SAVED:
    pin(_kind, _tag, _fields)
    SAVED[_in_files] = BY_TYPE[_kind]._replace(tag=_in_files)
    SAVED_TYPES[_kind] = SAVED[_in_files]

# These can only be pickled.
pin(FunctionClassifier, "FunctionClassifier", "params function stated_classes stated_space stated_decisions")
pin(ConditionalPopulation, "ConditionalPopulation", "c params X logits")
pin(HostClassifier, "HostClassifier", "sample seed learner")
pin(Custom, "Custom", "there back is_elementwise domain")
pin(Space, "Space", "shape bins")
pin(Sample, "Sample", "X y weights classes bins sampling observed exposure source labelled recording")
pin(Diagonal, "Diagonal", "variances")
pin(BlockDiagonal, "BlockDiagonal", "blocks")
pin(LowRank, "LowRank", "variances factor")
pin(Route, "Route", "method samples floored")
pin(Estimate, "Estimate", "value stderr")
pin(Interval, "Interval", "low high low_stderr high_stderr")
pin(ModelCheck, "ModelCheck", "p_value scores")
pin(ROC, "ROC", "fpr tpr threshold tpr_stderr threshold_stderr")
pin(DiagnosticRates, "DiagnosticRates", "sensitivity specificity ppv npv")
pin(Forecast, "Forecast", "error rms")

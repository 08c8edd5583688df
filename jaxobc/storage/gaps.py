"""The tags and fields under which posteriors after gaps, and their effective populations, are stored."""

from jaxobc.models.gaussian.gaps.known import KnownCovarianceModel
from jaxobc.models.gaussian.gaps.monotone import MonotoneGaussianModel
from jaxobc.models.gaussian.gaps.uneven import UnevenGaussianModel
from jaxobc.populations.chained import ChainedPopulation
from jaxobc.populations.student import UnevenStudentPopulation
from jaxobc.storage.things import saved

saved(UnevenGaussianModel, "uneven gaussian model", "UnevenGaussianModel", "c alpha nu m dof S spherical shared")
saved(KnownCovarianceModel, "known-covariance model", "KnownCovarianceModel", "c alpha m precision Sigma")
saved(MonotoneGaussianModel, "monotone gaussian model", "MonotoneGaussianModel", "c alpha stages order")
saved(UnevenStudentPopulation, "uneven student population", "UnevenStudentPopulation", "c mean factor dof")
saved(ChainedPopulation, "chained population", "ChainedPopulation", "c stages order")

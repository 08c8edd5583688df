"""The tags and fields under which the joint Wishart model is stored."""

from jaxobc.models.transfer.diagonal import TransferModel
from jaxobc.models.transfer.domains import Domains
from jaxobc.models.transfer.general import DrawnTransferModel
from jaxobc.populations.scale_mixture import ScaleMixturePopulation
from jaxobc.storage.things import saved

saved(Domains, "domains", "Domains", "target source kappa target_root source_root")
saved(TransferModel, "transfer model", "TransferModel", "relatedness domains")
saved(
    DrawnTransferModel,
    "drawn transfer model",
    "DrawnTransferModel",
    "members log_weights r_hat effective_draws chains relatedness domains seed",
)
saved(ScaleMixturePopulation, "scale mixture population", "ScaleMixturePopulation", "c mean width dof log_shares")

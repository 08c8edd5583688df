"""Exports."""

import jaxobc.storage.transfer
import jaxobc.studies.transfer_tags  # noqa: F401
from jaxobc.models.transfer.factory import transfer_prior
from jaxobc.models.transfer.power import power_prior
from jaxobc.studies import rules
from jaxobc.studies.rules._transfer import pooled, power, transfer
from jaxobc.studies.two_domains import two_domains

vars(rules).update(pooled=pooled, power=power, transfer=transfer)
rules.__all__ += ["pooled", "power", "transfer"]

__all__ = ["power_prior", "transfer_prior", "two_domains"]

"""The tags and fields under which the parts of a study of transfer are pickled and described."""

from jaxobc.storage.tags import pin
from jaxobc.studies.rules._transfer import AwaitingPower, AwaitingTransfer, PooledRule
from jaxobc.studies.two_domains import TwoDomains

pin(TwoDomains, "TwoDomains", "target source joint source_counts source_rows")
pin(AwaitingTransfer, "AwaitingTransfer", "relatedness domains draws")
pin(AwaitingPower, "AwaitingPower", "prior weight drift")
pin(PooledRule, "PooledRule", "rule")

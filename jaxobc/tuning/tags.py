"""The tags and fields under which objectives and the results of tuning are pickled."""

from jaxobc.storage.tags import pin
from jaxobc.tuning.constraints import Unconstrained
from jaxobc.tuning.knowledge._statements import Statement
from jaxobc.tuning.loop import Tuned
from jaxobc.tuning.objectives._data_sets import EvidenceScore, HeldOutScore, LeaveOneOutScore, MeanOver, OnSamples
from jaxobc.tuning.objectives._simulated import ExpectedError

pin(Tuned, "Tuned", "model value history converged reason")
pin(Unconstrained, "Unconstrained", "free frozen shapes")

pin(MeanOver, "MeanOver", "function data")
pin(OnSamples, "OnSamples", "function data pattern")
pin(EvidenceScore, "EvidenceScore", "sampling")
pin(LeaveOneOutScore, "LeaveOneOutScore", "sampling")
pin(HeldOutScore, "HeldOutScore", "sampling")
pin(ExpectedError, "ExpectedError", "truth loss key trials options")

pin(Statement, "Statement", "text kind features subjects states low high classes weight")

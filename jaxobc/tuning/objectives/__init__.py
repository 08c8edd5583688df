"""Objectives for `tune`. Each is a function of a model, to be minimised, that also works on its own.

A model's own BEE is not among them: minimising it only makes the prior overconfident.
"""

from jaxobc.tuning.objectives._data_sets import evidence, held_out, leave_one_out, mean_over
from jaxobc.tuning.objectives._simulated import expected_error

__all__ = ["evidence", "expected_error", "held_out", "leave_one_out", "mean_over"]

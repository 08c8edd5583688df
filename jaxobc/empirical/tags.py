"""The tags and fields under which left-out scores and an error's posterior are pickled."""

from jaxobc.empirical.folds import LeftOut
from jaxobc.empirical.left_out_error import ErrorPosterior
from jaxobc.storage.tags import pin

pin(ErrorPosterior, "ErrorPosterior", "weights means variances least most")
pin(LeftOut, "LeftOut", "log_densities y weights entries deflated")

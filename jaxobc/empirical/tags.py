"""The tag and fields under which an error's posterior is pickled."""

from jaxobc.empirical.left_out_error import ErrorPosterior
from jaxobc.storage.tags import pin

pin(ErrorPosterior, "ErrorPosterior", "weights means variances least most")

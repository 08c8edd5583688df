"""Exports."""

import jaxobc.storage.gaps
import jaxobc.studies.gaps_tags  # noqa: F401
from jaxobc.studies.gaps import with_gaps

__all__ = ["with_gaps"]

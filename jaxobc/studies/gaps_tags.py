"""The tags and fields under which the parts of a study with gaps are pickled and described."""

from jaxobc.storage.tags import pin
from jaxobc.studies.gaps import WithGaps
from jaxobc.studies.rules._gaps import WholeRowsRule

pin(WithGaps, "WithGaps", "truth rate")
pin(WholeRowsRule, "WholeRowsRule", "rule drops")

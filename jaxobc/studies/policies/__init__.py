"""Ways to choose the next point, for a `SequentialStudy`'s ``policies=``."""

from jaxobc.studies.policies._classes import best_class, by_class, random, stratified
from jaxobc.studies.policies._pools import label_gain, uncertainty
from jaxobc.studies.policies._stopping import until

__all__ = ["best_class", "by_class", "label_gain", "random", "stratified", "uncertainty", "until"]

"""What classifiers that hand their points on to another have in common."""

from typing import Any

from jaxobc.base.protocols import Classifier


class Wrapping(Classifier):
    """A classifier whose decisions and scores are those of `base`, at other coordinates."""

    base: Any

    @property
    def on_host(self) -> bool:  # type: ignore[override]
        return self.base.on_host

    @property
    def may_jump(self) -> bool:
        return self.base.may_jump

"""A frame whose labels stay text in LaTeX and Markdown. It is apart from its maker, since pandas is slow to import."""

import re
from typing import Any

import pandas


def _in_markdown(label: Any) -> str:
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    return re.sub(r"([\\`*_\[\]<>|$~&])", r"\\\1", " ".join(text.splitlines()))


def _in_latex(label: Any) -> Any:
    """A float would be given six decimals."""
    return str(label) if isinstance(label, float) else label


class TextFrame(pandas.DataFrame):
    """A frame of text. By default pandas takes a label for markup, and writes several as a tuple."""

    @property
    def _constructor(self) -> Any:
        return TextFrame

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pandas.DataFrame, (pandas.DataFrame(self),)

    def to_latex(self, *arguments: Any, **options: Any) -> Any:
        plain = pandas.DataFrame(self).rename(index=_in_latex, columns=_in_latex)
        return plain.to_latex(*arguments, **{"escape": True, "multirow": False} | options)

    def to_markdown(self, *arguments: Any, index: bool = True, **options: Any) -> Any:
        plain = pandas.DataFrame(self).set_axis([*map(_in_markdown, self.columns)], axis=1)
        for level, name in enumerate(self.index.names if index else ()):
            labels = [*map(_in_markdown, self.index.get_level_values(level))]
            plain.insert(level, _in_markdown(name or ""), labels, allow_duplicates=True)
        return plain.to_markdown(*arguments, index=False, **{"disable_numparse": True} | options)

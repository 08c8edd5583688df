"""A bar is redrawn only where that can be seen."""

import io
import sys

import pytest

from jaxobc.base.progress import progress_bar


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cell(io.StringIO):
    parent_header = None


@pytest.fixture
def shown(monkeypatch):
    """What a bar writes to a stream, once its delay is over."""

    def shown(stream, progress):
        monkeypatch.setattr(sys, "stderr", stream)
        with progress_bar(progress, 3, "trials") as bar:
            bar.delay = 0
            bar.update(3)
        return stream.getvalue()

    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)  # no widgets
    return shown


@pytest.mark.parametrize("stream", [Terminal, Cell])
def test_a_terminal_and_a_notebook_get_a_bar(stream, shown):
    assert "\r100%" in shown(stream(), None)
    assert shown(stream(), False) == ""


def test_a_log_gets_whole_lines_and_only_on_request(shown):
    assert shown(io.StringIO(), None) == ""
    text = shown(io.StringIO(), True)
    assert "\r" not in text and [line.partition("|")[0] for line in text.splitlines()] == ["0%", "100%"]


@pytest.mark.parametrize("progress", [None, True])
def test_tqdm_disable_turns_it_off(progress, shown, monkeypatch):
    monkeypatch.setenv("TQDM_DISABLE", "1")
    assert shown(Terminal(), progress) == ""
    monkeypatch.setenv("TQDM_DISABLE", "0")
    assert "100%" in shown(Terminal(), progress)

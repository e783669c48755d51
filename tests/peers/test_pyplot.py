"""A host whose script plots, on a machine with a screen."""

# ruff: noqa: F811

import pytest
from hosting import display, hosted  # noqa: F401


@pytest.mark.parametrize("words", [[], ["end_on_thread"]])
def test_pyplot_ends_cleanly(hosted, display, tmp_path, words):
    pytest.importorskip("matplotlib")
    source = """
from matplotlib import pyplot
def main():
    for closes in (True, False):
        pyplot.plot([1, 2])
        pyplot.savefig(__file__ + ".png")
        if closes:
            pyplot.close()
    print(pyplot.get_backend().lower())
"""
    assert hosted(source, *words, DISPLAY=display) == (0, "tkagg\n", "")
    assert (tmp_path / "job.py.png").stat().st_size > 1000

"""Follows the manual's build instructions to the letter, on the installed wheel."""

import os

import pytest
from doc_examples import blocks_of
from minimal import CHECK_TWICE
from outside import shell
from support import ROOT


def follow(page, file_name, python, folder):
    """Saves the page's files, and returns what its last shell block prints."""
    (folder / file_name).write_text(blocks_of(ROOT / page, "cpp")[0])
    for project in blocks_of(ROOT / page, "cmake"):
        (folder / "CMakeLists.txt").write_text(project)
    active = {
        "PATH": f"{python.parent}:{os.environ['PATH']}",
        "VIRTUAL_ENV": str(python.parents[1]),
    }
    return shell("sh", "-ec", blocks_of(ROOT / page, "sh")[-1], cwd=folder, **active)


@pytest.mark.parametrize(
    ("page", "file_name", "built_in"),
    [
        ("docs/tutorial-extension.md", "smoothing.cc", "."),
        ("docs/tutorial-runtime.md", "adder.cc", "."),
        ("docs/bindings.md", "points.cc", "build"),
    ],
)
def test_a_module(page, file_name, built_in, installed, tmp_path):
    follow(page, file_name, installed, tmp_path)
    script = blocks_of(ROOT / page, "python")[0]
    assert shell(installed, "-c", script, cwd=tmp_path / built_in) == ""


def test_the_readmes_module(installed, tmp_path):
    assert follow("README.md", "twice.cc", installed, tmp_path) == ""
    assert shell(installed, "-c", CHECK_TWICE, cwd=tmp_path) == ""


def test_the_host(installed, tmp_path):
    output = follow("docs/tutorial-host.md", "host.cc", installed, tmp_path)
    assert "score: 60\nspin: the call passed its deadline" in output
    assert "score after the edit: 3\n" in output

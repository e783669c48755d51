"""Follows the manual's build instructions to the letter, on the installed wheel."""

import os
import shutil

import pytest
from doc_examples import blocks_of
from outside import shell
from support import ROOT


def follow(page, file_name, python, folder):
    """Saves the page's files, and returns what its last shell block prints."""
    (folder / file_name).write_text(blocks_of(ROOT / page, "cpp")[0])
    for project in blocks_of(ROOT / page, "cmake"):
        (folder / "CMakeLists.txt").write_text(project)
    return run_block(blocks_of(ROOT / page, "sh")[-1], python, folder)


def run_block(commands, python, folder):
    active = {
        "PATH": f"{python.parent}:{os.environ['PATH']}",
        "VIRTUAL_ENV": str(python.parents[1]),
    }
    return shell("sh", "-ec", commands, cwd=folder, **active)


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


def test_the_readmes_operator(installed, tmp_path):
    (tmp_path / "squares.cc").write_text(blocks_of(ROOT / "README.md", "cpp")[0])
    script = 'import ndbridge; print(ndbridge.load("squares.cc").square([3.0]))'
    assert shell(installed, "-c", script, cwd=tmp_path) == "[9.]\n"


def test_the_host(installed, tmp_path):
    output = follow("docs/tutorial-host.md", "host.cc", installed, tmp_path)
    assert "score: 60\nspin: the call passed its deadline" in output
    assert "score after the edit: 3\n" in output
    # The tutorial's last step.
    source = tmp_path / "host.cc"
    source.write_text(source.read_text().replace("ndb::Interpreter", "ndb::Worker"))
    commands = blocks_of(ROOT / "docs/tutorial-host.md", "sh")[-1]
    output = run_block(commands, installed, tmp_path)
    assert "score: 60\nspin: the call passed its deadline" in output
    assert "score after the edit: 3\n" in output


def test_the_host_in_c(installed, tmp_path):
    shutil.copy(ROOT / "examples/minimal/host.c", tmp_path)
    commands = blocks_of(ROOT / "docs/c.md", "sh")[-1] + "./host"
    assert run_block(commands, installed, tmp_path) == "the length is 5\n"


def test_the_host_in_fortran(installed, tmp_path):
    page = ROOT / "docs/fortran.md"
    (tmp_path / "solver.f90").write_text(blocks_of(page, "fortran")[0])
    (tmp_path / "boundary.py").write_text(blocks_of(page, "python")[0])
    output = run_block(blocks_of(page, "sh")[0], installed, tmp_path)
    assert output.split() == ["25.0", "75.0"]


def test_a_hosts_own_module(installed, tmp_path):
    shutil.copytree(ROOT / "examples/binding", tmp_path, dirs_exist_ok=True)
    commands = blocks_of(ROOT / "docs/embedding.md", "sh")[0]
    assert run_block(commands, installed, tmp_path) == "the speed is 2.5\n"

import shutil
import sys

import pytest
from outside import new_environment, shell
from support import ROOT


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A repository with the working tree's files, and nothing that is ignored."""
    folder = tmp_path_factory.mktemp("source")
    listed = shell("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT)
    for name in listed.splitlines():
        if not (ROOT / name).exists():
            continue
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        shell("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def wheel(source, tmp_path_factory):
    """Built from the sdist, and not repaired."""
    dist = tmp_path_factory.mktemp("dist")
    shell(sys.executable, "-m", "build", "-o", dist, source)
    [built] = dist.glob("*.whl")
    return built


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    tools = "scikit-build-core", "nanobind", "pybind11"
    return new_environment(folder, f"{wheel}[build]", *tools)

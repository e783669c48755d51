"""A copy of the sources, from which a test can take one line away."""

import contextlib
import os
import shutil
import sys

from support import ROOT, run


class Tree:
    def __init__(self, folder):
        self.root = folder / "tree"
        self.build = self.root / "build/default"
        self.env = os.environ | {
            "CCACHE_BASEDIR": str(self.root),  # So that ccache can serve this copy.
            "PYTHONPATH": str(self.build / "python"),
        }
        shutil.copytree(ROOT, self.root, ignore=shutil.ignore_patterns("build", ".*"))
        python = f"-DPython_EXECUTABLE={sys.executable}"
        run(
            "cmake",
            "--preset",
            "default",
            python,
            "-DNDBRIDGE_UNITY=OFF",
            cwd=self.root,
        )

    def compile(self, *targets):
        command = "cmake", "--build", self.build, "--target", *targets
        run(*command, env=self.env, timeout=900)

    @contextlib.contextmanager
    def changed(self, name, old, new):
        path = self.root / name
        source = path.read_text()
        assert source.count(old) == 1
        path.write_text(source.replace(old, new))
        try:
            yield
        finally:
            path.write_text(source)

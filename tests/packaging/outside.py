"""Running commands as an outsider, who has nothing of the checkout."""

import os
import sys

from support import run

CLEAN = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}


def shell(*command, cwd="/", **variables):
    return run(*command, timeout=1200, cwd=cwd, env=CLEAN | variables)


def new_environment(folder, *requirements):
    shell(sys.executable, "-m", "venv", folder / "venv")
    python = folder / "venv/bin/python"
    shell(python, "-m", "pip", "install", "-q", *requirements)
    return python

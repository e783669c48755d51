"""Building and running the hosts that link no ndbridge."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ndbridge as nb
import pytest
import systems
from support import host_program

INCLUDE = Path(nb.get_include())


def environment(**variables):
    """It leads a host to this Python."""
    host_program("")  # It skips the test if this Python has no library.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"VIRTUAL_ENV": "", "PATH": path} | variables


def launch(program, *arguments, **variables):
    """Runs it in its own folder. Returns the exit code, the output and the errors."""
    result = subprocess.run(
        [*systems.EMULATOR, program, *arguments],
        cwd=program.parent,
        env=environment(**variables),
        capture_output=True,
        encoding="utf-8",
        timeout=200,
    )
    return result.returncode, result.stdout, result.stderr


def fortran_command(source, *flags):
    """The manual's one command, with warnings as errors."""
    if systems.PORT or not shutil.which("gfortran"):
        pytest.skip("this needs gfortran")
    ours = (
        INCLUDE / "ndbridge/fortran" / n for n in ("ndbridge.f90", "ndbridge_glue.c")
    )
    return ["gfortran", "-Wall", "-Wextra", *flags, f"-I{INCLUDE}", *ours, source]


def build_fortran(source, folder, *flags):
    program = folder / source.stem
    command = [*fortran_command(source, *flags), "-o", program]
    result = subprocess.run(command, cwd=folder, capture_output=True, timeout=200)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    return program

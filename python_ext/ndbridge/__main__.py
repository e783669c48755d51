"""Tells a build where ndbridge's C and C++ files are, or writes a stub for it."""

import argparse
import contextlib
import importlib
import os
import sys

import ndbridge


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ndbridge", description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    pkgconfig = os.path.join(os.path.dirname(ndbridge.__file__), "pkgconfig")
    for flag, answer, text in (
        ("--cmake-dir", ndbridge.cmake_dir(), "print the CMake package's folder"),
        ("--include-dir", ndbridge.get_include(), "print the headers' folder"),
        ("--pkgconfig-dir", pkgconfig, "print the folder of ndbridge.pc"),
        ("--version", ndbridge.__version__, "print the version"),
    ):
        choice.add_argument(
            flag, dest="answer", action="store_const", const=answer, help=text
        )
    choice.add_argument(
        "--stub", metavar="MODULE", help="print the .pyi of a module of operators"
    )
    arguments = parser.parse_args()
    if arguments.stub is None:
        print(arguments.answer)
        return
    from ndbridge._stubs import stub

    try:
        # What the module prints is no part of its stub.
        with contextlib.redirect_stdout(sys.stderr):
            text = stub(importlib.import_module(arguments.stub))
    except (ImportError, ValueError) as error:
        parser.exit(1, f"no stub for {arguments.stub!r}: {error}\n")
    sys.stdout.buffer.write(text.encode())  # A .pyi is UTF-8 in every locale.


if __name__ == "__main__":
    _main()

"""Tells a build where ndbridge's C and C++ files are."""

import argparse
import os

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
    print(parser.parse_args().answer)


if __name__ == "__main__":
    _main()

"""Finds the code blocks of the docs.

As a program it writes the C and C++ ones into a folder, and prints their paths as a
CMake list. A block is a whole extension module or a whole program. Those that
include the adapter of another library are chosen by that library's name.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
# The last is ndb/module.h, whose operators are shown in each framework.
PEERS = ("pybind11", "nanobind", "tensorflow", "onnxruntime", "module")


class Example(NamedTuple):
    name: str  # A module's own name; otherwise it starts with "docs_".
    code: str


def blocks_of(page: Path, language: str) -> list[str]:
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M
    )


def module_name(code: str) -> str | None:
    """The name of the extension module that C or C++ code defines."""
    found = re.search(r"(?:PyInit_|_MODULE\()(\w+)", code)
    return found[1] if found else None


def blocks(language: str, root: Path = ROOT) -> Iterator[Example]:
    for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
        for number, code in enumerate(blocks_of(page, language)):
            name = f"docs_{page.stem.lower().replace('-', '_')}_{number}"
            yield Example(module_name(code) or name, code)


def peer_of(code: str) -> str | None:
    """The library whose adapter a block includes, or whose example it imports."""
    imported = re.findall(r"^(?:import|from) (\w+)", code, re.M)
    sources = code + "".join(e.code for e in blocks("cpp") if e.name in imported)
    return next((p for p in PEERS if re.search(rf"ndbridge/\w+/{p}\.h", sources)), None)


def examples(language: str, peer: str | None = None) -> Iterator[Example]:
    """The blocks that need `peer`; by default, those that need none."""
    return (block for block in blocks(language) if peer_of(block.code) == peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("peer", nargs="?", choices=PEERS)
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for language, suffix in (("cpp", "cc"), ("c", "c")):
        for name, code in examples(language, options.peer):
            path = folder / f"{name}.{suffix}"
            if not path.exists() or path.read_text("utf-8") != code:
                path.write_text(code, "utf-8")
            paths.append(path)
    print(*paths, sep=";", end="")


if __name__ == "__main__":
    main()

"""Finds the code blocks of the docs.

As a program it writes the C++ ones into a folder, and prints their paths as a
CMake list. A block is a whole extension module or a whole program.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class Example(NamedTuple):
    name: str  # A module's own name; otherwise it starts with "docs_".
    code: str


def examples(language: str) -> Iterator[Example]:
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        blocks = re.findall(
            rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M
        )
        for number, code in enumerate(blocks):
            module = re.search(r"(?:PyInit_|_MODULE\()(\w+)", code)
            name = f"docs_{page.stem.lower().replace('-', '_')}_{number}"
            yield Example(module[1] if module else name, code)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, code in examples("cpp"):
        path = folder / f"{name}.cc"
        if not path.exists() or path.read_text() != code:
            path.write_text(code)
        paths.append(path)
    print(*paths, sep=";", end="")


if __name__ == "__main__":
    main()

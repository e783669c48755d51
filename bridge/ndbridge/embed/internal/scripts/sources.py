"""Copies the files that a version may import later, before anybody edits them."""

import os
import re
from collections.abc import Iterable

# It may match more than imports, which only makes the copy larger.
STATEMENT = re.compile(rb"\b(?:from|import|import_module)\b[^\n(]*(?:\([^)]*\))?")


def add_imported(sources: dict[str, bytes], roots: Iterable[str]) -> None:
    """Adds each file under `roots` that an import in `sources` seems to name."""
    roots = list(roots)
    pending = list(sources)
    tried: set[str] = set(sources)
    while pending:
        file = pending.pop()
        near = list(roots)
        place = os.path.dirname(file)
        while any(place.startswith(root + os.sep) for root in roots):
            near.append(place)  # A relative import may mean this package.
            place = os.path.dirname(place)
        for statement in set(STATEMENT.findall(sources[file])):
            for path in set(files_named(statement, near)) - tried:
                tried.add(path)
                try:
                    with open(path, "rb") as stream:
                        sources[path] = stream.read()
                except OSError:
                    continue
                pending.append(path)


def files_named(statement: bytes, places: list[str]) -> Iterable[str]:
    places = list(places)
    for word in re.findall(r"\w+", statement.decode(errors="replace"))[1:]:
        for path in [os.path.join(place, word) for place in places]:
            yield path + ".py"
            if os.path.isdir(path):
                places.append(path)
                yield os.path.join(path, "__init__.py")

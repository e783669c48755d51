"""MkDocs hooks that add the top pages, the public headers and the linked examples.

The pages link to those by their paths in the repository. Each such link is led to
the page that is made here, so the same Markdown works in both places.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
LIBRARY = ROOT / "bridge/ndbridge"
PUBLIC = "*.h", "*/*.h", "ndb/host/*.h", "fortran/*.f90"
HEADERS = sorted(path for pattern in PUBLIC for path in LIBRARY.glob(pattern))
SOURCES = "examples", "benchmarks", "tests"  # What a page links to there is shown.
TOP_PAGES = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
PAGES = [*TOP_PAGES, *ROOT.glob("docs/*.md")]
# Code comes first, so that what looks like a link inside it is passed over.
LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?!\w+:)([^)#]+)", re.S)
LANGUAGES = {
    ".h": "cpp",
    ".cc": "cpp",
    ".cu": "cuda",
    ".c": "c",
    ".py": "python",
    ".rs": "rust",
    ".f90": "fortran",
}
# What a header has for the compiler alone.
NOISE = re.compile(
    r"^namespace (?:\w+::|inline )*(?:v1::)?internal \{.*?^\}  // namespace[^\n]*\n"
    r"|^ private:\n.*?(?=^\};|^ public:)"
    r"|^#(?:include |\w+ +(?:// )?NDBRIDGE_\w+_H_)[^\n]*\n",
    re.S | re.M,
)


def page_of(path: Path) -> str:
    if path in TOP_PAGES:
        return TOP_PAGES[path]
    if path.is_relative_to(ROOT / "docs"):
        return path.relative_to(ROOT / "docs").as_posix()
    if path in HEADERS:
        return f"headers/{path.relative_to(LIBRARY).as_posix()}.md"
    return f"{path.relative_to(ROOT).as_posix()}.md"


def listing(path: Path, code: str) -> str:
    return f"```{LANGUAGES.get(path.suffix, 'text')}\n{code.strip()}\n```\n"


def header_page(path: Path) -> str:
    """Its opening comment as prose, and then its declarations with theirs."""
    text = path.read_text("utf-8")
    opening, _, rest = text.partition("\n\n")
    prose = re.sub(r"^// ?", "", opening, flags=re.M).replace("<", "&lt;")
    code = re.sub(r"\n{3,}", "\n\n", NOISE.sub("", rest))
    name = path.relative_to(LIBRARY).as_posix()
    return f"# {name}\n\n{prose}\n\n{listing(path, code)}"


def example_page(path: Path) -> str:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return f"# {path.relative_to(ROOT).as_posix()}\n\n" + "\n".join(
        f"## {file.relative_to(path.parent).as_posix()}\n\n"
        + listing(file, file.read_text("utf-8"))
        for file in files
        if file.is_file() and "__pycache__" not in file.parts
    )


def on_config(config: Any) -> None:
    config.nav.insert(-1, {"Headers": [page_of(header) for header in HEADERS]})


def on_files(files: Any, config: Any) -> None:
    linked = {
        (page.parent / link).resolve()
        for page in PAGES
        for link in LINK.findall(page.read_text("utf-8"))
    }
    made = {path: path.read_text("utf-8") for path in TOP_PAGES}
    made |= {header: header_page(header) for header in HEADERS}
    made |= {
        path: example_page(path)
        for path in linked
        if path.exists() and any(path.is_relative_to(ROOT / top) for top in SOURCES)
    }
    for path, text in made.items():
        files.append(File.generated(config, page_of(path), content=text))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    name = page.file.src_uri
    if posixpath.dirname(name):
        return markdown
    folder = ROOT if name in TOP_PAGES.values() else ROOT / "docs"

    def lead(match: re.Match[str]) -> str:
        return f"]({page_of((folder / match[1]).resolve())}" if match[1] else match[0]

    return LINK.sub(lead, markdown)

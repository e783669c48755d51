"""The last release's code, as it was and as its users upgrade it.

`./dev test --released` unpacks the release into SOURCE. As a program, which CMake
runs, this writes both forms under FOLDER, and prints the targets that build them
against today's code.
"""

import functools
import re
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tools"))

import doc_examples  # noqa: E402

FOLDER = ROOT / "build/released"
SOURCE = FOLDER / "source"
PACKAGE = FOLDER / "build/python"  # Its package and its test modules, as it built them.
LISTS = tomllib.loads(Path(__file__).with_name("breaks.toml").read_text("utf-8"))
BREAKS, REWORDINGS = LISTS.get("break", []), LISTS.get("rewording", [])

OLD, UPGRADED = "old", "upgraded"
# The target of each example, in the release and today.
EXAMPLES = {
    "examples/embed": "example_frames",
    "examples/kernels": "example_kernels",
    "examples/minimal/twice.c": "twice_c",
    "examples/minimal/twice.cc": "twice_cc",
    "examples/onnx": "example_onnx",
    "examples/project": "scaling",
    "examples/runtime": "example_runtime",
    "examples/serve": "example_server",
    "examples/weights": "example_weights",
}
PEERS = (
    "nanobind",
    "pybind11",
    "tensorflow",
    "onnxruntime",
    "eigen",
    "opencv",
    "torch",
)


def is_native(path):
    return path.endswith((".c", ".cc", ".h"))


def files_in(root, *folders):
    """The text of each file in those folders, and of each block of the manual."""
    files = {
        path.relative_to(root).as_posix(): path.read_text("utf-8")
        for folder in folders
        for path in sorted((root / folder).rglob("*"))
        if path.suffix in (".c", ".cc", ".h", ".json", ".py")
    }
    for language, suffix in (("c", "c"), ("cpp", "cc"), ("python", "py")):
        for name, code in doc_examples.blocks(language, root):
            files[f"manual/{name}.{suffix}"] = code
    return files


@functools.cache
def files_of(form):
    if form == OLD:
        files = files_in(SOURCE, "examples", "tests", "tools")
        files["pyproject.toml"] = (SOURCE / "pyproject.toml").read_text("utf-8")
        for entry in BREAKS:
            files |= entry.get("files", {})
        return files
    files = dict(files_of(OLD))
    for edit in [*(edit for entry in BREAKS for edit in entry["edit"]), *REWORDINGS]:
        if edit["old"] not in files.get(edit["file"], ""):
            raise ValueError(f"breaks.toml: {edit['file']} has no {edit['old']!r}")
        files[edit["file"]] = files[edit["file"]].replace(edit["old"], edit["new"])
    return files


class Program(NamedTuple):
    """A module or an executable, in C or C++."""

    target: str  # One of today's, if that has the same code.
    sources: dict[str, str]

    @property
    def code(self):
        return "".join(self.sources.values())

    @property
    def module(self):
        return doc_examples.module_name(self.code)

    @property
    def peers(self):
        includes = " ".join(re.findall(r"^#include (.*)", self.code, re.M))
        return [peer for peer in PEERS if peer in includes.lower()]

    @property
    def library(self):
        if self.module is not None:
            return ""  # CMake tells from the code which kind of module it is.
        if "embed/interpreter.h" in self.code:
            return "ndbridge::embed"
        return "ndbridge::worker" if "embed/" in self.code else "ndbridge::convert"


def sources_of(name, files):
    return {
        path: code
        for path, code in files.items()
        if is_native(path) and (path == name or path.startswith(f"{name}/"))
    }


@functools.cache
def programs(form):
    """Each example and each block by its path. No code is built twice."""
    files, today = files_of(form), files_in(ROOT, "examples")
    blocks = [path for path in files if re.match(r"(manual|breaks)/.*\.cc?$", path)]
    todays_blocks = {
        code: Path(path).stem for path, code in today.items() if "manual/" in path
    }
    found = {}
    for name in [*EXAMPLES, *blocks]:
        sources = sources_of(name, files)
        if name in EXAMPLES and sources == sources_of(name, today):
            target = EXAMPLES[name]
        elif name in blocks and files[name] in todays_blocks:
            target = todays_blocks[files[name]]
        elif form == OLD and sources == programs(UPGRADED)[name].sources:
            target = programs(UPGRADED)[name].target
        else:
            target = re.sub(r"\W", "_", f"{form}_{name}")
        found[name] = Program(target, sources)
    return found


def write_files(form):
    for name, text in files_of(form).items():
        path = FOLDER / form / name
        if not path.exists() or path.read_text("utf-8") != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")


def cmake_call(form, program):
    peers = " ".join(f"peer_{peer}" for peer in program.peers)
    arguments = f"{form} {program.target} PEERS {peers}"
    if program.target.startswith(form):
        # The first source is the one with the module's definition.
        sources = program.sources
        paths = sorted(sources, key=lambda p: not doc_examples.module_name(sources[p]))
        arguments += f" LIBRARY {program.library} SOURCES {' '.join(paths)}"
    return f"ndbridge_add_released({arguments})"


if __name__ == "__main__":
    calls = {}
    for form in (UPGRADED, OLD):
        write_files(form)
        for program in programs(form).values():
            calls.setdefault(program.target, cmake_call(form, program))
    print(*calls.values(), sep="\n")

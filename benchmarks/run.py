"""Runs the benchmarks, and prints their tables."""

import argparse
import importlib
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import HEADER, table

# Each table of the manual, and the modules that measure its rows.
TABLES = {
    "passing": (
        "table_crossings",
        "crossings",
        "casters",
        "torch_crossings",
        "onnx_model",
    ),
    "lists": ("lists", "records", "sparse_matrices"),
    "kernels": ("kernel_calls",),
    "operators": (
        "operators",
        "operators_torch",
        "operators_jax",
        "operators_tensorflow",
        "operators_loading",
        "rms_norm",
    ),
    "releasing": ("releases", "backlogs"),
    "hosts": ("embedding", "processes"),
    "copies": ("copy_tables",),
    "transposes": ("transposes",),
    "blocks": ("blocks",),
    "size": ("weight", "hosts", "footprint"),
}
# These draw a chart, and their first row is their header.
CHARTED = ("copies", "transposes", "blocks")
PACKAGES = (
    "numpy",
    "ml_dtypes",
    "nanobind",
    "pybind11",
    "apache-tvm-ffi",
    "torch",
    "jax",
)
# The environments of the tables whose rivals need more packages.
ENVIRONMENTS = {"blocks": "formats", "operators": "operators"}
MANUAL = Path(__file__).parents[1] / "docs" / "performance.md"


def machine() -> str:
    facts = Path("/proc/cpuinfo").read_text("utf-8")
    cpu = re.search(r"model name\s*: (.*)", facts)
    simd = "with" if "avx512bw" in facts else "without"
    versions = ", ".join(f"{p} {importlib.metadata.version(p)}" for p in PACKAGES)
    return (
        f"{cpu[1] if cpu else platform.machine()} {simd} AVX-512, "
        f"{os.cpu_count()} cores; Python {platform.python_version()}, {versions}."
    )


def rows_of(module: str, title: str, chart: Path | None) -> list[list[str]]:
    """Measures in a new process: torch reads its settings once, and threads linger."""
    python = Path(sys.executable)
    if title in ENVIRONMENTS:
        python = python.parents[2] / ENVIRONMENTS[title] / "bin" / "python"
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as result:
        command: list[str | Path] = [python, __file__, "--module", module, result.name]
        subprocess.run([*command, *([chart] if chart else [])], check=True)
        return list(json.load(result))


def run_module(module: str, result: str, *chart: str) -> None:
    rows = importlib.import_module(module).measure(*map(Path, chart))
    Path(result).write_text(json.dumps(rows, default=str), "utf-8")


def measure(title: str, draws: bool) -> str:
    if title == "machine":
        return machine()
    chart = MANUAL.with_name(f"{title}.png") if draws and title in CHARTED else None
    rows = [row for module in TABLES[title] for row in rows_of(module, title, chart)]
    return table(rows.pop(0) if title in CHARTED else HEADER, rows)


def write(title: str, text: str) -> None:
    start, end = f"<!-- {title} -->\n", f"<!-- /{title} -->"
    before, rest = MANUAL.read_text("utf-8").split(start)
    MANUAL.write_text(f"{before}{start}{text}\n{rest[rest.index(end) :]}", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=TABLES)
    parser.add_argument("--write", action="store_true", help=f"update {MANUAL.name}")
    parser.add_argument("--module", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.module:
        run_module(*options.module)
        return
    # Otherwise its threads spin after NumPy's import, and slow the first rows.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for title in ("machine", *(options.only or TABLES)):
        text = measure(title, options.write)
        print(text, end="\n\n", flush=True)
        if options.write:
            write(title, text)


if __name__ == "__main__":
    main()

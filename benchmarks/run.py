"""Runs the benchmarks, and prints their tables."""

import argparse
import importlib
import importlib.metadata
import multiprocessing
import os
import platform
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SECTIONS = (
    "crossings",
    "table_crossings",
    "torch_crossings",
    "lists",
    "casters",
    "sparse_matrices",
    "records",
    "kernel_calls",
    "operators",
    "rms_norm",
    "onnx_model",
    "releases",
    "backlogs",
    "embedding",
    "processes",
    "copy_tables",
    "blocks",
    "footprint",
    "weight",
    "hosts",
)
PACKAGES = (
    "numpy",
    "ml_dtypes",
    "nanobind",
    "pybind11",
    "apache-tvm-ffi",
    "torch",
    "jax",
)
# Sections whose rivals need more packages: the environment, and how the table starts.
OWN_ENVIRONMENTS = {
    "blocks": ("formats", "| With"),
    "operators": ("operators", "| Nano"),
}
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


def measure(section: str, charts: bool) -> str:
    if section == "machine":
        return machine()
    if section in OWN_ENVIRONMENTS:
        name, start = OWN_ENVIRONMENTS[section]
        python = Path(__file__).parents[1] / "build" / "envs" / name / "bin" / "python"
        script = Path(__file__).with_name(f"{section}.py")
        output = subprocess.check_output([python, script], encoding="utf-8")
        return output[output.index(start) :].rstrip()  # After any banner.
    run = importlib.import_module(section).measure
    if charts and section == "copy_tables":
        return str(run(MANUAL.with_name("copies.png")))
    return str(run())


def write(section: str, text: str) -> None:
    start, end = f"<!-- {section} -->\n", f"<!-- /{section} -->"
    before, rest = MANUAL.read_text("utf-8").split(start)
    MANUAL.write_text(f"{before}{start}{text}\n{rest[rest.index(end) :]}", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=SECTIONS)
    parser.add_argument("--write", action="store_true", help=f"update {MANUAL.name}")
    options = parser.parse_args()
    # Otherwise its threads spin after NumPy's import, and slow a section's first rows.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for section in ("machine", *(options.only or SECTIONS)):
        # A process each: torch reads its settings once, and threads stay behind.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            text = process.submit(measure, section, options.write).result()
        print(text, end="\n\n", flush=True)
        if options.write:
            write(section, text)


if __name__ == "__main__":
    main()

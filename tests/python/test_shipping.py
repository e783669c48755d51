"""A host that is moved to another folder, together with its Python."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np
import systems
from support import host_program, need, run

REPORT = """
import json, multiprocessing, sys
from pathlib import Path

def where():
    import numpy
    return numpy.__file__

def main():
    files = [getattr(module, "__file__", None) for module in sys.modules.values()]
    maps = Path("/proc/self/maps")
    if sys.platform == "linux":
        lines = maps.read_text("utf-8").splitlines()
        files += [line[line.index("/") :] for line in lines if "libpython" in line]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        files.append(pool.apply_async(where).get(100))
    places = [sys.prefix, sys.executable, *sys.path, *filter(None, files)]
    print(json.dumps({"places": places, "argv": sys.argv[1:]}))
"""


def copy_python(home):
    """The interpreter, its standard library and NumPy. Returns site-packages."""
    base = Path(sys.base_prefix)
    unused = shutil.ignore_patterns(
        *["test", "tests", "idlelib", "*-packages", "__pycache__", "config-*", "*.a"]
    )
    standard = Path(os.__file__).parent
    library = home / standard.relative_to(standard.parents[0 if systems.WINDOWS else 1])
    shutil.copytree(standard, library, ignore=unused)
    if systems.WINDOWS:
        shutil.copytree(base / "DLLs", home / "DLLs")
        for file in [base / "python.exe", *base.glob("*.dll")]:
            shutil.copy(file, home)
            shutil.copy(file, home.parent)
    else:
        (home / "bin").mkdir()
        shutil.copy(Path(sys.executable).resolve(), home / "bin/python")
        # Under conda, the standard library and NumPy need others from there too.
        conda = (base / "conda-meta").exists()
        pattern = "*.so*" if conda else sysconfig.get_config_var("LDLIBRARY") + "*"
        for file in Path(sysconfig.get_config_var("LIBDIR")).glob(pattern):
            shutil.copy(file, home / "lib", follow_symlinks=not conda)
    installed = Path(np.__file__).parents[1]
    packages = library / "site-packages"
    if not systems.WINDOWS and str(base) == "/usr":  # Debian's own name.
        packages = library / "dist-packages"
    for name in ("numpy", "numpy.libs"):
        if (installed / name).exists():
            shutil.copytree(installed / name, packages / name, ignore=unused)
    return packages


def test_a_moved_host_uses_only_its_own_python(tmp_path):
    need("moved Python")
    (program,) = host_program("tests/shipped")
    program = program.with_suffix(".exe") if systems.WINDOWS else program
    built, moved = tmp_path / "built", tmp_path / "moved to Zoë's"
    (built / "python").mkdir(parents=True)
    (copy_python(built / "python") / "report.py").write_text(REPORT)
    shutil.copy(program, built)
    built.rename(moved)

    decoys = tmp_path / "decoys"
    decoys.mkdir()
    for name in ("numpy", "report", "encodings", "json", "sitecustomize"):
        (decoys / f"{name}.py").write_text("import os; os._exit(9)")
    misleading = ["PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "VIRTUAL_ENV"]
    environment = os.environ | dict.fromkeys(misleading, str(decoys))
    output = run(
        moved / program.name, "-m", "x", env=environment, cwd=decoys, timeout=200
    )
    report = json.loads(output)
    assert report["argv"] == ["-m", "x"]
    assert len(report["places"]) > 50
    assert [p for p in report["places"] if not Path(p).is_relative_to(moved)] == []

import ndbridge
from setuptools import Extension, setup

twice = Extension(
    "twice",
    ["../twice.c"],
    include_dirs=[ndbridge.get_include()],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
)
setup(ext_modules=[twice], options={"bdist_wheel": {"py_limited_api": "cp311"}})

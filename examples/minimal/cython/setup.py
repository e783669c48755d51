import ndbridge
from Cython.Build import cythonize
from setuptools import Extension, setup

twice = Extension("twice", ["twice.pyx"], include_dirs=[ndbridge.get_include()])
setup(ext_modules=cythonize([twice]))

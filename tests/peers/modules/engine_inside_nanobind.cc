// Makes the module of engine_nanobind.cc a built-in one, before Python starts.

#include <Python.h>

PyMODINIT_FUNC PyInit_engine();

[[maybe_unused]] static const int kAdded =
    PyImport_AppendInittab("engine", PyInit_engine);

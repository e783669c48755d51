// What bindgen reads.

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <ndbridge/c_api.h>

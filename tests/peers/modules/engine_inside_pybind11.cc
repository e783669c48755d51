// examples/binding/bindings.cc, as an embedded module.

#include <pybind11/embed.h>

#undef PYBIND11_MODULE
#define PYBIND11_MODULE PYBIND11_EMBEDDED_MODULE

#include "examples/binding/bindings.cc"

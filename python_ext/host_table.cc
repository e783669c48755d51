// What a host's loader looks for in this module, before Python has started.

#include <Python.h>

#include "ndbridge/host.h"
#include "ndbridge/host/internal/handles.h"

// `python` is NULL, or the program that the entries use by default. Only the
// first call that names one counts, and until then this returns NULL.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" Py_EXPORTED_SYMBOL const ndb_host_api* ndb_host_table(
    const char* python) {
  const bool noted = ndbridge::internal::c::SetDefaultPython(python);
  return noted ? ndb_linked_host_api() : nullptr;
}

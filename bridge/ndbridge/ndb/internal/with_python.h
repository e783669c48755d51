// The functions of result.h that need Python's header. Each part of ndb.h that
// uses Python's API begins with this.

#ifndef NDBRIDGE_NDB_INTERNAL_WITH_PYTHON_H_
#define NDBRIDGE_NDB_INTERNAL_WITH_PYTHON_H_

#include <Python.h>

#include "ndbridge/c_api.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// Null, or a check that Import makes once. It fails with an ImportError set.
NDBRIDGE_HIDDEN inline bool (*check_at_import)(const ndb_api*) = nullptr;

}  // namespace internal

NDBRIDGE_HIDDEN inline bool Import() {
  if (internal::imported_table != nullptr) return true;
  const ndb_api* api = ndb_import();
  const auto check = internal::check_at_import;
  if (api == nullptr || (check != nullptr && !check(api))) return false;
  internal::imported_table = api;
  return true;
}

inline Error Error::FromPython() {
  if (Api() != nullptr) return Error(Api(), Api()->error_from_python());
  PyErr_Clear();
  return internal::NotImported();
}

inline PyObject* Error::Raise() const {
  // The error of a host's loader has a table that cannot raise.
  if (owns() && api_->error_raise != nullptr)
    return api_->error_raise(api_->error_copy(error_));
  if (ok()) {
    PyErr_SetString(PyExc_SystemError, "ndb::Error::Raise got no error");
  } else if (Import()) {  // A failure here says more.
    PyErr_SetString(PyExc_RuntimeError, message());
  }
  return nullptr;
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_WITH_PYTHON_H_

// Shows Python's garbage collector the callbacks in a bound class. Everything
// needs the GIL.

#ifndef NDBRIDGE_NDB_INTERNAL_CALLBACK_SLOTS_H_
#define NDBRIDGE_NDB_INTERNAL_CALLBACK_SLOTS_H_

#include <Python.h>  // Python must come before the standard headers.

#include <utility>

#include "ndbridge/ndb/internal/with_python.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// The class of which `Member` is a pointer to a member.
template <class Member>
struct ClassOf;
template <class Class, class Type>
struct ClassOf<Type Class::*> {
  using Get = Class;
};

// The garbage collector's two operations on an object's callbacks. `kFind`
// gives the C++ object in a Python one, or null while it has none.
template <auto kFind, auto... kMembers>
struct CallbackSlots {
  static int VisitType(PyObject* self, visitproc visit, void* arg) {
    return visit(reinterpret_cast<PyObject*>(Py_TYPE(self)), arg);
  }

  static int VisitMembers(PyObject* self, visitproc visit, void* arg) {
    int stop = 0;
    if (const auto* object = kFind(self)) {
      static_cast<void>(
          (((stop = (object->*kMembers).Traverse(visit, arg)) == 0) && ...));
    }
    return stop;
  }

  // The members are null before any finalizer runs.
  static int Clear(PyObject* self) {
    if (auto* object = kFind(self))
      (static_cast<void>(std::exchange(object->*kMembers, {})), ...);
    return 0;
  }
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_CALLBACK_SLOTS_H_

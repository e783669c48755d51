// The private parts of CPython that ndbridge uses, but for those of gil.h and
// spare_thread_state.h.
// A Python that lacks one fails to compile this file, and so never misreads it.
// Everything needs the GIL, unless it says otherwise.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CPYTHON_PRIVATE_API_H_
#define NDBRIDGE_PYTHON_INTERNAL_CPYTHON_PRIVATE_API_H_

#include <Python.h>

#include <cstdint>
#include <utility>

namespace ndbridge::inline v1::internal {

// PyObject_GetOptionalAttr, which makes no exception for a missing attribute.
inline int GetOptionalAttr(PyObject* object, PyObject* name, PyObject** value) {
#if PY_VERSION_HEX >= 0x030D0000
  return PyObject_GetOptionalAttr(object, name, value);
#else
  return _PyObject_LookupAttr(object, name, value);
#endif
}

// Python promises nothing of the count. But `__array__` and `__dlpack__` do not
// say who else refers to what they return, and the collector cannot see into an
// ndarray. The caller must know of a strong reference, and not just borrow from
// Python's stack: then a count of 1 does mean that there is no other.
inline Py_ssize_t ReferenceCount(PyObject* object) { return Py_REFCNT(object); }

// What a memoryview has its memory from, borrowed, or null if it was released.
// Its `obj` attribute would raise then, and a release cannot handle that.
inline PyObject* ExporterOfView(PyObject* view) {
  const int flags = reinterpret_cast<PyMemoryViewObject*>(view)->flags;
  return (flags & _Py_MEMORYVIEW_RELEASED) != 0 ? nullptr
                                                : PyMemoryView_GET_BASE(view);
}

// For a new memoryview without an exporter. No function sets one, and a view
// only borrows that pointer.
inline void SetExporterToNone(PyObject* view) {
  PyMemoryView_GET_BUFFER(view)->obj = Py_None;
}

// The C function of a method without arguments, or null if it has none. Calling
// it is quicker than calling the method, which the caller does otherwise.
inline PyCFunction FunctionOfMethod(PyObject* method) {
  if (!Py_IS_TYPE(method, &PyMethodDescr_Type)) return nullptr;
  const auto* own = reinterpret_cast<PyMethodDescrObject*>(method)->d_method;
  return own->ml_flags == METH_NOARGS ? own->ml_meth : nullptr;
}

// The same for a property.
inline const PyGetSetDef* FunctionsOfProperty(PyObject* property) {
  if (!Py_IS_TYPE(property, &PyGetSetDescr_Type)) return nullptr;
  return reinterpret_cast<PyGetSetDescrObject*>(property)->d_getset;
}

// The PyThread_get_thread_ident of the thread that `state` is for. No function
// gives that for a sub-interpreter's state. Needs no GIL.
inline uint64_t ThreadOf(const PyThreadState* state) {
  return state->thread_id;
}

// No public function deletes a state from PyGILState_Ensure on another thread.
inline void DeleteStateOfEndedThread(PyThreadState* state) {
  PyThreadState_Clear(state);
#if PY_VERSION_HEX >= 0x030C0000
  // Otherwise CPython would forget the state of the thread that deletes it.
  state->_status.bound_gilstate = 0;
#endif
  PyThreadState_Delete(state);
}

// Prepares for Py_FinalizeEx on another thread than Python's main one, whose
// state is `main` and must stay idle. Python 3.13 ends with that state whoever
// calls, and frees the caller's own under it. So there the caller changes to
// `main`, and brings its `threading.local` values along.
inline void PrepareToEndInPlaceOf([[maybe_unused]] PyThreadState* main) {
#if PY_MINOR_VERSION == 13
  PyThreadState* own = PyThreadState_Get();
  std::swap(own->threading_local_key, main->threading_local_key);
  std::swap(own->threading_local_sentinel, main->threading_local_sentinel);
  main->_status.bound_gilstate = 0;  // The swap then binds it to this thread.
  PyThreadState_Swap(main);
#endif
}

// A free-threaded Python may have turned the GIL on, and only `sys` says so. If
// it cannot, the answer is no.
inline bool GilIsEnabled() {
#ifdef Py_GIL_DISABLED
  PyObject* ask = PySys_GetObject("_is_gil_enabled");
  PyObject* answer = ask != nullptr ? PyObject_CallNoArgs(ask) : nullptr;
  if (answer == nullptr) PyErr_Clear();
  const bool enabled = answer == Py_True;
  Py_XDECREF(answer);
  return enabled;
#else
  return true;
#endif
}

#if PY_VERSION_HEX < 0x030C0000
// Exchanges a thread's trace function, and the reference to its argument, with
// these. Python 3.11 has no public way to trace another thread, or to read a
// tracer that is written in C. That version no longer changes.
inline void SwapTracer(PyThreadState* thread, Py_tracefunc& function,
                       PyObject*& argument) {
  std::swap(thread->c_tracefunc, function);
  std::swap(thread->c_traceobj, argument);
  // This pair makes the thread notice.
  PyThreadState_EnterTracing(thread);
  PyThreadState_LeaveTracing(thread);
}
inline bool HasTracer(const PyThreadState* thread, Py_tracefunc function) {
  return thread->c_tracefunc == function;
}
#endif

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CPYTHON_PRIVATE_API_H_

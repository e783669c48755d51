// Keeps a thread's first use of Python from crashing beside tracemalloc.
//
// Before 3.12.9 and 3.13.2, a thread that allocates its state waits for the GIL
// inside tracemalloc's hook, which crashes if tracing stops meanwhile. So there
// a holder of the GIL allocates one state in advance, and a new thread takes it
// over. That needs private parts of CPython. On other versions, and when there
// is no spare state, all of this comes down to PyGILState_Ensure.
//
// Only the provider of SharedState calls these. Others use EnsureGil.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CPYTHON_SPARE_THREAD_STATE_H_
#define NDBRIDGE_PYTHON_INTERNAL_CPYTHON_SPARE_THREAD_STATE_H_

#include <Python.h>

namespace ndbridge::inline v1::internal {

// Needs the GIL. It does nothing if there is one already.
void ReserveSpareThreadState();

// For a forked child, in which Python deletes it.
void ForgetSpareThreadState();

// PyGILState_Ensure. Any thread.
PyGILState_STATE EnsureGilWithSpareState();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CPYTHON_SPARE_THREAD_STATE_H_

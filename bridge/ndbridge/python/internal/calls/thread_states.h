// Making a Python thread state costs more than a whole call, so a native thread
// keeps its own until it ends.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CALLS_THREAD_STATES_H_
#define NDBRIDGE_PYTHON_INTERNAL_CALLS_THREAD_STATES_H_

namespace ndbridge::inline v1::internal {

// Keeps the state that PyGILState_Ensure has just made for this thread, if
// there is memory for that. With `end_in_place`, the thread takes the GIL as it
// ends, so that its `threading.local` values are gone when it is joined.
// Otherwise it leaves that to the decref cache, and can be joined by a thread
// that holds the GIL.
void KeepThreadState(bool end_in_place);

// Whether this is a native thread that has called Python. Needs no GIL.
bool HasKeptThreadState();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CALLS_THREAD_STATES_H_

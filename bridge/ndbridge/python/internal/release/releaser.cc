#include "ndbridge/python/internal/release/releaser.h"

#include <new>
#include <utility>

#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/python/internal/release/new_releaser.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/internal/release/shared_state.h"

namespace ndbridge::inline v1::internal {

constinit SpareAllocations spare_releasers;

namespace {

void Deallocate(PyObject* self) {
  auto* releaser = reinterpret_cast<Releaser*>(self);
  if (releaser->destroy == nullptr) {
    ReleaseNow(std::move(*releaser->owner<Tensor>()));
  } else {
    releaser->destroy(releaser);
    CountLive(-1);
  }
  if (!releaser->is_small || !spare_releasers.Keep(self)) PyObject_Free(self);
}

// NumPy lets WRITEABLE be set again only if the base grants a writable buffer,
// and never looks into it. An empty one exposes no gap between strides.
int GetBuffer(PyObject* self, Py_buffer* buffer, int flags) {
  const bool writable = reinterpret_cast<Releaser*>(self)->writable;
  return PyBuffer_FillInfo(buffer, self, self, 0, writable ? 0 : 1, flags);
}

PyBufferProcs buffer_procs = {GetBuffer, nullptr};

}  // namespace

// Static, so that free-threaded builds do not contend for its count.
PyTypeObject releaser_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "ndbridge.Releaser",
    .tp_basicsize = sizeof(Releaser),
    .tp_dealloc = Deallocate,
    .tp_as_buffer = &buffer_procs,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_doc = "Keeps a runtime's memory alive under NumPy arrays.",
};

absl::StatusOr<PyRef> ReleaserOf(Tensor tensor) {
  Releaser* releaser = AllocateReleaser(sizeof(Tensor), nullptr);
  if (releaser == nullptr) return NoMemory();
  new (releaser->owner<Tensor>()) Tensor(std::move(tensor));
  return PyRef::Steal(&releaser->header);
}

}  // namespace ndbridge::inline v1::internal

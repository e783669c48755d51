// The counted reference inside Tensor, BlockTensor and Callback. Any thread.

#ifndef NDBRIDGE_NDB_INTERNAL_HANDLE_H_
#define NDBRIDGE_NDB_INTERNAL_HANDLE_H_

#include <utility>

#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// Owns one reference to a `T`, which the table's two entries count. It keeps
// its table, so that it can be passed to a binary that has another or none.
template <class T, T* (*ndb_api::*kRetain)(T*), void (*ndb_api::*kRelease)(T*)>
class Handle {
 public:
  Handle() = default;
  Handle(const ndb_api* api, T* handle) : api_(api), handle_(handle) {}
  Handle(const Handle& other)
      : api_(other.api_),
        handle_(other ? (api_->*kRetain)(other.handle_) : nullptr) {}
  Handle(Handle&& other) noexcept
      : api_(other.api_), handle_(other.release()) {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it copies first.
  Handle& operator=(const Handle& other) {
    *this = Handle(other);
    return *this;
  }
  Handle& operator=(Handle&& other) noexcept {
    Handle old(std::move(other));
    std::swap(api_, old.api_);
    std::swap(handle_, old.handle_);
    return *this;
  }
  ~Handle() {
    if (handle_ != nullptr) (api_->*kRelease)(handle_);
  }

  explicit operator bool() const { return handle_ != nullptr; }
  const ndb_api* api() const { return *this ? api_ : Api(); }
  T* get() const { return handle_; }
  [[nodiscard]] T* release() { return std::exchange(handle_, nullptr); }

 protected:
  const ndb_api* api_ = nullptr;
  T* handle_ = nullptr;
};

// Calls an entry of `api`, which may be null.
template <class Entry, class... Arguments>
Error CallEntry(const ndb_api* api, Entry ndb_api::* entry,
                Arguments... arguments) {
  return api != nullptr ? Error(api, (api->*entry)(arguments...))
                        : NotImported();
}

// The same for an entry whose last argument receives the handle of an `Owner`.
template <class Owner, class Entry, class... Arguments>
Result<Owner> MakeBy(const ndb_api* api, Entry ndb_api::* entry,
                     Arguments... arguments) {
  if (api == nullptr) return NotImported();
  decltype(Owner().get()) handle = nullptr;
  if (ndb_error* error = (api->*entry)(arguments..., &handle))
    return Error(api, error);
  return Owner(api, handle);
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_HANDLE_H_

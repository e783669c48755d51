// The hosting table, and the counted references to its handles. Any thread.

#ifndef NDBRIDGE_NDB_INTERNAL_HOST_TABLE_H_
#define NDBRIDGE_NDB_INTERNAL_HOST_TABLE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <new>
#include <type_traits>
#include <utility>

#include "ndbridge/host.h"
#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// Each binary has its own.
NDBRIDGE_HIDDEN inline std::atomic<const ndb_host_api*> host_table = nullptr;

// Null until LoadHost has succeeded.
NDBRIDGE_HIDDEN inline const ndb_host_api* Host() {
  return host_table.load(std::memory_order_acquire);
}

// A failure to load has no table to make its error, so here the error is just
// its text, and this is its table.
inline Error LoadError(const char* message) {
  static constexpr auto kCopy = [](const ndb_error* text) {
    const size_t size = std::strlen(reinterpret_cast<const char*>(text)) + 1;
    return static_cast<ndb_error*>(std::memcpy(new char[size], text, size));
  };
  static constexpr ndb_api kTable = [] {
    ndb_api api = {};
    api.error_copy = kCopy;
    api.error_free = [](ndb_error* text) {
      delete[] reinterpret_cast<char*>(text);
    };
    api.error_kind = [](const ndb_error*) -> int32_t {
      return NDB_RUNTIME_ERROR;
    };
    api.error_message = [](const ndb_error* text) {
      return reinterpret_cast<const char*>(text);
    };
    api.error_copy_reason = [](const ndb_error*) -> int32_t { return 0; };
    api.is_python_error = [](const ndb_error*, const char*) { return 0; };
    return api;
  }();
  return {&kTable, kCopy(reinterpret_cast<const ndb_error*>(message))};
}

NDBRIDGE_HIDDEN NDBRIDGE_COLD inline Error LoadHost(
    const ndb_python_options* options) {
  if (Host() != nullptr) return {};
  char message[4096];
  const ndb_host_api* host = ndb_host_load(options, message, sizeof message);
  if (host == nullptr) return LoadError(message);
  // Once, since threads may be reading it.
  [[maybe_unused]] static const bool kShared = [&] {
    if (imported_table == nullptr) imported_table = host->api;
    return true;
  }();
  host_table.store(host, std::memory_order_release);
  return {};
}

// Owns one reference to an ndb_handle. It keeps its table, so that it can be
// passed to a binary that has not loaded one.
class HostHandle {
 public:
  HostHandle() = default;
  // Takes over the reference `handle`, which came from `host` and may be null.
  HostHandle(const ndb_host_api* host, ndb_handle* handle)
      : host_(host), handle_(handle) {}
  HostHandle(const HostHandle& other)
      : host_(other.host_),
        handle_(other ? host_->retain(other.handle_) : nullptr) {}
  HostHandle(HostHandle&& other) noexcept
      : host_(other.host_), handle_(std::exchange(other.handle_, nullptr)) {}
  HostHandle& operator=(HostHandle other) noexcept {
    std::swap(host_, other.host_);
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~HostHandle() {
    if (handle_ != nullptr) host_->release(handle_);
  }

  // True unless this is null, as it is when default-constructed or moved from.
  explicit operator bool() const { return handle_ != nullptr; }

  // For calling the C table directly. `get()` is a borrowed reference.
  const ndb_host_api* host() const { return *this ? host_ : Host(); }
  ndb_handle* get() const { return handle_; }

 private:
  const ndb_host_api* host_ = nullptr;
  ndb_handle* handle_ = nullptr;
};

// Calls an entry of `host`, which may be null.
template <class Entry, class... Arguments>
Error CallHost(const ndb_host_api* host, Entry ndb_host_api::* entry,
               Arguments... arguments) {
  return host != nullptr ? Error(host->api, (host->*entry)(arguments...))
                         : NotImported();
}

// The same for an entry whose last argument receives the handle of an `Owner`.
template <class Owner, class Entry, class... Arguments>
Result<Owner> MakeByHost(const ndb_host_api* host, Entry ndb_host_api::* entry,
                         Arguments... arguments) {
  ndb_handle* handle = nullptr;
  Error error = CallHost(host, entry, arguments..., &handle);
  if (!error.ok()) return error;
  return Owner(host, handle);
}

// Some items that a call borrows: a list in braces, or a container.
template <class T>
class Items {
 public:
  Items() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Items(std::initializer_list<T> items) : Items(items.begin(), items.size()) {}
  template <
      class Container,
      std::enable_if_t<
          std::is_convertible_v<
              decltype(std::declval<const Container&>().data()), const T*>,
          int> = 0>
  Items(const Container& items) : Items(items.data(), items.size()) {}
  // NOLINTEND(google-explicit-constructor)

  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  size_t size() const { return size_; }

 private:
  Items(const T* data, size_t size) : data_(data), size_(size) {}

  const T* data_ = nullptr;
  size_t size_ = 0;
};

// Owns some zeroed items. Every host would spend far longer on compiling a
// std::vector of them.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  ~Buffer() { delete[] data_; }

  // Call it once.
  T* Allocate(size_t count) {
    size_ = count;
    return data_ = new T[count]();
  }
  const T* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  T* data_ = nullptr;
  size_t size_ = 0;
};

// A name or a path for the table, which would cut it at a NUL.
class CText {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  CText(const char* text) : text_(text) {}
  template <class String, class = decltype(static_cast<const char*>(
                              std::declval<const String&>().c_str()))>
  CText(const String& text) : text_(text.c_str()), has_nul_(HasNul(text, 0)) {}
  // NOLINTEND(google-explicit-constructor)

  // Null, which the table refuses, if the text has a NUL in it.
  const char* get() const { return has_nul_ ? nullptr : text_; }

 private:
  template <class String>
  static auto HasNul(const String& text, int) -> decltype(text.size() != 0) {
    return std::strlen(text.c_str()) != text.size();
  }
  template <class Path>
  static bool HasNul(const Path& path, ...) {
    return HasNul(path.native(), 0);
  }

  const char* text_;
  bool has_nul_ = false;
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_HOST_TABLE_H_

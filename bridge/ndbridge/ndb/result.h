// A part of ndb.h: loading the C table, and the types Error and Result. ndb.h
// reports failures through those types, and never throws.

#ifndef NDBRIDGE_NDB_RESULT_H_
#define NDBRIDGE_NDB_RESULT_H_

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/base.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// Each binary has its own. Tensors and errors carry their table with them, so
// they may be passed to a binary that never called Import.
NDBRIDGE_HIDDEN inline const ndb_api* imported_table = nullptr;

struct InPlace {};
struct ErrorAccess;

}  // namespace internal

// Loads the runtime, which is the compiled part of ndbridge. Call this once,
// with the GIL, when your module is initialized. If the ndbridge package is
// missing or too old, or if a Kernel that exists by then has a malformed
// signature, it returns false with an ImportError set.
NDBRIDGE_HIDDEN inline bool Import();

// Returns the C table, for calling the entries that ndb.h does not wrap. The
// result is null until Import has succeeded, unless the runtime is linked into
// this binary. It may be called on any thread.
NDBRIDGE_HIDDEN inline const ndb_api* Api() {
#ifdef NDB_LINKED
  if (internal::imported_table == nullptr) return ndb_linked_api();
#endif
  return internal::imported_table;
}

class Error;

namespace internal {

// What a call returns before Import has succeeded.
inline Error NotImported();

}  // namespace internal

// The outcome of a call that returns no value: either success, or an error that
// this object owns. It may be used on any thread, except where a method says
// that it needs the GIL.
class NDBRIDGE_NODISCARD Error {
 public:
  // Makes an Error that stands for success.
  Error() = default;

  // Makes an error with a copy of `message`. `kind` may be any ndb_error_kind
  // of a failure except NDB_COPY_REQUIRED_ERROR and NDB_INTERRUPT.
  Error(int32_t kind, const char* message)
      : Error(Api() != nullptr ? Error(Api(), Api()->error_new(kind, message))
                               : internal::NotImported()) {}

  // Takes over `error`, which an entry of `api` returned. Null means success.
  Error(const ndb_api* api, ndb_error* error) : api_(api), error_(error) {}

  // Clears the current Python exception, and returns an Error that holds it. It
  // needs the GIL.
  inline static Error FromPython();

  Error(const Error& other)
      : api_(other.api_),
        error_(other.owns() ? api_->error_copy(other.error_) : other.error_) {}
  Error(Error&& other) noexcept : api_(other.api_), error_(other.release()) {}
  Error& operator=(Error other) noexcept {
    std::swap(api_, other.api_);
    std::swap(error_, other.error_);
    return *this;
  }
  ~Error() {
    if (owns()) api_->error_free(error_);
  }

  // True for success.
  bool ok() const { return error_ == nullptr; }

  // Returns an ndb_error_kind, which is NDB_NO_ERROR for success. A later
  // runtime may return kinds that this header does not list.
  int32_t kind() const {
    if (!owns()) return ok() ? NDB_NO_ERROR : NDB_RUNTIME_ERROR;
    return api_->error_kind(error_);
  }

  // Returns the message in UTF-8, or "" for success. The string is valid as
  // long as this Error.
  const char* message() const {
    if (owns()) return api_->error_message(error_);
    return ok() ? ""
                : "ndbridge is not loaded; call ndb::Import() when the module "
                  "is initialized, or in a host, start Python first";
  }

  // For an NDB_COPY_REQUIRED_ERROR, returns the ndb_copy_reason for which the
  // copy was needed. Otherwise returns NDB_REASON_NONE.
  int32_t copy_reason() const {
    return owns() ? api_->error_copy_reason(error_) : NDB_REASON_NONE;
  }

  // Sets this error as the current Python exception and returns null, so that a
  // function can end with `return error.Raise();`. It needs the GIL.
  NDBRIDGE_COLD inline PyObject* Raise() const;

 private:
  friend struct internal::ErrorAccess;
  friend bool IsPythonError(const Error& error, const char* type);

  bool owns() const { return error_ != nullptr && api_ != nullptr; }
  ndb_error* release() { return std::exchange(error_, nullptr); }

  const ndb_api* api_ = nullptr;
  ndb_error* error_ = nullptr;
};

// Returns whether `error` came from a Python exception of the class named
// `type`, such as "KeyError", or of a subclass. It may be called on any thread.
inline bool IsPythonError(const Error& error, const char* type) {
  return error.owns() && error.api_->is_python_error(error.error_, type) != 0;
}

namespace internal {

inline Error NotImported() {
  static char marker;
  return {nullptr, reinterpret_cast<ndb_error*>(&marker)};
}

[[noreturn]] NDBRIDGE_COLD inline void Die(const Error& error) {
  std::fprintf(stderr, "ndbridge: %s\n", error.message());
  std::abort();
}

struct ErrorAccess {
  // Null unless `error` is a failure that came from `api`.
  static const ndb_error* BorrowFor(const ndb_api* api, const Error& error) {
    return api == error.api_ ? error.error_ : nullptr;
  }
  // Hands the error over to a caller of `api`.
  static ndb_error* ReleaseTo(const ndb_api* api, Error error) {
    return error.ok() || api == error.api_
               ? error.release()
               : api->error_new(error.kind() == NDB_COPY_REQUIRED_ERROR ||
                                        error.kind() == NDB_INTERRUPT
                                    ? NDB_RUNTIME_ERROR
                                    : error.kind(),
                                error.message());
  }
};

}  // namespace internal

// Holds either a value, or the Error that prevented it. `*` and `->` do not
// check which, so test the Result before you use them:
//
//   const auto tensor = ndb::FromPython(object);
//   if (!tensor) return tensor.error().Raise();
template <class T>
class NDBRIDGE_NODISCARD Result {
 public:
  // NOLINTBEGIN(google-explicit-constructor): for `return value;`.
  Result(const T& value) : value_(value) {}
  Result(T&& value) : value_(std::move(value)) {}
  Result(Error error)
      : error_(error.ok()
                   ? Error(NDB_RUNTIME_ERROR,
                           "an ndb::Result got neither a value nor an error")
                   : std::move(error)) {}
  // NOLINTEND(google-explicit-constructor)

  // For ndbridge's own use. It constructs the value in place from `make()`, and
  // then calls `fill(value)`, which completes it and returns an Error. Filling
  // the value elsewhere and then moving it would stall the processor.
  template <class Make, class Fill>
  Result(internal::InPlace /*tag*/, Make make, Fill fill)
      : error_(fill(*::new (Address()) T(make()))) {
    if (!ok()) value_.~T();
  }

  // A failed Result keeps its error when it is moved from.
  Result(Result&& other) noexcept(std::is_nothrow_move_constructible_v<T>)
      // NOLINTNEXTLINE(performance-move-constructor-init)
      : error_(other.error_) {
    if (ok()) ::new (Address()) T(std::move(other.value_));
  }
  Result& operator=(Result other) noexcept {
    static_assert(std::is_nothrow_move_constructible_v<T>);
    if (ok()) value_.~T();
    error_ = other.error_;
    if (ok()) ::new (Address()) T(std::move(other.value_));
    return *this;
  }
  ~Result() {
    if (ok()) value_.~T();
  }

  // These two are true if the Result holds a value.
  bool ok() const { return error_.ok(); }
  explicit operator bool() const { return ok(); }
  // The error, which is OK if the Result holds a value.
  const Error& error() const { return error_; }

  // The value. The Result must hold one.
  T& operator*() & { return value_; }
  const T& operator*() const& { return value_; }
  T&& operator*() && { return std::move(value_); }
  // The value. If there is none, these print the error and end the program.
  T& value() & {
    if (!ok()) internal::Die(error_);
    return value_;
  }
  const T& value() const& { return const_cast<Result*>(this)->value(); }
  T value() && { return std::move(value()); }
  // `->` does not compile on a temporary Result. Nothing can have tested a
  // temporary, and a view of its value would dangle after the statement.
  T* operator->() & { return static_cast<T*>(Address()); }
  const T* operator->() const& {
    return const_cast<Result*>(this)->operator->();
  }
  void operator->() const&& = delete;

 private:
  void* Address() { return &reinterpret_cast<char&>(value_); }

  Error error_;
  union {
    T value_;
  };
};

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_RESULT_H_

// The functions that need Python's header, which a host does not have.
#ifdef Py_PYTHON_H
#include "ndbridge/ndb/internal/with_python.h"
#endif

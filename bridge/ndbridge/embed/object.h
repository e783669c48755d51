// Using any Python object from any thread of a host.

#ifndef NDBRIDGE_EMBED_OBJECT_H_
#define NDBRIDGE_EMBED_OBJECT_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/python_error.h"  // IWYU pragma: export
#include "ndbridge/core/value.h"

struct _object;  // NOLINT: it is PyObject, without Python's header.

namespace ndbridge::inline v1 {
namespace internal {
class ObjectRep;
struct RepAccess;
}  // namespace internal

class Object;

// An argument to pass to Python. It converts implicitly from an Object, or from
// anything that converts to a Value, such as a number, a string or a Tensor.
// This is a value type.
class ObjectLike {
 public:
  // NOLINTBEGIN(google-explicit-constructor): it is for arguments.
  ObjectLike() = default;  // None.
  ObjectLike(Object object);
  template <class T>
    requires(!std::is_same_v<std::remove_cvref_t<T>, ObjectLike> &&
             std::is_convertible_v<T, Value>)
  ObjectLike(T&& value)
      : held_(std::in_place_index<0>, std::forward<T>(value)) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  friend struct internal::RepAccess;

  std::variant<Value, std::shared_ptr<const internal::ObjectRep>> held_;
};

// Keyword arguments, written as `{{"temperature", 0.7}, {"cache", cache}}`.
using Keywords = std::vector<std::pair<std::string, ObjectLike>>;

// A shared reference to a Python object. Any thread may copy, use or destroy an
// Object, with or without the GIL, and before or after Python exits. A
// default-constructed or moved-from Object is null, which is not Python's None.
//
// Each function that returns a status takes the GIL by itself. It fails as
// calling a Function does, or with InvalidArgument for a null Object. Results
// stay Python objects until you convert them, for example with As. Every `name`
// may be a dotted path, such as "config.size".
//
// The static functions make objects in this process. To make an object in a
// worker's process, use the methods of Worker. An Object can be passed only to
// Objects of the same process.
class Object {
 public:
  // Imports `module`, and returns the module object.
  static absl::StatusOr<Object> Import(const std::string& module);

  // Converts `value` to a Python object. A tensor becomes what a Function's
  // argument does. Also fails as ValueToPython does.
  static absl::StatusOr<Object> From(const ObjectLike& value);
  // Returns a Python `bytes` object with a copy of `bytes`.
  static absl::StatusOr<Object> FromBytes(std::string_view bytes);
  // These three make a container, and convert each item as From does.
  static absl::StatusOr<Object> MakeTuple(absl::Span<const ObjectLike> items);
  static absl::StatusOr<Object> MakeList(absl::Span<const ObjectLike> items);
  static absl::StatusOr<Object> MakeDict(
      absl::Span<const std::pair<ObjectLike, ObjectLike>> entries);

  // Wraps a PyObject, and adds a reference to it. The caller must hold the GIL.
  static absl::StatusOr<Object> FromPython(_object* object);

  // Returns the Python exception that `status` came from. Fails with
  // InvalidArgument if the status holds no exception.
  static absl::StatusOr<Object> FromError(const absl::Status& status);
  // Returns a status that holds this exception object. A host function returns
  // that status to raise the exception. The status is never OK.
  absl::Status ToError() const;

  Object() = default;

  explicit operator bool() const { return rep_ != nullptr; }
  bool is_none() const;
  // The PyObject, as a reference borrowed from this Object. It is null if the
  // Object is null or belongs to a worker.
  _object* get() const;

  // These are Python's `getattr` and `setattr`.
  absl::StatusOr<Object> Attribute(const std::string& name) const;
  absl::Status SetAttribute(const std::string& name,
                            const ObjectLike& value) const;
  // These are Python's `object[key]` and `object[key] = value`.
  absl::StatusOr<Object> Item(const ObjectLike& key) const;
  absl::Status SetItem(const ObjectLike& key, const ObjectLike& value) const;
  // Python's `len(object)`.
  absl::StatusOr<int64_t> Length() const;
  // Returns the keys and values of a mapping, in the mapping's order.
  absl::StatusOr<std::vector<std::pair<Object, Object>>> Entries() const;

  // Calls this object. Calling a class constructs an instance. Calling an
  // `async def` returns a coroutine, which you run with Await or Schedule.
  absl::StatusOr<Object> Call(absl::Span<const ObjectLike> arguments = {},
                              const Keywords& keywords = {},
                              const CallOptions& options = {}) const;
  // Calls the attribute `name` of this object.
  absl::StatusOr<Object> CallMethod(const std::string& name,
                                    absl::Span<const ObjectLike> arguments = {},
                                    const Keywords& keywords = {},
                                    const CallOptions& options = {}) const;
  // Calls this object with positional arguments only.
  template <class... Arguments>
  absl::StatusOr<Object> operator()(Arguments&&... arguments) const;

  // Returns an iterator over this object, which may be an ordinary or an
  // asynchronous iterable.
  absl::StatusOr<Object> Iterator() const;
  // Returns the next item of an iterator or a generator, or nullopt at its end.
  absl::StatusOr<std::optional<Object>> Next(
      const CallOptions& options = {}) const;
  // Iterates over this object, calls `visit` with each item as it arrives, and
  // stops at the first error. ForEach does not take the GIL for `visit`. The
  // limits in `options` apply to the whole loop.
  absl::Status ForEach(absl::FunctionRef<absl::Status(const Object&)> visit,
                       const CallOptions& options = {}) const;

  // Runs this coroutine or other awaitable on ndbridge's event loop, and waits
  // for its result. It can also wait for a future from Schedule. If a limit in
  // `options` is reached, Await cancels the task or the future, and returns
  // without waiting for the cancellation to finish.
  absl::StatusOr<Object> Await(const CallOptions& options = {}) const;
  // Starts this awaitable on ndbridge's event loop, and returns a
  // `concurrent.futures.Future` at once.
  absl::StatusOr<Object> Schedule() const;

  // Converts this object to a Value, whose tensors share the memory of the
  // arrays. Also fails as ValueFromPython does.
  absl::StatusOr<Value> ToValue() const;
  // Converts this object with ToValue, and then to `T` with Value::As.
  template <class T>
  absl::StatusOr<T> As() const {
    const absl::StatusOr<Value> value = ToValue();
    if (!value.ok()) return value.status();
    return value->As<T>();
  }
  // Returns a copy of the contents of a `bytes` object, or of any other buffer,
  // in C order.
  absl::StatusOr<std::string> ToBytes() const;
  // Python's `str(object)`, in UTF-8.
  absl::StatusOr<std::string> ToString() const;

 private:
  friend class ObjectLike;
  friend struct internal::RepAccess;

  std::shared_ptr<const internal::ObjectRep> rep_;
};

// Takes the GIL once and runs `steps` on this thread, so that the calls inside
// `steps` need not each take it. The limits in `options` apply to all of those
// calls. This is not a lock, because Python code still lets other threads run.
// `steps` must not wait for a thread that calls Python, which would deadlock.
//
// Returns the error of `steps`, or fails as calling a Function does.
absl::Status WithGil(absl::FunctionRef<absl::Status()> steps,
                     const CallOptions& options = {});

inline ObjectLike::ObjectLike(Object object) : held_(std::move(object.rep_)) {}

template <class... Arguments>
absl::StatusOr<Object> Object::operator()(Arguments&&... arguments) const {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Object> {
    const std::array<ObjectLike, sizeof...(Arguments)> all = {
        ObjectLike(std::forward<Arguments>(arguments))...};
    return Call(all);
  });
}

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_EMBED_OBJECT_H_

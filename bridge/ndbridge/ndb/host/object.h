// A part of ndb/host.h: using any Python object from any thread.

#ifndef NDBRIDGE_NDB_HOST_OBJECT_H_
#define NDBRIDGE_NDB_HOST_OBJECT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndbridge/ndb/call_options.h"
#include "ndbridge/ndb/host/value.h"
#include "ndbridge/ndb/internal/catching.h"
#include "ndbridge/ndb/internal/host_table.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

// A counted reference to a Python object, in this process or in a worker. Any
// thread may copy, use or destroy an Object, with or without the GIL, and
// before or after Python exits. A default-constructed or moved-from Object is
// null, which is not Python's None, and using it is an error.
//
// A Python exception becomes an Error whose message is the traceback. Results
// stay Python objects until you convert them, for example with As. Every `name`
// may be a dotted path, such as "config.size". An Object can be passed only to
// Objects of the same process.
class Object : public internal::HostHandle {
 public:
  using HostHandle::HostHandle;

  // Returns the exception that `error` came from, in this process.
  static Result<Object> FromError(const Error& error) {
    const ndb_host_api* host = internal::Host();
    return internal::MakeByHost<Object>(
        host, &ndb_host_api::object_from_error,
        host != nullptr ? internal::ErrorAccess::BorrowFor(host->api, error)
                        : nullptr);
  }
  // Returns an error that holds this exception object. A host function returns
  // that error to raise the exception.
  Error ToError() const { return Do(NDB_OP_TO_ERROR).error(); }

  // Wraps a PyObject, and adds a reference to it. It needs the GIL.
  static Result<Object> FromPython(PyObject* object) {
    return internal::MakeByHost<Object>(
        internal::Host(), &ndb_host_api::object_from_python, object);
  }
  // The PyObject, as a reference borrowed from this Object. It is null if the
  // Object is null or belongs to a worker.
  PyObject* python_object() const {
    return *this ? host()->python_object(get()) : nullptr;
  }

  bool is_none() const { return *this && host()->object_is_none(get()) != 0; }

  // These are Python's `getattr` and `setattr`.
  Result<Object> Attribute(internal::CText name) const {
    return Get<Object>(Do(NDB_OP_ATTRIBUTE, name.get()));
  }
  Error SetAttribute(internal::CText name, const Value& value) const {
    const ndb_value given = internal::Borrow(value);
    return Do(NDB_OP_SET_ATTRIBUTE, name.get(), &given, 1).error();
  }
  // These are Python's `object[key]` and `object[key] = value`.
  Result<Object> Item(const Value& key) const {
    const ndb_value given = internal::Borrow(key);
    return Get<Object>(Do(NDB_OP_ITEM, nullptr, &given, 1));
  }
  Error SetItem(const Value& key, const Value& value) const {
    const ndb_value given[] = {internal::Borrow(key), internal::Borrow(value)};
    return Do(NDB_OP_SET_ITEM, nullptr, given, 2).error();
  }
  // Python's `len(object)`.
  Result<int64_t> Length() const { return Get<int64_t>(Do(NDB_OP_LENGTH)); }
  // Returns the keys and values of a mapping, in the mapping's order.
  template <class Pairs = std::vector<std::pair<Object, Object>>>
  Result<Pairs> Entries() const {
    const Result<Value> all = Do(NDB_OP_ENTRIES);
    if (!all) return all.error();
    const auto at = [&](size_t i) {
      return Object(host(), host()->retain(all->get().items[i].object));
    };
    Pairs pairs;
    for (size_t i = 0; i < all->get().size; i += 2)
      pairs.emplace_back(at(i), at(i + 1));
    return pairs;
  }

  // Calls this object. Calling a class constructs an instance. Calling an
  // `async def` returns a coroutine, which you run with Await or Schedule.
  Result<Object> Call(Arguments arguments = {}, Keywords keywords = {},
                      const CallOptions& options = {}) const {
    const auto all = internal::ValueAccess::Join(arguments, keywords);
    return Get<Object>(
        Do(NDB_OP_CALL, nullptr, all.data(), all.size(), options));
  }
  // Calls the attribute `name` of this object.
  Result<Object> CallMethod(internal::CText name, Arguments arguments = {},
                            Keywords keywords = {},
                            const CallOptions& options = {}) const {
    const auto all = internal::ValueAccess::Join(arguments, keywords);
    return Get<Object>(
        Do(NDB_OP_CALL_METHOD, name.get(), all.data(), all.size(), options));
  }
  // Calls this object with positional arguments, which Values can be made of.
  template <class... Given>
  Result<Object> operator()(const Given&... given) const {
    const ndb_value all[] = {internal::Borrow(given)..., {}};
    return Get<Object>(Do(NDB_OP_CALL, nullptr, all, sizeof...(Given)));
  }

  // Returns an iterator over this ordinary or asynchronous iterable.
  Result<Object> Iterator(const CallOptions& options = {}) const {
    return Get<Object>(Do(NDB_OP_ITERATOR, nullptr, nullptr, 0, options));
  }
  // Returns the next item of an iterator or a generator, or nullopt at its end.
  template <class Optional = std::optional<Object>>
  Result<Optional> Next(const CallOptions& options = {}) const {
    const Result<Value> item = Do(NDB_OP_NEXT, nullptr, nullptr, 0, options);
    if (!item) return item.error();
    return item->is_none() ? Optional() : Optional(*Get<Object>(item));
  }
  // Calls `visit`, which returns an Error, with each item as it arrives, and
  // stops at the first failure. The limits apply to the whole loop.
  template <class Visit>
  Error ForEach(Visit visit, const CallOptions& options = {}) const {
    const Result<Object> iterator = Iterator(options);
    if (!iterator) return iterator.error();
    for (;;) {
      const auto item = iterator->Next(options);
      if (!item || !item->has_value()) return item.error();
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is checked.
      if (Error error = visit(**item); !error.ok()) return error;
    }
  }

  // Runs this coroutine on ndbridge's event loop and waits for its result, or
  // waits for a future from Schedule. At a limit, it cancels that and fails.
  Result<Object> Await(const CallOptions& options = {}) const {
    return Get<Object>(Do(NDB_OP_AWAIT, nullptr, nullptr, 0, options));
  }
  // Starts this coroutine, and returns a `concurrent.futures.Future` at once.
  Result<Object> Schedule() const { return Get<Object>(Do(NDB_OP_SCHEDULE)); }

  // Converts this object to a Value that has no Object in it.
  Result<Value> ToValue() const { return Do(NDB_OP_TO_VALUE); }
  // Converts this object with ToValue, and then to `T` with Value::As.
  template <class T>
  Result<T> As() const {
    return internal::Convert<T>(host(), internal::Borrow(*this));
  }
  // Returns a copy of the contents of a `bytes` object, or of any other buffer.
  Result<std::string> ToBytes() const {
    return Get<std::string>(Do(NDB_OP_TO_BYTES));
  }
  // Python's `str(object)`.
  Result<std::string> ToString() const {
    return Get<std::string>(Do(NDB_OP_TO_STRING));
  }

 private:
  Result<Value> Do(int32_t op, const char* name = nullptr,
                   const ndb_value* arguments = nullptr, size_t count = 0,
                   const CallOptions& options = {}) const {
    const ndb_call_options limits = internal::ForTable(options);
    return internal::ValueByHost(host(), &ndb_host_api::object_do, get(), op,
                                 name, arguments, count, &limits);
  }

  template <class T>
  Result<T> Get(const Result<Value>& value) const {
    if (!value) return value.error();
    return internal::Convert<T>(host(), value->get());
  }
};

// Takes the GIL of this process once and runs `steps`, which returns an Error,
// on this thread. The limits in `options` apply to all the calls that it makes.
// This is not a lock, because Python code still lets other threads run. `steps`
// must not wait for a thread that calls Python, which would deadlock.
template <class Steps>
Error WithGil(Steps steps, const CallOptions& options = {}) {
  const auto run = [](void* context) {
    return internal::ErrorAccess::ReleaseTo(
        internal::Host()->api,
        internal::CatchAll([&] { return (*static_cast<Steps*>(context))(); }));
  };
  const ndb_call_options limits = internal::ForTable(options);
  return internal::CallHost(internal::Host(), &ndb_host_api::with_gil, +run,
                            &steps, &limits);
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_HOST_OBJECT_H_

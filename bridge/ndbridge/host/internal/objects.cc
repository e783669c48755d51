// The entries for objects.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/host/internal/handles.h"
#include "ndbridge/host/internal/values.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal::c {
namespace {

static_assert(NDB_OP_CALL == static_cast<int>(ObjectOp::kCall) &&
              NDB_OP_TO_ERROR == static_cast<int>(ObjectOp::kToError));

// InPythonOf, for what must be made in one process.
template <class Local, class Remote>
absl::StatusOr<Object> InOnePython(const ndb_handle* python, Local local,
                                   Remote remote) {
  return InPythonOf(
      python, local, [&](const auto& workers) -> absl::StatusOr<Object> {
        NDBRIDGE_ASSIGN_OR_RETURN(const Worker* worker, OnlyWorker(workers));
        return remote(*worker);
      });
}

ndb_error* ImportModule(const ndb_handle* python, const char* name,
                        ndb_handle** result) {
  return HandleEntry(result, [&]() -> absl::StatusOr<Object> {
    NDBRIDGE_RETURN_IF_ERROR(CheckText(name, "name"));
    return InOnePython(
        python, [&] { return Object::Import(name); },
        [&](const Worker& worker) { return worker.Import(name); });
  });
}

ndb_error* ObjectFromValue(const ndb_handle* python, const ndb_value* given,
                           ndb_handle** result) {
  return HandleEntry(result, [&]() -> absl::StatusOr<Object> {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "value"));
    NDBRIDGE_ASSIGN_OR_RETURN(const ObjectLike value, ReadObjectLike(*given));
    return InOnePython(
        python, [&] { return Object::From(value); },
        [&](const Worker& worker) -> absl::StatusOr<Object> {
          NDBRIDGE_ASSIGN_OR_RETURN(const Object typing,
                                    worker.Import("typing"));
          return typing.CallMethod("cast", {nullptr, value});  // It is `value`.
        });
  });
}

ndb_error* ObjectFromBytes(const ndb_handle* python, const void* data,
                           size_t size, ndb_handle** result) {
  return HandleEntry(result, [&]() -> absl::StatusOr<Object> {
    if (size != 0) NDBRIDGE_RETURN_IF_ERROR(NotNull(data, "bytes"));
    const std::string_view bytes(static_cast<const char*>(data), size);
    return InOnePython(
        python, [&] { return Object::FromBytes(bytes); },
        [&](const Worker& worker) { return worker.ObjectFromBytes(bytes); });
  });
}

// An ObjectRequest that owns what it points to.
struct Operation {
  absl::Status Read(const char* given_name, absl::Span<const ndb_value> given) {
    const bool calls = op == ObjectOp::kCall || op == ObjectOp::kCallMethod;
    if (op <= ObjectOp::kSetAttribute || op == ObjectOp::kCallMethod) {
      NDBRIDGE_RETURN_IF_ERROR(CheckText(given_name, "name"));
      name = given_name;
    } else if (given_name != nullptr) {
      return ValueError("this operation takes no name");
    }
    for (const ndb_value& argument : given) {
      const absl::Status status = Add(argument, calls);
      if (!status.ok()) return AtArgument(status, argument, arguments.size());
    }
    const size_t count =
        (assigns() ? 1 : 0) +
        (op == ObjectOp::kItem || op == ObjectOp::kSetItem ? 1 : 0);
    if (calls || arguments.size() == count) return absl::OkStatus();
    return ValueError("this operation takes ", count, " arguments, not ",
                      arguments.size());
  }

  absl::Status Add(const ndb_value& given, bool calls) {
    NDBRIDGE_ASSIGN_OR_RETURN(ObjectLike argument, ReadObjectLike(given));
    if (given.name.data == nullptr) {
      if (!keywords.empty()) return ValueError("it comes after a keyword");
      arguments.push_back(std::move(argument));
    } else {
      if (!calls) return ValueError("only a call takes keywords");
      keywords.emplace_back(std::string(given.name.data, given.name.size),
                            std::move(argument));
    }
    return absl::OkStatus();
  }

  bool assigns() const {
    return op == ObjectOp::kSetAttribute || op == ObjectOp::kSetItem;
  }

  ObjectRequest request() const {
    if (!assigns()) return {op, &name, arguments, &keywords};
    return {op, &name, absl::MakeSpan(arguments.data(), arguments.size() - 1),
            &keywords, &arguments.back()};
  }

  ObjectOp op;
  std::string name = {};
  absl::InlinedVector<ObjectLike, 4> arguments = {};
  Keywords keywords = {};
};

ndb_error* DoOnObject(const ndb_handle* handle, int32_t op, const char* name,
                      const ndb_value* arguments, size_t count,
                      const ndb_call_options* given, ndb_value* result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(const Object* object,
                              HeldBy<Object>(handle, "object"));
    if (op < 0 || op > NDB_OP_TO_ERROR)
      return ValueError("there is no operation ", op);
    Operation operation = {static_cast<ObjectOp>(op)};
    NDBRIDGE_ASSIGN_OR_RETURN(const auto values, ReadValues(arguments, count));
    NDBRIDGE_RETURN_IF_ERROR(operation.Read(name, values));
    NDBRIDGE_ASSIGN_OR_RETURN(const CallOptions options,
                              ReadCallOptions(given));
    NDBRIDGE_ASSIGN_OR_RETURN(ObjectReply reply,
                              AskObject(*object, operation.request(), options));
    if (op == NDB_OP_ENTRIES) {
      const std::vector<ObjectLike> all(reply.objects.begin(),
                                        reply.objects.end());
      OwnedValue(absl::MakeConstSpan(all)).MoveTo(result);
    } else if (!reply.objects.empty()) {
      OwnedValue(std::move(reply.objects[0])).MoveTo(result);
    } else {
      OwnedValue(std::move(reply.value)).MoveTo(result);
    }
    return absl::OkStatus();
  });
}

ndb_error* RunWithGil(ndb_error* (*steps)(void*), void* context,
                      const ndb_call_options* given) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(steps, "steps"));
    NDBRIDGE_ASSIGN_OR_RETURN(const CallOptions options,
                              ReadCallOptions(given));
    return WithGil([&] { return StatusOf(steps(context)); }, options);
  });
}

}  // namespace

void AddObjectEntries(ndb_host_api& host) {
  host.import_module = ImportModule;
  host.object_from_value = ObjectFromValue;
  host.object_from_bytes = ObjectFromBytes;
  host.object_from_error = [](const ndb_error* error, ndb_handle** result) {
    return HandleEntry(result,
                       [&] { return Object::FromError(BorrowStatus(error)); });
  };
  host.object_from_python = [](PyObject* object, ndb_handle** result) {
    return HandleEntry(result, [&] { return Object::FromPython(object); });
  };
  host.python_object = [](const ndb_handle* handle) -> PyObject* {
    const auto object = HeldBy<Object>(handle, "object");
    return object.ok() ? (*object)->get() : nullptr;
  };
  host.object_is_none = [](const ndb_handle* handle) -> int32_t {
    const auto object = HeldBy<Object>(handle, "object");
    return object.ok() && (*object)->is_none() ? 1 : 0;
  };
  host.object_do = DoOnObject;
  host.with_gil = RunWithGil;
}

}  // namespace ndbridge::inline v1::internal::c

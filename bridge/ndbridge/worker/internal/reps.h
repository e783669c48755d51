// What stands behind a Function, an Object and a Script: Python in this
// process, or a worker. Nothing here needs Python's headers. Every method has
// the rules of the public one that calls it, and may throw std::bad_alloc.

#ifndef NDBRIDGE_WORKER_INTERNAL_REPS_H_
#define NDBRIDGE_WORKER_INTERNAL_REPS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/embed/object.h"
#include "ndbridge/embed/script.h"

namespace ndbridge::inline v1::internal {

// The methods of Object. A worker gets these numbers, so they never change.
enum class ObjectOp : uint8_t {
  kAttribute,
  kSetAttribute,
  kItem,
  kSetItem,
  kLength,
  kEntries,
  kCall,
  kCallMethod,
  kIterator,
  kNext,
  kAwait,
  kSchedule,
  kToValue,
  kToBytes,
  kToString,
  kToError,
};

// It borrows all that it points to. Each op uses the fields that its method has
// parameters for.
struct ObjectRequest {
  ObjectOp op;
  const std::string* name = nullptr;
  absl::Span<const ObjectLike> arguments = {};  // Or the one key.
  const Keywords* keywords = nullptr;
  const ObjectLike* value = nullptr;  // What is assigned.
};

struct ObjectReply {
  Value value = {};
  absl::InlinedVector<Object, 1> objects = {};
};

class FunctionRep {
 public:
  virtual ~FunctionRep() = default;
  virtual absl::StatusOr<Value> Call(absl::Span<const Value> arguments,
                                     const CallOptions& options) = 0;
  // Unless this fails, `state` is finished exactly once, on another thread.
  virtual absl::Status Start(std::vector<Value> arguments,
                             std::shared_ptr<CallState> state) = 0;
};

class ObjectRep {
 public:
  virtual ~ObjectRep() = default;
  virtual absl::StatusOr<ObjectReply> Do(const ObjectRequest& request,
                                         const CallOptions& options) const = 0;
  virtual bool is_none() const = 0;
  virtual _object* get() const = 0;  // Null for a worker's.
};

class ScriptRep {
 public:
  virtual ~ScriptRep() = default;
  virtual absl::Status Reload(const CallOptions& options) = 0;
  virtual absl::StatusOr<Object> Module() = 0;
  virtual absl::StatusOr<Function> GetFunction(const std::string& name) = 0;
};

struct RepAccess {
  static Function MakeFunction(std::shared_ptr<FunctionRep> rep) {
    return Function(std::move(rep));
  }
  static Script MakeScript(std::shared_ptr<ScriptRep> rep) {
    return Script(std::move(rep));
  }
  static Object MakeObject(std::shared_ptr<const ObjectRep> rep) {
    Object object;
    object.rep_ = std::move(rep);
    return object;
  }

  static const FunctionRep* RepOf(const Function& function) {
    return function.rep_.get();
  }
  static const ObjectRep* RepOf(const Object& object) {
    return object.rep_.get();
  }
  static const ScriptRep* RepOf(const Script& script) {
    return script.rep_.get();
  }
  // Null if `given` is an Object.
  static const Value* ValueOf(const ObjectLike& given) {
    return std::get_if<Value>(&given.held_);
  }
  // For one that is. Null if the Object is.
  static const ObjectRep* RepOf(const ObjectLike& given) {
    return std::get<1>(given.held_).get();
  }
  static Object ObjectIn(const ObjectLike& given) {
    return MakeObject(std::get<1>(given.held_));
  }
};

// The reply has the form that the request's op calls for. It throws nothing.
absl::StatusOr<ObjectReply> AskObject(const Object& self,
                                      const ObjectRequest& request,
                                      const CallOptions& options = {});

// The one object of a reply, or its error.
absl::StatusOr<Object> OnlyObject(absl::StatusOr<ObjectReply> reply);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_REPS_H_

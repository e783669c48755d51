// A host function, with what its callers are checked against. These are plain
// values, and nothing here needs Python.

#ifndef NDBRIDGE_WORKER_INTERNAL_HOST_DEFINITION_H_
#define NDBRIDGE_WORKER_INTERNAL_HOST_DEFINITION_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/c_api.h"
#include "ndbridge/core/value.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/embed/object.h"
#include "ndbridge/host.h"

namespace ndbridge::inline v1::internal {

// An ndb_host_parameter that owns its contents.
struct HostParameter {
  std::string name;
  int32_t kind = NDB_IS_ANY;
  int32_t dtype = 0;
  ndb_require require = {sizeof require};  // Its `shape` is null.
  std::vector<int64_t> shape = {};         // Empty, or that of `require`.
  std::optional<Value> fallback = {};
};

struct HostDefinition {
  std::string name;
  std::string doc = {};
  // Without these, it takes any number of Values, by position.
  std::optional<std::vector<HostParameter>> parameters = {};
  // It gets one argument for each parameter, which is a Value unless the
  // parameter is NDB_IS_OBJECT. It has the rules of a HostFunction.
  std::function<absl::StatusOr<ObjectLike>(absl::Span<const ObjectLike>)> run;
};

// Fails unless `kind` and `dtype` are what an ndb_host_parameter may have.
absl::Status CheckKind(int32_t kind, int32_t dtype);

// Whether a parameter with that `dtype` takes `number`.
bool FitsIn(int64_t number, int32_t dtype);

// `value` as that kind, which is not NDB_IS_OBJECT, by the rules of Value::As.
absl::StatusOr<Value> ValueAsKind(Value value, int32_t kind, int32_t dtype);

// `functions` as definitions without parameters. It may throw std::bad_alloc.
std::vector<HostDefinition> DefinitionsOf(
    std::map<std::string, HostFunction> functions);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_HOST_DEFINITION_H_

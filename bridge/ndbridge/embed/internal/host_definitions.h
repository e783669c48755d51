// Host functions whose arguments are checked against their definitions. Any
// thread may call these, which fail as Interpreter::AddModule does, and for a
// definition that makes no sense.

#ifndef NDBRIDGE_EMBED_INTERNAL_HOST_DEFINITIONS_H_
#define NDBRIDGE_EMBED_INTERNAL_HOST_DEFINITIONS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/embed/object.h"
#include "ndbridge/worker/internal/host_definition.h"

namespace ndbridge::inline v1::internal {

// Makes `import module` give a module with these functions. With `may_join`,
// they go into the host's module of that name instead, if there is one.
absl::Status DefineInPython(const std::string& module,
                            std::vector<HostDefinition> definitions,
                            bool may_join);

// The function as an object that belongs to no module.
absl::StatusOr<Object> MakeDefinedFunction(HostDefinition definition);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_HOST_DEFINITIONS_H_

// The entries for a host's own functions.

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/c/internal/structs.h"
#include "ndbridge/embed/internal/host_definitions.h"
#include "ndbridge/host/internal/handles.h"
#include "ndbridge/host/internal/values.h"
#include "ndbridge/worker/internal/remote_hosts.h"

namespace ndbridge::inline v1::internal::c {
namespace {

constexpr size_t kMostParameters = 255;

absl::StatusOr<HostParameter> ReadParameter(const ndb_host_parameter& given) {
  NDBRIDGE_RETURN_IF_ERROR(NotNull(given.name, "name"));
  NDBRIDGE_RETURN_IF_ERROR(CheckKind(given.kind, given.dtype));
  if (given.require != nullptr && given.kind != NDB_IS_TENSOR)
    return ValueError("only a tensor has a `require`");
  NDBRIDGE_RETURN_IF_ERROR(ReadRequire(given.require).status());
  HostParameter parameter = {given.name, given.kind, given.dtype};
  NDBRIDGE_ASSIGN_OR_RETURN(parameter.require,
                            ReadStruct(given.require, "require"));
  const int64_t* shape = std::exchange(parameter.require.shape, nullptr);
  if (shape != nullptr && parameter.require.rank > 0)
    parameter.shape.assign(shape, shape + parameter.require.rank);
  if (given.default_value != nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(parameter.fallback,
                              ReadValue(*given.default_value));
  }
  return parameter;
}

class UsersFunction {
 public:
  UsersFunction(const ndb_host_function& function, UsersContext context)
      : run_(function.run), context_(std::move(context)) {}

  absl::StatusOr<ObjectLike> Run(absl::Span<const ObjectLike> arguments) const {
    // They only borrow, so the function may return one.
    ndb_value few[8] = {};
    std::optional<OwnedValue> all;
    const ndb_value* values = BorrowLeaves(arguments, absl::MakeSpan(few))
                                  ? few
                                  : all.emplace(arguments).get()->items;
    OwnedValue result;
    NDBRIDGE_RETURN_IF_ERROR(
        StatusOf(run_(context_.get(), values, result.get())));
    if (result.get()->kind == NDB_IS_NONE && result.get()->integer == 0)
      return nullptr;
    if (result.get()->kind == NDB_IS_REAL) return result.get()->real;
    absl::StatusOr<ObjectLike> read = ReadObjectLike(*result.get());
    return read.ok() ? std::move(read)
                     : WithContext(read.status(), "the result");
  }

 private:
  decltype(ndb_host_function::run) run_;
  UsersContext context_;
};

absl::StatusOr<HostDefinition> ReadDefinition(const ndb_host_function* given) {
  NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "function"));
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_host_function c,
                            ReadStruct(given, "function"));
  UsersContext context(c.release, c.context);
  NDBRIDGE_RETURN_IF_ERROR(CheckText(c.name, "name"));
  NDBRIDGE_RETURN_IF_ERROR(NotNull(c.run, "run"));
  if (c.count > kMostParameters)
    return ValueError("it has more parameters than ", kMostParameters);
  if (c.count != 0)
    NDBRIDGE_RETURN_IF_ERROR(NotNull(c.parameters, "parameters"));
  std::vector<HostParameter> parameters;
  for (size_t i = 0; i < c.count; ++i) {
    absl::StatusOr<HostParameter> parameter = ReadParameter(c.parameters[i]);
    if (!parameter.ok())
      return WithContext(parameter.status(), absl::StrCat("parameter ", i));
    parameters.push_back(*std::move(parameter));
  }
  auto run = [function =
                  std::make_shared<UsersFunction>(c, std::move(context))](
                 absl::Span<const ObjectLike> arguments) {
    return function->Run(arguments);
  };
  return HostDefinition{c.name, c.doc != nullptr ? c.doc : "",
                        std::move(parameters), std::move(run)};
}

ndb_error* Define(const ndb_handle* python, const char* module,
                  const ndb_host_function* function) {
  return Entry([&]() -> absl::Status {
    std::vector<HostDefinition> one;
    NDBRIDGE_ASSIGN_OR_RETURN(HostDefinition read, ReadDefinition(function));
    one.push_back(std::move(read));
    NDBRIDGE_RETURN_IF_ERROR(CheckText(module, "module"));
    return InPythonOf(
        python,
        [&] {
          return DefineInPython(module, std::move(one), /*may_join=*/true);
        },
        [&](const auto& workers) {
          return DefineInWorkers(workers, module, std::move(one[0]));
        });
  });
}

ndb_error* MakeCallable(const ndb_host_function* function,
                        ndb_handle** result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(HostDefinition read, ReadDefinition(function));
    return StatusOf(HandleEntry(
        result, [&] { return MakeDefinedFunction(std::move(read)); }));
  });
}

}  // namespace

void AddHostFunctionEntries(ndb_host_api& host) {
  host.define = Define;
  host.make_function = MakeCallable;
}

}  // namespace ndbridge::inline v1::internal::c

// The entries for scripts, functions and their calls.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/host/internal/handles.h"
#include "ndbridge/host/internal/values.h"

namespace ndbridge::inline v1::internal::c {
namespace {

using CallArguments = absl::InlinedVector<Value, 4>;

absl::Status ReadArguments(const ndb_value* given, size_t count,
                           CallArguments& values) {
  NDBRIDGE_ASSIGN_OR_RETURN(const auto arguments, ReadValues(given, count));
  for (const ndb_value& argument : arguments) {
    // Moving a Value costs more than making one.
    if (argument.kind == NDB_IS_TENSOR && argument.tensor != nullptr &&
        argument.name.data == nullptr) {
      values.emplace_back(TensorOf(argument.tensor));
      continue;
    }
    absl::StatusOr<Value> value =
        argument.name.data == nullptr
            ? ReadValue(argument)
            : TypeError("a function takes no keywords; call it as an object");
    if (!value.ok()) return AtArgument(value.status(), argument, values.size());
    values.push_back(*std::move(value));
  }
  return absl::OkStatus();
}

absl::Status WriteResult(absl::StatusOr<Value>&& value, ndb_value* result) {
  if (!value.ok()) return value.status();
  if (result != nullptr) OwnedValue(*std::move(value)).MoveTo(result);
  return absl::OkStatus();
}

ndb_error* LoadScript(const ndb_handle* python, const char* path,
                      const ndb_call_options* given, ndb_handle** result) {
  return HandleEntry(result, [&]() -> absl::StatusOr<Script> {
    NDBRIDGE_RETURN_IF_ERROR(CheckText(path, "path"));
    NDBRIDGE_ASSIGN_OR_RETURN(const CallOptions options,
                              ReadCallOptions(given));
    return InPythonOf(
        python, [&] { return Script::Load(path, options); },
        [&](const auto& workers) { return workers.LoadScript(path, options); });
  });
}

ndb_error* ReloadScript(const ndb_handle* handle,
                        const ndb_call_options* given) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(const Script* script,
                              HeldBy<Script>(handle, "script"));
    NDBRIDGE_ASSIGN_OR_RETURN(const CallOptions options,
                              ReadCallOptions(given));
    return script->Reload(options);
  });
}

ndb_error* ModuleOfScript(const ndb_handle* handle, ndb_handle** result) {
  return HandleEntry(result, [&]() -> absl::StatusOr<Object> {
    NDBRIDGE_ASSIGN_OR_RETURN(const Script* script,
                              HeldBy<Script>(handle, "script"));
    return script->Module();
  });
}

ndb_error* GetFunction(const ndb_handle* handle, const char* name,
                       ndb_handle** result) {
  return HandleEntry(result, [&]() -> absl::StatusOr<Function> {
    NDBRIDGE_ASSIGN_OR_RETURN(const Script* script,
                              HeldBy<Script>(handle, "script"));
    NDBRIDGE_RETURN_IF_ERROR(CheckText(name, "name"));
    return script->GetFunction(name);
  });
}

ndb_error* FunctionFromModule(const ndb_handle* python, const char* module,
                              const char* name, ndb_handle** result) {
  return HandleEntry(result, [&]() -> absl::StatusOr<Function> {
    NDBRIDGE_RETURN_IF_ERROR(CheckText(module, "module"));
    NDBRIDGE_RETURN_IF_ERROR(CheckText(name, "name"));
    return InPythonOf(
        python, [&] { return Function::FromModule(module, name); },
        [&](const auto& in) { return in.FunctionFromModule(module, name); });
  });
}

ndb_error* FunctionFromScript(const ndb_handle* python, const char* path,
                              const char* name, ndb_handle** result) {
  return HandleEntry(result, [&]() -> absl::StatusOr<Function> {
    NDBRIDGE_RETURN_IF_ERROR(CheckText(path, "path"));
    NDBRIDGE_RETURN_IF_ERROR(CheckText(name, "name"));
    return InPythonOf(
        python, [&] { return Function::FromScript(path, name); },
        [&](const auto& in) { return in.FunctionFromScript(path, name); });
  });
}

ndb_error* CallFunction(const ndb_handle* handle, const ndb_value* arguments,
                        size_t count, const ndb_call_options* given,
                        ndb_value* result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(const Function* function,
                              HeldBy<Function>(handle, "function"));
    CallArguments values;
    NDBRIDGE_RETURN_IF_ERROR(ReadArguments(arguments, count, values));
    if (given == nullptr) return WriteResult(function->Call(values), result);
    NDBRIDGE_ASSIGN_OR_RETURN(const CallOptions options,
                              ReadCallOptions(given));
    return WriteResult(function->CallWith(values, options), result);
  });
}

using OnDone = void (*)(void* context, const ndb_error*, const ndb_value*);

void ReportResult(OnDone on_done, void* context,
                  const absl::StatusOr<Value>& result) {
  OwnedValue value;
  ndb_error* error = Entry(
      [&] { return WriteResult(absl::StatusOr<Value>(result), value.get()); });
  on_done(context, error, error == nullptr ? value.get() : nullptr);
  StatusOf(error).IgnoreError();
}

ndb_error* StartCall(const ndb_handle* handle, const ndb_value* arguments,
                     size_t count, OnDone on_done, void* context,
                     int64_t timeout_ns, ndb_handle** result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(const Function* function,
                              HeldBy<Function>(handle, "function"));
    CallArguments values;
    NDBRIDGE_RETURN_IF_ERROR(ReadArguments(arguments, count, values));
    const ndb_call_options given = {sizeof given, timeout_ns};
    NDBRIDGE_ASSIGN_OR_RETURN(const CallOptions limits,
                              ReadCallOptions(&given));
    std::function<void(const absl::StatusOr<Value>&)> report;
    if (on_done != nullptr) {
      report = [=](const absl::StatusOr<Value>& value) {
        ReportResult(on_done, context, value);
      };
    }
    // Nothing may fail once the call has started.
    auto call = std::make_unique<ndb_handle>();
    NDBRIDGE_ASSIGN_OR_RETURN(
        call->held,
        function->Start(values, std::move(report), limits.deadline));
    if (result != nullptr) *result = call.release();
    return absl::OkStatus();
  });
}

ndb_error* AwaitCall(const ndb_handle* handle, const ndb_call_options* given,
                     ndb_value* result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(const PendingCall* call,
                              HeldBy<PendingCall>(handle, "call"));
    NDBRIDGE_ASSIGN_OR_RETURN(const CallOptions options,
                              ReadCallOptions(given));
    return WriteResult(call->Await(options), result);
  });
}

ndb_error* CancelCall(const ndb_handle* handle) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(const PendingCall* call,
                              HeldBy<PendingCall>(handle, "call"));
    call->Cancel();
    return absl::OkStatus();
  });
}

}  // namespace

void AddCallEntries(ndb_host_api& host) {
  host.load_script = LoadScript;
  host.reload = ReloadScript;
  host.script_module = ModuleOfScript;
  host.get_function = GetFunction;
  host.function_from_module = FunctionFromModule;
  host.function_from_script = FunctionFromScript;
  host.call = CallFunction;
  host.start_call = StartCall;
  host.call_is_done = [](const ndb_handle* handle) -> int32_t {
    const auto call = HeldBy<PendingCall>(handle, "call");
    return !call.ok() || (*call)->done() ? 1 : 0;
  };
  host.await_call = AwaitCall;
  host.cancel_call = CancelCall;
}

}  // namespace ndbridge::inline v1::internal::c

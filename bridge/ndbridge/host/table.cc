#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <variant>

#include "ndbridge/c/internal/structs.h"
#include "ndbridge/host.h"
#include "ndbridge/host/internal/handles.h"

namespace ndbridge::inline v1::internal::c {
namespace {

ndb_error* Lend(const ndb_view* view, ndb_tensor** tensor,
                ndb_handle** result) {
  ndb_error* error = HandleEntry(result, [&]() -> absl::StatusOr<Loan> {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    NDBRIDGE_ASSIGN_OR_RETURN(const TensorSpec spec, ReadView(view, "view"));
    return Loan::Create(spec);
  });
  if (error != nullptr) return error;
  *tensor = HandleOf(std::get<Loan>((*result)->held).tensor());
  RepOf(*tensor)->Unref();
  return nullptr;
}

ndb_error* KeepLoanAlive(ndb_handle* handle, void (*release)(void*),
                         void* context) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(Loan* const loan, HeldBy<Loan>(handle, "loan"));
    if (!loan->tensor()) return ValueError("the loan was handed over already");
    // It is filled in last, so that a failure releases nothing.
    const auto owner = std::make_shared<std::optional<UsersContext>>();
    std::move(*loan).KeepAlive(owner);
    owner->emplace(release, context);
    return absl::OkStatus();
  });
}

int32_t CodeOf(const ndb_error* error) {
  return static_cast<int32_t>(BorrowStatus(error).code());
}

}  // namespace

ndb_handle* RetainHandle(ndb_handle* handle) {
  if (handle != nullptr) ++handle->references;
  return handle;
}

void ReleaseHandle(ndb_handle* handle) {
  if (handle != nullptr && --handle->references == 0) delete handle;
}

absl::Status WrongHandle(const ndb_handle* handle, const char* name) {
  static constexpr const char* kNames[std::variant_size_v<Held>] = {
      "a Python",  "a script",       "a function",
      "an object", "a started call", "a loan"};
  NDBRIDGE_RETURN_IF_ERROR(NotNull(handle, name));
  return TypeError("`", name, "` cannot be the handle of ",
                   kNames[handle->held.index()]);
}

}  // namespace ndbridge::inline v1::internal::c

const ndb_host_api* ndb_linked_host_api() {
  namespace c = ndbridge::internal::c;
  static const ndb_host_api kHost = [] {
    ndb_host_api host = {.struct_size = sizeof host,
                         .version = NDB_HOST_VERSION,
                         .api = ndb_linked_api(),
                         .retain = c::RetainHandle,
                         .release = c::ReleaseHandle,
                         .error_code = c::CodeOf,
                         .lend = c::Lend,
                         .keep_alive = c::KeepLoanAlive};
    c::AddValueEntries(host);
    c::AddPythonEntries(host);
    c::AddCallEntries(host);
    c::AddObjectEntries(host);
    c::AddHostFunctionEntries(host);
    return host;
  }();
  return &kHost;
}

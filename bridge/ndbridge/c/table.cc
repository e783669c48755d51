#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c_api.h"
#include "ndbridge/core/dtype.h"

const ndb_api* ndb_linked_api() {
  static const ndb_api kApi = [] {
    namespace c = ndbridge::internal::c;
    ndb_api api = {.struct_size = sizeof api,
                   .version = NDB_API_VERSION,
                   .dtype_count = ndbridge::internal::kDTypeCount,
                   .runtime_version = NDB_VERSION};
    c::AddErrorEntries(api);
    c::AddNameEntries(api);
    c::AddTensorEntries(api);
    c::AddWrapEntry(api);
    c::AddCopyEntries(api);
    c::AddDLPackEntries(api);
    c::AddImportEntries(api);
    c::AddExportEntries(api);
    c::AddViewEntries(api);
    c::AddRunEntries(api);
    c::AddKernelEntries(api);
    c::AddOperatorEntries(api);
    c::AddBlockEntries(api);
    c::AddSparseEntries(api);
    c::AddCallbackEntries(api);
    c::AddClassEntries(api);
    return api;
  }();
  return &kApi;
}
